"""Calibrate a detector for int8, and report what that costs in boxes and gains in speed.

IMAGES is a folder, a list or a pattern of at least 16 images like those that the model will see; about 100
are enough. They need no labels. Afterwards, give other commands --precision int8. The file serves every
device and input size. The report is for the cfg's size, and --device is where the speed is measured.

Examples:
  duskdet quantize yolov4-tiny.cfg yolov4-tiny.weights my-images/
  duskdet quantize --model my-model/ train.txt --out my-model.int8.json
"""

import argparse
import functools

from duskdet._cli.device_flags import add_device_flags
from duskdet._cli.model_flag import add_model_flag, apply_model_flag
from duskdet._cli.parser import Parser, UsageError, kind_of_file
from duskdet._io.filekind import FileKind
from duskdet._io.terminal import one_line
from duskdet._quantization.quantize import run_quantization


def configure(parser: Parser) -> None:
    parser.usage = "%(prog)s (CFG WEIGHTS | --model MODEL) IMAGES [flags]"
    parser.add_file("cfg", FileKind.CFG, "the network's cfg", optional=True)
    parser.add_file("weights", FileKind.WEIGHTS, "its weights", optional=True)
    parser.add_argument("images", metavar="IMAGES", nargs="+", help="folders, lists, patterns or images")
    add_model_flag(parser)
    parser.set_defaults(names=None)
    add = parser.add_argument
    add("--out", metavar="FILE", help="the file to write (default: NAME.int8.json beside NAME.weights)")
    add_device_flags(parser, with_precision=False)


def run(args: argparse.Namespace) -> int:
    if args.model is None and args.weights is None:
        raise UsageError(
            "quantize takes a model and some images. Run:\n  duskdet quantize CFG WEIGHTS IMAGES"
        )
    if args.model is not None and args.cfg is not None and kind_of_file(args.cfg) is not FileKind.CFG:
        # Of the images that a shell made of a pattern, the first two have taken these places.
        args.images[:0] = filter(None, (args.cfg, args.weights))
        args.cfg = None
    apply_model_flag(args)
    show = functools.partial(print, flush=True)
    result = run_quantization(
        args.cfg, args.weights, args.images, args.out, args.device, args.threads, "--out", show
    )
    print(result)
    print(one_line(f"Wrote {result.path}"))
    return 0
