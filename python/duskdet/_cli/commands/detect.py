"""Find objects in images, folders, lists, patterns, videos and cameras.

A SOURCE is an image, a folder (with its subfolders), a text file that lists images, a pattern such as
'photos/**/*.jpg', a video, a stream's address or a camera's number. With `-`, or with a model and no SOURCE,
the paths of images are read from standard input. Without a model, the built-in one finds faces, by
default in a sample photograph.

The objects of a single image are printed. Unless --json, --save or --labels is given, so are those of
several, and a single image is drawn in predictions.jpg.

Examples:
  duskdet detect
  duskdet detect photo.jpg
  duskdet detect --model my-model/ photo.jpg
  duskdet detect yolov4-tiny.cfg yolov4-tiny.weights dog.jpg --names coco.names
  duskdet detect obj.cfg obj.weights photos/ --names obj.names --json found.json --save annotated/
  duskdet detect obj.cfg obj.weights aerial.tif --tile 608 --json -
"""

import argparse
import contextlib
import itertools
import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from duskdet._cli import delivery, detection, outputs, standard_input
from duskdet._cli.json_outputs import JsonTarget, own_json
from duskdet._cli.label_outputs import CLASS_LIST, labels_in_folder
from duskdet._cli.launch import add_gpus_flag, run_on_ranks
from duskdet._cli.model_flag import add_model_flag, apply_model_flag
from duskdet._cli.output_folder import OutputFolder
from duskdet._cli.parser import Parser, UsageError, kind_of_file
from duskdet._errors import FileError
from duskdet._inference.detector import Detector
from duskdet._inference.results import Result, Success
from duskdet._inference.runner import BatchRunner, Results
from duskdet._inference.sources import ImageSource, VideoSource, expand
from duskdet._io.filekind import FileKind
from duskdet._io.files import as_path
from duskdet._io.guard import OutputGuard
from duskdet._io.misplaced_addresses import shown_name
from duskdet._io.ranks import Ranks
from duskdet._io.terminal import report
from duskdet._models.catalog import SAMPLE_PHOTO, model_names
from duskdet._video.frames import Notice, video_name
from duskdet._video.live import VideoOptions

_MODEL_SUFFIXES = {".cfg": FileKind.CFG, ".weights": FileKind.WEIGHTS, ".backup": FileKind.WEIGHTS}
_MAX_FILES_TO_OPEN = 4
_NO_IMAGE = "no image was named, and standard input holds no paths. See `duskdet detect --help`."


def configure(parser: Parser) -> None:
    parser.usage = "%(prog)s [CFG WEIGHTS | --model MODEL] [SOURCE ...] [flags]"
    parser.add_argument("files", nargs="*", help=argparse.SUPPRESS)
    add_model_flag(parser)
    parser.add_argument("--names", metavar="FILE", help="the class names: a .names, .data or YAML file")
    add = parser.add_argument_group("outputs").add_argument
    add("--json", metavar="FILE", help="write every image's boxes to FILE; - is standard output")
    add("--save", metavar="DIR", help="write an annotated copy of each image and video into DIR")
    add("--labels", metavar="DIR", help="write a Darknet label file for each image into DIR")
    parser.add_argument(
        "--nvjpeg", action="store_true", help="decode JPEGs on the GPU; for --json and --labels"
    )
    detection.add_image_flags(parser)
    detection.add_detection_flags(parser)
    detection.add_live_flags(parser)
    add_gpus_flag(parser)


def run(args: argparse.Namespace) -> int:
    return run_on_ranks(_detect, args)


def _detect(args: argparse.Namespace, ranks: Ranks) -> int:
    args.cfg, args.weights, sources = _split_files(args)
    if args.cfg is None and args.model is None:
        _refuse_model_among(sources)
    apply_model_flag(args)
    if not sources and args.cfg is None:
        if args.save_labels:
            raise UsageError("-save_labels writes beside each image, so name some.")
        report("note", "no image was named, so this is the sample: the astronaut Eileen Collins (NASA).")
        sources = [str(SAMPLE_PHOTO)]
    if args.json == args.out == "-":
        raise UsageError("--json and -out both name standard output. Their formats differ: name a file.")
    writes_files = bool(args.json or args.save or args.labels)
    if args.nvjpeg and (args.save or not writes_files):
        raise UsageError(
            "--nvjpeg leaves no pixels to draw on. Use it with --json or --labels, and without --save."
        )
    is_dialogue = not sources and not writes_files and ranks.size == 1
    is_piped = sources in ([], ["-"]) and ranks.size == 1 and not standard_input.stdin_is_a_file()
    if is_piped and (args.save or args.labels):
        is_piped = False
        if args.json == "-":
            report(
                "note",
                "an output folder is laid out by all the sources, so the answers come once the input ends.",
            )
    listed = _expand(sources or ["-"], args.save) if ranks.is_first and not (is_dialogue or is_piped) else []
    items = ranks.gather(listed)[0]
    has_video = any(isinstance(item, VideoSource) for item in items)
    if has_video and args.save_labels:
        raise UsageError("-save_labels is for images. For the frames of a video, use --labels DIR.")
    if has_video and ranks.size > 1:
        raise UsageError("ranks share images, not the frames of a video. Run one process for each video.")

    if ranks.size > 1:
        args.threads = args.threads or ranks.threads
    detector = detection.load_detector(args, args.names)
    draws = bool(args.save) or not writes_files
    options = VideoOptions(args.latest, args.reconnect)
    runner = detection.make_runner(detector, args, options, pictures=draws, nvjpeg=args.nvjpeg)
    if is_dialogue:
        results = standard_input.answer_each(runner, standard_input.images_on_stdin(), prompt=True)
    elif is_piped:
        groups = standard_input.images_on_stdin()
        if (first := next(groups, None)) is None:
            raise UsageError(_NO_IMAGE)
        results = standard_input.answer_each(runner, itertools.chain([first], groups), prompt=False)
    else:
        results = runner.run(items) if ranks.size == 1 else _on_ranks(runner, items, ranks, bool(args.save))
    if not ranks.is_first:
        return delivery.deliver(results, [])
    if args.cfg is not None and args.names is None:
        _hint_at_names(as_path(args.cfg))

    has_stream = any(isinstance(item, VideoSource) and not isinstance(item.location, Path) for item in items)
    guard = detection.output_guard(args, args.names)
    chosen = _file_outputs(
        args, items, list(map(shown_name, sources)), detector.names, guard, at_once=is_piped or has_stream
    )
    count = None if has_video or is_piped or is_dialogue else len(items)
    chosen = _printed_outputs(args, detector, count, is_piped) + chosen
    if not writes_files and (is_dialogue or count == 1):
        chosen += detection.picture_outputs(args, guard, at_once=not standard_input.stdin_is_a_file())
    elif not writes_files and is_piped:
        chosen += map(_if_only_result, detection.picture_outputs(args, guard))
    elif not writes_files and not args.dont_show and len(items) == 1:
        chosen.append(outputs.window("duskdet"))
    if args.cfg is None:
        chosen.append(_note_if_no_faces())
    return delivery.deliver(results, chosen)


def _printed_outputs(
    args: argparse.Namespace, detector: Detector, count: int | None, is_piped: bool
) -> list[delivery.Output]:
    """Darknet's lines or a progress bar. `count` is the number of results, if it is known."""
    lines = outputs.printed_lines(detector._loaded.model, coordinates=args.ext_output)
    is_stdout_free = "-" not in (args.json, args.out)
    if is_stdout_free and (args.ext_output or count == 1 or not (args.json or args.save or args.labels)):
        return [lines]
    chosen: list[delivery.Output] = [_if_only_result(lines)] if is_stdout_free and is_piped else []
    if count != 1 and sys.stderr.isatty() and (is_stdout_free or not sys.stdout.isatty()):
        chosen.append(_progress_bar(count))
    return chosen


@contextlib.contextmanager
def _if_only_result(output: delivery.Output) -> Iterator[outputs.Write]:
    """Whether a pipe names a single image is known only at its end."""
    first_two: list[Result] = []

    def keep(result: Result) -> None:
        if len(first_two) < 2:
            first_two.append(result)

    yield keep
    if len(first_two) == 1:
        with contextlib.suppress(outputs.Stop), output as write:
            write(first_two[0])


@contextlib.contextmanager
def _note_if_no_faces() -> Iterator[outputs.Write]:
    """Someone who names no model may expect one that knows dogs and cars."""
    has_faces: set[bool] = set()

    def look(result: Result) -> None:
        if isinstance(result, Success):
            has_faces.add(len(result.frame.detections) > 0)

    yield look
    if has_faces == {False}:
        report(
            "note",
            "no faces were found, and the built-in model looks for nothing else. "
            "For other objects, name a model: duskdet detect --model yolov4-tiny SOURCE",
        )


def _on_ranks(
    runner: BatchRunner, items: list[ImageSource | VideoSource], ranks: Ranks, draws: bool
) -> Results:
    """Each rank takes a shard, and the first gets every result. Pixels travel only if it `draws` them."""

    def lightened(result: Result | Notice) -> Result | Notice:
        if draws or ranks.is_first or not isinstance(result, Success):
            return result
        return result._replace(frame=replace(result.frame, image=np.empty((0, 0, 3), np.uint8)))

    with contextlib.closing(runner.run(ranks.share(items))) as own:
        yield from ranks.collect(map(lightened, own), len(items))


def _split_files(args: argparse.Namespace) -> tuple[str | None, str | None, list[str]]:
    """The cfg, the weights and the sources. The first two are known by their content, else by their names."""
    files: list[str] = args.files
    # A shell's pattern can give thousands of files, so the later ones are known by their names alone.
    kinds = [
        *map(_model_file_kind, files[:_MAX_FILES_TO_OPEN]),
        *map(_kind_by_suffix, files[_MAX_FILES_TO_OPEN:]),
    ]
    if FileKind.DATA in kinds:
        data = files[kinds.index(FileKind.DATA)]
        corrected = shlex.join([*(file for file in files if file != data), "--names", data])
        raise UsageError(
            f"{data} looks like a .data file, which goes after --names:\n  duskdet detect {corrected}"
        )
    if FileKind.CFG not in kinds and FileKind.WEIGHTS not in kinds:
        return None, None, files
    if len(kinds) < 2 or kinds[0] is FileKind.WEIGHTS or kinds[1] in (FileKind.IMAGE, FileKind.VIDEO):
        missing = "cfg" if FileKind.WEIGHTS in kinds else "weights file"
        if FileKind.CFG not in kinds or FileKind.WEIGHTS not in kinds:
            raise UsageError(f"the {missing} is missing. Run:\n  duskdet detect CFG WEIGHTS SOURCE")
    args.check_order([FileKind.CFG, FileKind.WEIGHTS], kinds)
    return files[0], files[1], files[2:]


def _refuse_model_among(sources: list[str]) -> None:
    for place, source in enumerate(sources[:_MAX_FILES_TO_OPEN]):
        if source in model_names() and not os.path.lexists(source):
            corrected = shlex.join(["--model", source, *sources[:place], *sources[place + 1 :]])
            raise UsageError(f"{source} is a model, which goes after --model:\n  duskdet detect {corrected}")


def _model_file_kind(file: str) -> FileKind | None:
    kind = kind_of_file(file)
    is_clear = kind in (FileKind.CFG, FileKind.WEIGHTS, FileKind.DATA, FileKind.IMAGE, FileKind.VIDEO)
    return kind if is_clear else _kind_by_suffix(file)


def _kind_by_suffix(file: str) -> FileKind | None:
    return _MODEL_SUFFIXES.get("." + file.rpartition(".")[2].lower())


def _expand(sources: list[str], output_folder: str | None) -> list[ImageSource | VideoSource]:
    items: list[ImageSource | VideoSource] = []
    for source in sources:
        try:
            if source == "-":
                items += itertools.chain.from_iterable(standard_input.images_on_stdin())
            elif source.isdecimal() and len(source) <= 3 and not os.path.lexists(source):
                items += expand(int(source))
            else:
                items += expand(source, excluding=as_path(output_folder) if output_folder else None)
        except FileError as error:
            if len(sources) == 1:
                raise
            items.append(ImageSource(shown_name(source), error))
    if not items:
        raise UsageError(_NO_IMAGE)
    return items


def _hint_at_names(cfg: Path) -> None:
    nearby = (cfg.with_suffix(suffix) for suffix in (".names", ".data"))
    example = next((shlex.quote(str(path)) for path in nearby if path.is_file()), "FILE")
    report("note", f"classes are shown by number. To name them, add --names {example}")


def _file_outputs(
    args: argparse.Namespace,
    items: list[ImageSource | VideoSource],
    typed: list[str],
    class_names: list[str],
    guard: OutputGuard,
    at_once: bool,
) -> list[delivery.Output]:
    """`typed` are the sources as the command line has them, which include lists."""
    names = [item.name if isinstance(item, ImageSource) else video_name(item.location) for item in items]
    videos = {video_name(item.location) for item in items if isinstance(item, VideoSource)}
    guard.protect(*set(typed).difference(names))
    guard.protect_images(names)
    expected = 0 if videos else len(items)
    chosen = detection.darknet_outputs(args, guard, at_once=at_once, expected=expected)
    if args.json:
        chosen.append(own_json(JsonTarget(args.json, "--json", guard, at_once, expected)))
    if args.labels:
        folder = OutputFolder(args.labels, "--labels", names, guard, reserved=CLASS_LIST)
        folder.plan(lambda source: None if source in videos else ".txt")
        chosen.append(labels_in_folder(folder, class_names))
    if args.save:
        folder = OutputFolder(args.save, "--save", names, guard)
        folder.claim_if_inside(typed)
        chosen += outputs.annotated_copies(folder, videos)
    return chosen


@contextlib.contextmanager
def _progress_bar(total: int | None) -> Iterator[outputs.Write]:
    from tqdm import tqdm

    with tqdm(total=total, unit=" images") as bar:

        def advance(result: Result) -> None:
            if total is None and isinstance(result, Success) and result.video and result.frame.index == 0:
                bar.total = bar.n + result.video.length if result.video.length else None
            bar.update()

        yield advance
