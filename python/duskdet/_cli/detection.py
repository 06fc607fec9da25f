"""What `detect`, `detector test` and `detector demo` share: their flags, and what those set up."""

import argparse
import contextlib
import math
import re
from collections.abc import Sequence
from pathlib import Path

from duskdet._cli import outputs
from duskdet._cli.delivery import Output
from duskdet._cli.device_flags import add_device_flags
from duskdet._cli.json_outputs import JsonTarget, darknet_json
from duskdet._cli.label_outputs import labels_beside_images
from duskdet._cli.parser import Parser, UsageError, fraction, width_by_height
from duskdet._cli.standard_input import stdin_is_a_file
from duskdet._inference.detector import Detector
from duskdet._inference.runner import BatchRunner
from duskdet._io.datafile import DataFile, Names
from duskdet._io.filekind import FileKind
from duskdet._io.guard import OutputGuard
from duskdet._io.terminal import report
from duskdet._video.live import RECONNECT_SECONDS, VideoOptions


def add_model_files(parser: Parser) -> None:
    parser.add_file("data", FileKind.DATA, "the .data file, which names the file of class names")
    parser.add_file("cfg", FileKind.CFG, "the network's cfg")
    parser.add_file("weights", FileKind.WEIGHTS, "its weights")


def add_detection_flags(parser: Parser) -> None:
    add = parser.add_argument_group("detection").add_argument
    add(
        "--threshold", "-thresh", type=fraction, default=0.25, metavar="T", help="lowest score (default 0.25)"
    )
    add("--nms", type=fraction, default=0.45, metavar="T", help="most overlap of two boxes (default 0.45)")
    add(
        "--nms-across-classes", action="store_true", help="let boxes of different classes suppress each other"
    )
    add("--classes", metavar="A,B", help="report only these classes, by name or number")
    add("-skip_classes", type=_number_ranges, metavar="2,5-8", help="report all classes but these")
    add(
        "--letterbox",
        "-letter_box",
        action="store_const",
        const=True,
        help="pad images instead of stretching",
    )
    add(
        "--no-letterbox",
        dest="letterbox",
        action="store_const",
        const=False,
        help="stretch, whatever the cfg says",
    )
    add("--size", type=width_by_height, metavar="WxH", help="the network's input size (default: the cfg's)")
    add(
        "--tile",
        type=width_by_height,
        metavar="WxH",
        help="also detect in tiles of this size, for small objects",
    )
    add("--no-exif", dest="exif", action="store_false", help="ignore the EXIF orientation of files")
    add("--tune", action="store_true", help="time the candidate kernels and keep the winners")
    add("-ext_output", action="store_true", help="print each box's position and size")
    add("-dont_show", action="store_true", help="open no window")
    add("-hier", type=fraction, help=argparse.SUPPRESS)
    add_device_flags(parser)
    parser.refuse("-gpus", "detection runs on one GPU. Choose it with -i N.")
    parser.refuse("-benchmark_layers", "`duskdet info CFG` lists the cost of each layer.")


def _number_ranges(text: str) -> list[range]:
    matches = [re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*", part) for part in text.split(",")]
    ranges = [range(int(match[1]), int(match[2] or match[1]) + 1) for match in matches if match]
    if len(ranges) < len(matches) or not all(ranges):
        raise argparse.ArgumentTypeError(
            f"must be class numbers and rising ranges, such as 2,5-8, not {text!r}"
        )
    return ranges


def add_live_flags(parser: Parser) -> None:
    add = parser.add_argument_group("live sources").add_argument
    add("--latest", action="store_true", help="take the newest frame, and drop those that came meanwhile")
    add(
        "--reconnect",
        type=_seconds,
        default=RECONNECT_SECONDS,
        metavar="S",
        help=f"retry a lost source for S seconds (default {RECONNECT_SECONDS:g}; inf never gives up)",
    )


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (seconds := float(text)) <= math.inf:
            return seconds
    raise argparse.ArgumentTypeError(f"must be a number of seconds or inf, not {text!r}")


def add_image_flags(parser: Parser) -> None:
    add = parser.add_argument_group("Darknet's outputs").add_argument
    add("-out", metavar="FILE", help="write Darknet's JSON to FILE")
    add("-save_labels", action="store_true", help="write each image's boxes as its label file")


def load_detector(args: argparse.Namespace, names: Names | None) -> Detector:
    if args.hier is not None:
        report("note", "-hier has no effect: it is for YOLO9000's class trees, which are not supported.")
    return Detector(
        args.cfg,
        args.weights,
        names,
        device=args.device,
        precision=args.precision,
        size=args.size,
        letterbox=args.letterbox,
        threads=args.threads,
        tune=args.tune,
        calibration=args.calibration,
    )


def load_with_data_file(args: argparse.Namespace) -> Detector:
    """For Darknet's commands, whose names come from a .data file."""
    return load_detector(args, DataFile(args.data).path)


def make_runner(
    detector: Detector,
    args: argparse.Namespace,
    video: VideoOptions | None = None,
    *,
    pictures: bool = True,
    nvjpeg: bool = False,
) -> BatchRunner:
    classes = _chosen_classes(args, detector.names)
    predictor = detector._predictor(
        args.threshold, args.nms, args.nms_across_classes, classes, "bgr", args.exif, args.tile
    )
    return BatchRunner(predictor, pictures=pictures, nvjpeg=nvjpeg, video=video or VideoOptions())


def _chosen_classes(args: argparse.Namespace, names: list[str]) -> Sequence[int | str] | None:
    if args.skip_classes is not None:
        if args.classes is not None:
            raise UsageError("--classes and -skip_classes both choose the classes. Leave one of them out.")
        if (highest := max(skipped[-1] for skipped in args.skip_classes)) >= len(names):
            raise UsageError(f"-skip_classes names class {highest}, but the last is {len(names) - 1}.")
        return [one for one in range(len(names)) if not any(one in skipped for skipped in args.skip_classes)]
    if args.classes is None:
        return None
    words = [args.classes] if args.classes in names else [word.strip() for word in args.classes.split(",")]
    return [int(word) if word.isdecimal() and word not in names else word for word in words]


def output_guard(args: argparse.Namespace, *inputs: str | Path | None) -> OutputGuard:
    """Knows the model's files, a list on standard input, and the other `inputs`."""
    return OutputGuard(args.cfg, args.weights, "/dev/stdin" if stdin_is_a_file() else None, *inputs)


def darknet_outputs(
    args: argparse.Namespace, guard: OutputGuard, *, at_once: bool = False, expected: int = 0
) -> list[Output]:
    chosen = [darknet_json(JsonTarget(args.out, "-out", guard, at_once, expected))] if args.out else []
    return [*chosen, labels_beside_images(guard)] if args.save_labels else chosen


def picture_outputs(args: argparse.Namespace, guard: OutputGuard, *, at_once: bool = False) -> list[Output]:
    chosen: list[Output] = [outputs.predictions_picture(guard, at_once=at_once or not args.dont_show)]
    return chosen if args.dont_show else [*chosen, outputs.window("predictions")]
