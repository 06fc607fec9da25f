"""Save the first N layers of a model as a backbone to train from.

Examples:
  duskdet partial yolov4-tiny.cfg yolov4-tiny.weights yolov4-tiny.conv.29 29
"""

import argparse
import os

from duskdet import _core
from duskdet._cli.parser import Parser, UsageError, integer_from, kind_of_file
from duskdet._inference.model import load_model
from duskdet._io.filekind import FileKind
from duskdet._io.files import as_path, existing_file, replacing
from duskdet._io.terminal import printable


def configure(parser: Parser) -> None:
    parser.add_file("cfg", FileKind.CFG, "the model's cfg")
    parser.add_file("weights", FileKind.WEIGHTS, "its weights")
    parser.add_argument("out", metavar="OUT", help="the file to write")
    parser.add_argument("layers", type=integer_from(1), metavar="N", help="keep layers 0 to N-1")


def run(args: argparse.Namespace) -> int:
    model, source, target = load_model(args.cfg), existing_file(args.weights), as_path(args.out)
    if args.layers > len(model.layers):
        raise UsageError(f"{args.cfg} has {len(model.layers)} layers, so N cannot be {args.layers}.")
    if target.exists() and any(map(target.samefile, (source, as_path(args.cfg)))):
        raise UsageError(f"{target} is also an input, which would be lost. Give OUT another name.")
    if (kind := kind_of_file(str(target))) and kind not in (FileKind.WEIGHTS, FileKind.EMPTY):
        raise UsageError(f"{target} is {kind.value}, and would be overwritten. Give OUT another name.")
    with replacing(target) as draft:
        _core.write_partial_weights(model, os.fsencode(source), os.fsencode(draft), args.layers)
    print(printable(f"Saved layers 0 to {args.layers - 1} to {target}"))
    return 0
