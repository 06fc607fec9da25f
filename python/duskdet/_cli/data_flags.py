"""The flags of the commands that work through labelled images, and the model that they name."""

import argparse

from duskdet._cli.device_flags import add_device_flags
from duskdet._cli.launch import add_gpus_flag
from duskdet._cli.parser import Parser, fraction
from duskdet._inference.engine import LoadedModel
from duskdet._io.filekind import FileKind
from duskdet._io.ranks import Ranks


def add_list_arguments(parser: Parser) -> None:
    """The files and flags of a command that runs a model over the `valid` list."""
    parser.add_file("data", FileKind.DATA, "names the classes and the `valid` list")
    parser.add_file("cfg", FileKind.CFG, "the network")
    parser.add_file("weights", FileKind.WEIGHTS, "its weights")
    parser.add_argument(
        "-letter_box",
        dest="letterbox",
        action="store_const",
        const=True,
        help="keep each image's aspect ratio (default: as the cfg says)",
    )
    parser.add_argument(
        "--no-letterbox", dest="letterbox", action="store_const", const=False, help="stretch each image"
    )
    _add_exif_flag(parser)
    parser.add_argument("-dont_show", action="store_true", help="accepted; no window is opened in any case")
    add_device_flags(parser)
    add_gpus_flag(parser)


def load_on_device(args: argparse.Namespace, ranks: Ranks) -> LoadedModel:
    """By the flags of `add_device_flags`. Without --threads, a rank takes its share of them."""
    threads = args.threads or ranks.threads
    return LoadedModel(
        args.cfg, args.weights, args.device, args.precision, threads, calibration=args.calibration
    )


def add_setup_arguments(parser: Parser) -> None:
    """The files and flags that describe a training run."""
    parser.add_file("data", FileKind.DATA, "names the lists of images, the classes and the backup folder")
    parser.add_file("cfg", FileKind.CFG, "the network and its schedule")
    parser.add_file("weights", FileKind.WEIGHTS, "weights to start from", optional=True)
    parser.add_argument(
        "-clear", action="store_true", help="start the iteration count and schedule from zero"
    )
    _add_exif_flag(parser)


def _add_exif_flag(parser: Parser) -> None:
    parser.add_argument("--no-exif", dest="exif", action="store_false", help="do not turn images upright")


def add_source_flags(parser: Parser) -> None:
    """For a command that imports a source."""
    parser.add_argument("--names", metavar="FILE", help="the classes, in order (default: the source's)")
    parser.add_argument(
        "--valid",
        type=fraction,
        metavar="FRACTION",
        help="hold out this share for validation (default: the source's own split, else 0.2)",
    )
