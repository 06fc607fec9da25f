"""Images that are named on standard input, and answered as they arrive."""

import contextlib
import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from typing import cast

from duskdet._cli import darknet_formats
from duskdet._inference.runner import BatchRunner, Results
from duskdet._inference.sources import ImageSource
from duskdet._io.filekind import unicode_encoding
from duskdet._io.paths import plain_spelling
from duskdet._io.text import decode_text

_STDIN_CHUNK_BYTES = 1 << 20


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
