"""Write a model as an ONNX file, for other runtimes. Such files are tested in ONNX Runtime.

The input `images` is N x C x H x W, RGB from 0 to 1. The outputs are `boxes` (N x slots x 4: centre and size
as fractions) and `scores` (N x slots x classes), before NMS. Needs: pip install onnx

Examples:
  duskdet export yolov4-tiny.cfg yolov4-tiny.weights yolov4-tiny.onnx --names coco.names
  duskdet export --model my-model/ my-model.onnx
  duskdet export obj.cfg obj.weights obj.onnx --raw --batch dynamic --size 640x384
"""

import argparse
import importlib.util
from pathlib import Path

from duskdet._cli.model_flag import add_model_flag, apply_model_flag
from duskdet._cli.parser import Parser, UsageError, integer_from, width_by_height
from duskdet._errors import Error
from duskdet._io.filekind import FileKind
from duskdet._io.guard import OutputGuard
from duskdet._io.terminal import one_line


def configure(parser: Parser) -> None:
    parser.usage = "%(prog)s (CFG WEIGHTS | --model MODEL) OUT [flags]"
    parser.add_file("cfg", FileKind.CFG, "the network's cfg", optional=True)
    parser.add_file("weights", FileKind.WEIGHTS, "its weights", optional=True)
    parser.add_file("out", FileKind.BINARY, "the .onnx file to write")
    add_model_flag(parser)
    add = parser.add_argument
    add("--names", metavar="FILE", help="class names for the metadata: a .names, .data or YAML file")
    add("--raw", action="store_true", help="give the tensors that feed the heads, in the cfg's order")
    add("--size", type=width_by_height, metavar="WxH", help="the input size (default: the cfg's)")
    add("--batch", type=_batch, default=1, metavar="N", help="the batch size (default 1), or `dynamic`")
    add("--calibration", metavar="FILE", help="write an int8 (QDQ) file, by what `quantize` wrote")


def _batch(text: str) -> int | None:
    return None if text == "dynamic" else integer_from(1)(text)


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def run(args: argparse.Namespace) -> int:
    if args.model is None and args.weights is None:
        raise UsageError("export takes a model and the file to write. Run:\n  duskdet export CFG WEIGHTS OUT")
    guard = OutputGuard()
    target = guard.check(args.out, "OUT", is_own=_is_onnx)
    if importlib.util.find_spec("onnx") is None:
        raise Error("export needs the onnx package: pip install onnx")
    from duskdet._export import export_onnx

    apply_model_flag(args)
    guard.protect(args.cfg, args.weights, args.names, args.calibration)
    with guard.writing(target, "OUT", is_own=_is_onnx):
        exported = export_onnx(
            args.cfg,
            args.weights,
            target,
            names=args.names,
            size=args.size,
            batch=args.batch,
            raw=args.raw,
            calibration=args.calibration,
        )
    print(one_line(f"Wrote {target}"))
    for role, tensors in (("input", exported.graph.input), ("output", exported.graph.output)):
        for tensor in tensors:
            shape = " x ".join(
                axis.dim_param or str(axis.dim_value) for axis in tensor.type.tensor_type.shape.dim
            )
            print(f"  {role:6} {tensor.name}: {shape}")
    return 0
