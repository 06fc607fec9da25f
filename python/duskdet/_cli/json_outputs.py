"""Detections as JSON: our own form, and Darknet's."""

import contextlib
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from duskdet._cli import darknet_formats
from duskdet._cli.outputs import Write
from duskdet._inference.results import Failure, Result
from duskdet._io.filekind import HEAD_BYTES
from duskdet._io.files import as_path, copy_file, read_bytes, replacing
from duskdet._io.guard import OutputGuard
from duskdet._warnings import warn

# Our results or Darknet's, even if they are cut off, or nothing at all.
_EARLIER_JSON = re.compile(rb'\s*(\Z|\[\s*(\Z|\]|\{\s*"(source|frame_id)"))')
_BUFFER_BYTES = 1 << 18


class JsonTarget(NamedTuple):
    name: str
    """A file, or "-" for standard output."""
    flag: str
    guard: OutputGuard
    at_once: bool = False
    """Whether a reader may be waiting for each element."""
    expected: int = 0
    """How many results a whole run gives, if that is known."""


class _UnfinishedRun(Exception):
    """Leaves an atomic write without committing it."""


def _is_earlier_json(path: Path) -> bool:
    return _EARLIER_JSON.match(read_bytes(path, HEAD_BYTES)) is not None


@contextlib.contextmanager
def _json_file(target: JsonTarget, is_whole: Callable[[], bool]) -> Iterator[TextIO]:
    """A part of the results does not take the place of an earlier file, and is saved beside it."""
    guard, flag = target.guard, target.flag
    path = as_path(target.name, flag)
    with (
        contextlib.suppress(_UnfinishedRun),
        guard.writing(path, flag, is_own=_is_earlier_json),
        replacing(path) as draft,
    ):
        with draft.open("w", _BUFFER_BYTES, "ascii") as file:
            yield file
        if not is_whole() and path.is_file() and path.stat().st_size:
            partial = path.with_name(f"{path.stem}.partial{path.suffix}")
            with guard.writing(partial, flag, is_own=_is_earlier_json):
                copy_file(draft, partial)
            warn(
                f"the run did not finish, so the earlier {path} is kept. The results so far are in {partial}."
            )
            raise _UnfinishedRun


def _json_array(
    target: JsonTarget, element: Callable[[Result], str], separator: str
) -> contextlib.AbstractContextManager[Write]:
    """Elements are written as they come, so that memory stays level.

    A reader may wait for each one that is written at once, so its line is ended and the comma comes later.
    """
    path = (
        None if target.name == "-" else target.guard.check(target.name, target.flag, is_own=_is_earlier_json)
    )
    at_once = target.at_once and (path is None or (path.exists() and not path.is_file()))
    count = 0

    @contextlib.contextmanager
    def output() -> Iterator[Write]:
        opened = _json_file(target, lambda: count >= target.expected)
        with opened if path else contextlib.nullcontext(sys.stdout) as file:

            def write(result: Result) -> None:
                nonlocal count
                file.write((separator if count else "[\n") + element(result))
                count += 1
                if at_once:
                    print(file=file, flush=True)

            yield write
            file.write("\n]\n" if count else "[\n]\n")

    return output()


def own_json(target: JsonTarget) -> contextlib.AbstractContextManager[Write]:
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

    return _json_array(target, element, ",\n")


def darknet_json(target: JsonTarget) -> contextlib.AbstractContextManager[Write]:
    frame_ids = itertools.count(1)

    def element(result: Result) -> str:
        if isinstance(result, Failure):
            return darknet_formats.json_frame(next(frame_ids), result.source, result.error)
        filename = None if result.video else result.frame.source
        return darknet_formats.json_frame(next(frame_ids), filename, result.frame.detections)

    return _json_array(target, element, ", \n")
