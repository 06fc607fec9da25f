"""Where results go. Each output is a context manager that yields a function, which takes one result."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from duskdet import _core
from duskdet._cli import darknet_formats
from duskdet._cli.output_folder import OutputFolder
from duskdet._cli.window import open_window
from duskdet._errors import OverwriteError
from duskdet._image.pixels import Pixels
from duskdet._inference.results import Frame, Result, Success
from duskdet._io.guard import FixedOutput, OutputGuard, has_reserved_name
from duskdet._io.terminal import one_line
from duskdet._video.frames import VideoInfo
from duskdet._video.writing import CONTAINERS, WriteFrame, writing_video
from duskdet._warnings import warn

Write: TypeAlias = Callable[[Result], None]
Draw: TypeAlias = Callable[[Frame], Pixels]

PREDICTIONS = Path("predictions.jpg")
_MAX_ENCODERS = 8


class Stop(Exception):
    """An output has seen the user ask to stop. The files written so far are kept."""


def annotated(frame: Frame) -> Pixels:
    picture: Pixels = frame.detections.draw(frame.image)
    return picture


def _encoded(picture: Pixels, path: Path) -> bytes:
    from duskdet._image.drawing import encode_image

    return encode_image(picture, ".png" if path.suffix.lower() == ".png" else ".jpg")


@contextmanager
def printed_lines(model: _core.Model, *, coordinates: bool) -> Iterator[Write]:
    heads = darknet_formats.head_lines(model)

    def write(result: Result) -> None:
        if isinstance(result, Success):
            frame = result.frame
            name = f"{frame.source}, frame {frame.index}" if result.video else frame.source
            timing = f"{name}: Predicted in {result.seconds * 1000:f} milli-seconds."
            boxes = darknet_formats.image_lines(frame.detections, coordinates=coordinates)
            print("\n".join(map(one_line, [*heads, timing, *boxes])), flush=True)

    yield write


@contextmanager
def predictions_picture(guard: OutputGuard, *, at_once: bool) -> Iterator[Write]:
    """predictions.jpg shows the last image. Unless someone may look `at_once`, only that one is drawn."""
    last: deque[Frame] = deque(maxlen=1)

    def flush() -> None:
        if not last:
            return
        content = _encoded(annotated(last.pop()), PREDICTIONS)
        try:
            guard.write(PREDICTIONS, content, FixedOutput("it"), is_own=has_reserved_name)
        except OverwriteError as refusal:
            warn(f"no picture is drawn, as {refusal}")

    def write(result: Result) -> None:
        if isinstance(result, Success):
            # Paths on standard input are known only as they come.
            with contextlib.suppress(OSError):
                if PREDICTIONS.samefile(result.frame.source):
                    guard.protect(PREDICTIONS, role="the source")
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
def pictures(
    path_of: Callable[[Success], Path | None], guard: OutputGuard, flag: str, draw: Draw = annotated
) -> Iterator[Write]:
    """Annotated pictures, drawn and encoded on other threads."""
    workers = min(_core.default_threads(), _MAX_ENCODERS)
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(workers) as pool:

        def write(result: Result) -> None:
            if isinstance(result, Success) and (path := path_of(result)):
                pending.append(
                    pool.submit(lambda: guard.write(path, _encoded(draw(result.frame), path), flag))
                )
            if len(pending) > workers:
                pending.popleft().result()

        yield write
        for job in pending:
            job.result()


@contextmanager
def videos(
    path_of: Callable[[Success], Path],
    guard: OutputGuard,
    flag: str,
    draw: Draw = annotated,
    frame_step: int = 1,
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
                file.enter_context(guard.writing(path := path_of(result), flag))
                copies[video] = file.enter_context(writing_video(path, video, frame_step)), file
            copies[video][0](functools.partial(draw, result.frame), result.frame.time, result.duration)

        yield write


def annotated_copies(
    folder: OutputFolder, video_names: Container[str]
) -> list[contextlib.AbstractContextManager[Write]]:
    """Each source keeps its format where we can write it."""

    def suffix_for(source: str) -> str:
        suffix = Path(source).suffix
        writable, usual = (
            (CONTAINERS, ".mp4") if source in video_names else ((".jpg", ".jpeg", ".png"), ".jpg")
        )
        return suffix if suffix.lower() in writable else usual

    def path_of(result: Success) -> Path:
        return folder.path_for(result.frame.source, suffix_for(result.frame.source))

    folder.plan(suffix_for)
    return [
        pictures(lambda result: None if result.video else path_of(result), folder.guard, folder.flag),
        videos(path_of, folder.guard, folder.flag),
    ]
