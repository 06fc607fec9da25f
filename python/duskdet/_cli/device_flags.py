"""The flags that choose where and how a network runs, shared by every command that runs one."""

import argparse

from duskdet._cli.parser import Parser, integer_from
from duskdet._inference.devices import device_name


def add_device_flags(parser: Parser, *, with_precision: bool = True, with_int8: bool = True) -> None:
    """Adds `args.device`, `precision`, `calibration` and `threads`, in the form that the Python API takes."""
    group = parser.add_argument_group("device")
    group.add_argument("--device", default="auto", metavar="D", help="auto (default), cpu, cuda or cuda:N")
    group.add_argument(
        "-i",
        dest="device",
        type=_numbered_gpu,
        default=argparse.SUPPRESS,
        metavar="N",
        help="use GPU number N",
    )
    group.add_argument(
        "-nogpu",
        dest="device",
        action="store_const",
        const="cpu",
        default=argparse.SUPPRESS,
        help="use the CPU",
    )
    if with_precision:
        group.add_argument(
            "--precision",
            default="auto",
            choices=["auto", "fp32", "fp16", "bf16", *["int8"] * with_int8],
            help="auto (default) is fp32 on a CPU and 16-bit on a GPU",
        )
    if with_precision and with_int8:
        group.add_argument(
            "--calibration",
            metavar="FILE",
            help="for int8: what `quantize` wrote (default: beside the weights)",
        )
    group.add_argument(
        "--threads", type=integer_from(1), metavar="N", help="CPU threads (default: all that may be used)"
    )


def _numbered_gpu(text: str) -> str:
    return device_name(integer_from(-1)(text))
