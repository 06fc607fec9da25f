"""Save the first N layers of a model as a backbone to train from.

Examples:
  duskdet partial yolov4-tiny.cfg yolov4-tiny.weights yolov4-tiny.conv.29 29
"""

import argparse
import os
from pathlib import Path

from duskdet import _core
from duskdet._cli.parser import Parser, UsageError, integer_from
from duskdet._inference.model import load_model
from duskdet._io.filekind import FileKind, file_kind
from duskdet._io.files import as_path, existing_file, replacing
from duskdet._io.guard import OutputGuard
from duskdet._io.terminal import one_line


def configure(parser: Parser) -> None:
    parser.add_file("cfg", FileKind.CFG, "the model's cfg")
    parser.add_file("weights", FileKind.WEIGHTS, "its weights")
    parser.add_argument("out", metavar="OUT", help="the file to write")
    parser.add_argument("layers", type=integer_from(1), metavar="N", help="keep layers 0 to N-1")


def _holds_weights(path: Path) -> bool:
    return file_kind(path) in (FileKind.WEIGHTS, FileKind.EMPTY)


def run(args: argparse.Namespace) -> int:
    model, source, target = load_model(args.cfg), existing_file(args.weights), as_path(args.out)
    if args.layers > len(model.layers):
        raise UsageError(f"{args.cfg} has {len(model.layers)} layers, so N cannot be {args.layers}.")
    guard = OutputGuard(args.cfg, source)
    with guard.writing(target, "OUT", is_own=_holds_weights), replacing(target, durable=True) as draft:
        _core.write_partial_weights(model, os.fsencode(source), os.fsencode(draft), args.layers)
    print(one_line(f"Saved layers 0 to {args.layers - 1} to {target}"))
    return 0
