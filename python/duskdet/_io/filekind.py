"""Telling what a file is from its first bytes, so that an error can say what was given instead."""

import codecs
import contextlib
import enum
import json
from pathlib import Path

from duskdet import _core
from duskdet._io.files import read_bytes

IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .mpo .pgm .png .pnm .ppm .tga .tif .tiff .webp".split()  # noqa: SIM905
)
VIDEO_SUFFIXES = frozenset(
    ".264 .265 .3gp .asf .avi .dv .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg "  # noqa: SIM905
    ".mts .mxf .nut .ogv .ts .vob .webm .wmv .y4m".split()
)

HEAD_BYTES = _core.SNIFFED_BYTES
_DESCRIPTIONS = {name: description for name, (description, _) in _core.FILE_KINDS.items()}
_REMEDIES = dict(_core.FILE_KINDS.values())


class FileKind(enum.Enum):
    """The kinds of `core/file_kind.h`. Each value completes the sentence "It looks like ..."."""

    CFG = _DESCRIPTIONS["cfg"]
    DATA = _DESCRIPTIONS["data"]
    WEIGHTS = _DESCRIPTIONS["weights"]
    IMAGE = _DESCRIPTIONS["image"]
    VIDEO = _DESCRIPTIONS["video"]
    TEXT = _DESCRIPTIONS["text"]
    HTML = _DESCRIPTIONS["html"]
    RICH_TEXT = _DESCRIPTIONS["rich_text"]
    LFS_POINTER = _DESCRIPTIONS["lfs_pointer"]
    ZIP = _DESCRIPTIONS["zip"]
    ARCHIVE = _DESCRIPTIONS["archive"]
    PICKLE = _DESCRIPTIONS["pickle"]
    HDF5 = _DESCRIPTIONS["hdf5"]
    PDF = _DESCRIPTIONS["pdf"]
    BINARY = _DESCRIPTIONS["binary"]
    EMPTY = _DESCRIPTIONS["empty"]


def unicode_encoding(head: bytes) -> str:
    """The form of Unicode of a text that starts with `head`, by its byte-order mark or its zero bytes."""
    return json.detect_encoding(head)


def kind_of_content(head: bytes) -> FileKind:
    """What a file that starts with `head` looks like."""
    kind = FileKind(_core.sniff_file(head))
    if kind is FileKind.BINARY:
        # The extension knows text as UTF-8, and `head` may end within a character.
        with contextlib.suppress(UnicodeError):
            text = codecs.getincrementaldecoder(unicode_encoding(head))().decode(head)
            return FileKind(_core.sniff_file(text.encode())) if text else kind
    return kind


def file_kind(path: Path) -> FileKind:
    return kind_of_content(read_bytes(path, HEAD_BYTES))


def wrong_kind(name: object, found: FileKind, expected: str) -> str:
    """The message for a file that looks like `found` where `expected`, such as "a cfg", was needed."""
    return f"{name} looks like {found.value}, not {expected}. {_REMEDIES[found.value]}".rstrip()
