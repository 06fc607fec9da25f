"""What `detect`, `detector test` and `detector demo` share: their flags, and the loop over results."""

import argparse
import collections
import contextlib
import io
import math
import os
import re
import signal
import stat
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

from duskdet._cli import FAILURE, darknet_formats, outputs
from duskdet._cli.device_flags import add_device_flags
from duskdet._cli.json_outputs import JsonTarget, darknet_json
from duskdet._cli.label_outputs import labels_beside_images
from duskdet._cli.outputs import Write
from duskdet._cli.parser import Parser, UsageError, fraction, width_by_height
from duskdet._inference.detector import Detector
from duskdet._inference.results import Failure, Result
from duskdet._inference.runner import BatchRunner, Results
from duskdet._inference.sources import ImageSource
from duskdet._io.datafile import DataFile, Names
from duskdet._io.filekind import FileKind, unicode_encoding
from duskdet._io.guard import OutputGuard
from duskdet._io.paths import plain_spelling
from duskdet._io.terminal import report
from duskdet._io.text import decode_text
from duskdet._video.frames import Notice
from duskdet._video.live import RECONNECT_SECONDS, VideoOptions

Output = contextlib.AbstractContextManager[Write]

_STDIN_CHUNK_BYTES = 1 << 20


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
    )


def load_with_data_file(args: argparse.Namespace) -> Detector:
    """For Darknet's commands, whose names come from a .data file."""
    return load_detector(args, DataFile(args.data).path)


def make_runner(
    detector: Detector, args: argparse.Namespace, video: VideoOptions | None = None, *, nvjpeg: bool = False
) -> BatchRunner:
    classes = _chosen_classes(args, detector.names)
    predictor = detector._predictor(
        args.threshold, args.nms, args.nms_across_classes, classes, "bgr", args.exif, args.tile
    )
    return BatchRunner(predictor, nvjpeg=nvjpeg, video=video or VideoOptions())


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


@contextlib.contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """`timeout` and service managers stop a recording in this way, so it counts as Ctrl-C."""
    is_ours = threading.current_thread() is threading.main_thread()
    if not is_ours or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _Tally:
    """Reports each fault as it comes, and sums them up."""

    def __init__(self) -> None:
        self._inputs = self._failures = 0
        self._has_losses = False
        self._videos: set[object] = set()
        self._dropped = collections.Counter[str]()

    def add(self, result: Result | Notice) -> None:
        if isinstance(result, Notice):
            self._has_losses |= result.is_loss
            report("warning", result.message)
        elif isinstance(result, Failure):
            self._has_losses = True
            self._inputs += not result.was_live
            self._failures += not result.was_live
            report("error", str(result.error))
        elif result.video is None:
            self._inputs += 1
        else:
            self._videos.add(result.video)
            self._dropped[result.frame.source] += result.frame.dropped

    def finish(self) -> int:
        """The exit status."""
        for source, count in (+self._dropped).items():
            report("note", f"--latest dropped {count:,} frames of {source}.")
        if self._failures and (inputs := self._inputs + len(self._videos)) > 1:
            report("error", f"{self._failures} of {inputs} inputs could not be read and were skipped.")
        return FAILURE if self._has_losses else 0


def deliver(results: Results, chosen: Sequence[Output]) -> int:
    """Give each result to each output, and return the exit status."""
    tally = _Tally()
    interruption, has_results = None, False
    with contextlib.ExitStack() as stack:
        stack.enter_context(_stopping_on_sigterm())
        writers = [stack.enter_context(output) for output in chosen]
        # Ctrl-C is how a camera is stopped, so it must leave whole files.
        try:
            for result in stack.enter_context(contextlib.closing(results)):
                tally.add(result)
                if not isinstance(result, Notice):
                    for write in writers:
                        write(result)
                    has_results = True
        except outputs.Stop:
            pass
        except KeyboardInterrupt as caught:
            if not has_results:
                raise  # There is nothing to keep, so the outputs of an earlier run stay.
            interruption = caught
    status = tally.finish()
    if interruption:
        raise interruption
    return status


def stdin_is_a_file() -> bool:
    try:
        return stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
    except (OSError, ValueError):
        return False


def images_on_stdin() -> Iterator[list[ImageSource]]:
    """One image for each line, in groups of those that have arrived. Waiting for more would delay them."""
    stdin, unfinished = cast(io.BufferedReader, sys.stdin.buffer), b""
    while arrived := stdin.read() if stdin_is_a_file() else stdin.read1(_STDIN_CHUNK_BYTES):
        content = unfinished + arrived
        if unicode_encoding(content) != "utf-8":
            lines, unfinished = [content + stdin.read()], b""
        else:
            *lines, unfinished = content.split(b"\n")
        if images := list(_images_named(lines)):
            yield images
    if images := list(_images_named([unfinished])):
        yield images


def _images_named(lines: Iterable[bytes]) -> Iterator[ImageSource]:
    for content in lines:
        # A name that is not UTF-8 is most likely the file's own bytes, as `find` prints them.
        as_typed = os.fsdecode(content).strip()
        text = as_typed if os.path.isfile(as_typed) else decode_text(content, "standard input")  # noqa: PTH113
        for written in filter(None, map(str.strip, text.split("\n"))):
            yield ImageSource(written, written if os.path.isfile(written) else plain_spelling(written))  # noqa: PTH113


def answer_each(runner: BatchRunner, groups: Iterable[list[ImageSource]], *, prompt: bool) -> Results:
    """A program behind a pipe waits for each answer. With `prompt`, this is Darknet's dialogue."""

    def ask() -> None:
        if prompt:
            print(darknet_formats.PROMPT, end="", flush=True)

    ask()
    for group in groups:
        with contextlib.closing(runner.run(group)) as results:
            for result in results:
                yield result
                ask()
