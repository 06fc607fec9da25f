"""What `detect`, `detector test` and `detector demo` share: their flags, and the loop over results."""

import argparse
import contextlib
import os
import signal
import stat
import sys
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence

from duskdet._cli import FAILURE, darknet_formats, outputs
from duskdet._cli.device_flags import add_device_flags
from duskdet._cli.outputs import Result, Write
from duskdet._cli.parser import Parser, fraction, width_by_height
from duskdet._inference.detector import Detector
from duskdet._inference.runner import BatchRunner, Failure
from duskdet._inference.sources import ImageSource
from duskdet._io.datafile import DataFile, Names
from duskdet._io.filekind import FileKind, unicode_encoding
from duskdet._io.paths import plain_spelling
from duskdet._io.terminal import report
from duskdet._io.text import decode_text

Output = contextlib.AbstractContextManager[Write]
Results = Generator[Result, None, None]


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
    add("--classes", metavar="A,B", help="report only these classes, by name or number")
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
        help="also search tiles of this size, for small objects",
    )
    add("--no-exif", dest="exif", action="store_false", help="ignore the EXIF orientation of files")
    add("--tune", action="store_true", help="time the candidate kernels and keep the winners")
    add("-ext_output", action="store_true", help="print each box's position and size")
    add("-dont_show", action="store_true", help="open no window")
    add("-hier", type=fraction, help=argparse.SUPPRESS)
    add_device_flags(parser)
    parser.refuse("-gpus", "detection runs on one GPU. Choose it with -i N.")
    parser.refuse("-benchmark_layers", "`duskdet info CFG` lists the cost of each layer.")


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
    detector: Detector, args: argparse.Namespace, frame_step: int = 1, *, nvjpeg: bool = False
) -> BatchRunner:
    classes = None
    if args.classes is not None:
        names = detector.names
        words = (
            [args.classes] if args.classes in names else [word.strip() for word in args.classes.split(",")]
        )
        classes = [int(word) if word.isdecimal() and word not in names else word for word in words]
    options = detector._options(args.threshold, args.nms, classes, "bgr", args.exif, args.tile)
    return detector._runner(options, nvjpeg=nvjpeg, frame_step=frame_step)


def darknet_outputs(args: argparse.Namespace) -> list[Output]:
    chosen = [outputs.darknet_json(args.out)] if args.out else []
    return [*chosen, outputs.labels_beside_images()] if args.save_labels else chosen


def picture_outputs(args: argparse.Namespace, *, at_once: bool = False) -> list[Output]:
    chosen: list[Output] = [outputs.predictions_picture(at_once=at_once or not args.dont_show)]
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


def deliver(results: Results, chosen: Sequence[Output]) -> int:
    """Give each result to each output, and return the exit status."""
    count = failures = 0
    interruption = None
    with contextlib.ExitStack() as stack:
        stack.enter_context(_stopping_on_sigterm())
        writers = [stack.enter_context(output) for output in chosen]
        # Ctrl-C is how a camera is stopped, so it must leave whole files.
        try:
            for result in stack.enter_context(contextlib.closing(results)):
                count += 1
                if isinstance(result, Failure):
                    failures += 1
                    report("error", str(result.error))
                for write in writers:
                    write(result)
        except outputs.Stop:
            pass
        except KeyboardInterrupt as caught:
            interruption = caught
    if interruption:
        raise interruption
    if failures and count > 1:
        report("error", f"{failures} of {count} inputs could not be read and were skipped.")
    return FAILURE if failures else 0


def stdin_is_a_file() -> bool:
    try:
        return stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
    except (OSError, ValueError):
        return False


def images_on_stdin() -> Iterator[ImageSource]:
    """One image for each line, as soon as the line arrives."""
    lines: Iterable[bytes] = iter(sys.stdin.buffer.readline, b"")
    for content in lines:
        if unicode_encoding(content) != "utf-8":
            content += sys.stdin.buffer.read()
        # A name that is not UTF-8 is most likely the file's own bytes, as `find` prints them.
        as_typed = os.fsdecode(content).strip()
        text = as_typed if os.path.isfile(as_typed) else decode_text(content, "standard input")  # noqa: PTH113
        for written in filter(None, map(str.strip, text.split("\n"))):
            yield ImageSource(written, written if os.path.isfile(written) else plain_spelling(written))  # noqa: PTH113


def results_from_stdin(runner: BatchRunner, *, prompt: bool) -> Results:
    """Darknet's dialogue. A program on the other end of a pipe waits for each answer, so none is delayed."""

    def ask() -> None:
        if prompt:
            print(darknet_formats.PROMPT, end="", flush=True)

    ask()
    sources = images_on_stdin()
    for group in [sources] if stdin_is_a_file() else ([source] for source in sources):
        with contextlib.closing(runner.run(group)) as results:
            for result in results:
                yield result
                ask()
