"""Where results go. Each output is a context manager that yields a function, which takes one result."""

import contextlib
import functools
import itertools
import json
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from duskdet import _core
from duskdet._cli import darknet_formats
from duskdet._cli.output_folder import OutputFolder
from duskdet._cli.parser import UsageError
from duskdet._cli.window import open_window
from duskdet._image.loading import Pixels
from duskdet._inference.results import Failure, Frame, Result, Success
from duskdet._io.filekind import HEAD_BYTES, file_kind
from duskdet._io.files import as_path, read_bytes, replacing, write_file
from duskdet._io.paths import label_candidates
from duskdet._io.terminal import printable
from duskdet._video.frames import VideoInfo
from duskdet._video.writing import CONTAINERS, WriteFrame, writing_video
from duskdet._warnings import warn

Write: TypeAlias = Callable[[Result], None]
Draw: TypeAlias = Callable[[Frame], Pixels]

PREDICTIONS = Path("predictions.jpg")
_MAX_ENCODERS = 8
# Our results or Darknet's, even if they are cut off, or nothing at all.
_EARLIER_JSON = re.compile(rb'\s*(\Z|\[\s*(\Z|\]|\{\s*"(source|frame_id)"))')
_BUFFER_BYTES = 1 << 18


class Stop(Exception):
    """An output has seen the user ask to stop. The files written so far are kept."""


def annotated(frame: Frame) -> Pixels:
    picture: Pixels = frame.detections.draw(frame.image)
    return picture


def write_picture(path: Path, picture: Pixels) -> None:
    from duskdet._image.drawing import encode_image

    write_file(path, encode_image(picture, ".png" if path.suffix.lower() == ".png" else ".jpg"))


@contextmanager
def printed_lines(model: _core.Model, *, coordinates: bool) -> Iterator[Write]:
    heads = darknet_formats.head_lines(model)

    def write(result: Result) -> None:
        if isinstance(result, Success):
            frame = result.frame
            name = f"{frame.source}, frame {frame.index}" if result.video else frame.source
            timing = f"{name}: Predicted in {result.seconds * 1000:f} milli-seconds."
            boxes = darknet_formats.image_lines(frame.detections, coordinates=coordinates)
            print(printable("\n".join([*heads, timing, *boxes])), flush=True)

    yield write


def _refuse_to_overwrite_other_than_json(path: Path) -> None:
    """A flag whose value was forgotten takes the next file on the command line for it."""
    if path.is_file() and not _EARLIER_JSON.match(read_bytes(path, HEAD_BYTES)):
        what = "JSON of another kind" if path.suffix.lower() == ".json" else file_kind(path).value
        raise UsageError(f"{path} is {what}, and the results would overwrite it. Name another file.")


@contextmanager
def _json_array(
    target: str, element: Callable[[Result], str], separator: str, at_once: bool
) -> Iterator[Write]:
    """Elements are written as they come, so that memory stays level.

    A reader may wait for each one that is written `at_once`, so its line is ended and the comma comes later.
    """
    with contextlib.ExitStack() as stack:
        file = sys.stdout
        if target != "-":
            path = as_path(target, "the JSON file")
            _refuse_to_overwrite_other_than_json(path)
            file = stack.enter_context(stack.enter_context(replacing(path)).open("w", _BUFFER_BYTES, "ascii"))
            at_once = at_once and path.exists() and not path.is_file()
        separators = itertools.chain(["\n"], itertools.repeat(separator))

        def write(result: Result) -> None:
            file.write(next(separators) + element(result))
            if at_once:
                print(file=file, flush=True)

        file.write("[")
        yield write
        file.write("\n]\n")


def own_json(target: str, *, at_once: bool = False) -> contextlib.AbstractContextManager[Write]:
    def element(result: Result) -> str:
        if isinstance(result, Failure):
            return json.dumps({"source": result.source, "error": str(result.error)})
        frame = result.frame
        width, height = frame.detections.image_size
        place = f', "frame": {frame.index}, "time": {frame.time:.6f}' if result.video else ""
        if result.video and result.video.is_live:
            place += f', "dropped": {frame.dropped}'
        return (
            f'{{"source": {json.dumps(frame.source)}{place}, "width": {width}, "height": {height}, '
            f'"detections": {frame.detections.to_json()}}}'
        )

    return _json_array(target, element, ",\n", at_once)


def darknet_json(target: str, *, at_once: bool = False) -> contextlib.AbstractContextManager[Write]:
    frame_ids = itertools.count(1)

    def element(result: Result) -> str:
        if isinstance(result, Failure):
            return darknet_formats.json_frame(next(frame_ids), result.source, result.error)
        filename = None if result.video else result.frame.source
        return darknet_formats.json_frame(next(frame_ids), filename, result.frame.detections)

    return _json_array(target, element, ", \n", at_once)


@contextmanager
def labels_beside_images() -> Iterator[Write]:
    def write(result: Result) -> None:
        if isinstance(result, Success):
            path = label_candidates(as_path(result.frame.source))[0]
            write_file(path, darknet_formats.label_file(result.frame.detections))

    yield write


@contextmanager
def predictions_picture(*, at_once: bool) -> Iterator[Write]:
    """predictions.jpg shows the last image. Unless someone may look `at_once`, only that one is drawn."""
    last: deque[Frame] = deque(maxlen=1)

    def flush() -> None:
        if not last:
            return
        frame = last.pop()
        if os.path.realpath(frame.source) == os.path.realpath(PREDICTIONS):
            warn(f"no picture is drawn, as it would overwrite the source, {PREDICTIONS}. Rename that file.")
        else:
            write_picture(PREDICTIONS, annotated(frame))

    def write(result: Result) -> None:
        if isinstance(result, Success):
            last.append(result.frame)
            if at_once:
                flush()

    yield write
    flush()


@contextmanager
def window(title: str, draw: Draw = annotated) -> Iterator[Write]:
    """A still image waits for a key. Escape or `q` stops the run."""
    screen = open_window(title)

    def write(result: Result) -> None:
        if (
            screen
            and isinstance(result, Success)
            and not screen.show(draw(result.frame), wait=not result.video)
        ):
            raise Stop

    try:
        yield write
    finally:
        if screen:
            screen.close()


@contextmanager
def labels_in_folder(folder: OutputFolder) -> Iterator[Write]:
    def write(result: Result) -> None:
        if isinstance(result, Success):
            frame = result.frame
            path = folder.path_for(frame.source, ".txt", f"_{frame.index:08}" if result.video else "")
            write_file(path, darknet_formats.label_file(frame.detections))

    yield write


@contextmanager
def pictures(path_of: Callable[[Success], Path | None], draw: Draw = annotated) -> Iterator[Write]:
    """Annotated pictures, drawn and encoded on other threads."""
    workers = min(_core.default_threads(), _MAX_ENCODERS)
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(workers) as pool:

        def write(result: Result) -> None:
            if isinstance(result, Success) and (path := path_of(result)):
                pending.append(pool.submit(lambda: write_picture(path, draw(result.frame))))
            if len(pending) > workers:
                pending.popleft().result()

        yield write
        for job in pending:
            job.result()


@contextmanager
def videos(
    path_of: Callable[[Success], Path], draw: Draw = annotated, frame_step: int = 1
) -> Iterator[Write]:
    """An annotated copy of each video, which plays at the speed of its source."""
    copies: dict[VideoInfo, tuple[WriteFrame, contextlib.ExitStack]] = {}
    with contextlib.ExitStack() as stack:

        def write(result: Result) -> None:
            if not (isinstance(result, Success) and (video := result.video)):
                return
            if video not in copies:
                for finished in [other for other in copies if not other.is_interleaved]:
                    copies.pop(finished)[1].close()
                file = stack.enter_context(contextlib.ExitStack())
                copies[video] = file.enter_context(writing_video(path_of(result), video, frame_step)), file
            copies[video][0](functools.partial(draw, result.frame), result.frame.time, result.duration)

        yield write


def annotated_copies(folder: OutputFolder) -> list[contextlib.AbstractContextManager[Write]]:
    """Each source keeps its format where we can write it."""

    def path_of(result: Success) -> Path:
        suffix = Path(result.frame.source).suffix
        writable, usual = (CONTAINERS, ".mp4") if result.video else ((".jpg", ".jpeg", ".png"), ".jpg")
        return folder.path_for(result.frame.source, suffix if suffix.lower() in writable else usual)

    return [pictures(lambda result: None if result.video else path_of(result)), videos(path_of)]
