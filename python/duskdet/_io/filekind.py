"""Telling what a file is from its first bytes, so that an error can say what was given instead."""

import codecs
import enum
import re
import struct
from pathlib import Path

from duskdet._io.files import read_bytes

IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .mpo .pgm .png .pnm .ppm .tga .tif .tiff .webp".split()  # noqa: SIM905
)
VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .h264 .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv".split()  # noqa: SIM905
)


class FileKind(enum.Enum):
    """Each value completes the sentence "It looks like ..."."""

    CFG = "a cfg"
    DATA = "a .data file"
    WEIGHTS = "a weights file"
    IMAGE = "an image"
    VIDEO = "a video"
    TEXT = "a text file"
    HTML = "a web page (HTML)"
    RICH_TEXT = "a word processor's document (RTF)"
    LFS_POINTER = "a Git LFS pointer"
    BINARY = "a binary file"
    EMPTY = "an empty file"


REMEDIES = {
    FileKind.HTML: "Download the file itself, not the page that shows it (on GitHub, use the Raw button).",
    FileKind.RICH_TEXT: "Save it as plain text.",
    FileKind.LFS_POINTER: "Run `git lfs pull` to fetch the real file.",
}

_IMAGE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF....WEBP|BM....\0\0\0\0|P[56]\s+[#\d]"
    rb"|....ftyp(avif|hei[cx]|mif1)|\0\0\0\x0cjP",
    re.DOTALL,
)
_VIDEO = re.compile(rb"....(ftyp|moov)|RIFF....AVI |\x1a\x45\xdf\xa3|FLV\x01|OggS", re.DOTALL)
_TEXT_KINDS = {
    FileKind.HTML: re.compile(
        r"\A\s*(<\?xml[^>]*>\s*|<!--.*?-->\s*){0,3}<(!doctype html|html|head)\b", re.I | re.S
    ),
    FileKind.RICH_TEXT: re.compile(r"\A\{\\rtf"),
    FileKind.LFS_POINTER: re.compile(r"\Aversion https://git-lfs"),
    FileKind.CFG: re.compile(r"(^|[\r\n])[ \t]*\[[ \t]*(net|network|convolutional)[ \t]*\]"),
    FileKind.DATA: re.compile(r"(^|[\r\n])[ \t]*(classes|names|train|valid)[ \t]*=", re.I),
}
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
HEAD_BYTES = 16384


def unicode_encoding(head: bytes) -> str:
    """The Unicode encoding that a text starting with `head` is in, if it is in one."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero byte beside each ASCII character.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if odd > len(head) // 8 + 4 * even:
        return "utf-16-le"
    if even > len(head) // 8 + 4 * odd:
        return "utf-16-be"
    return "utf-8"


def _has_weights_header(head: bytes) -> bool:
    if len(head) < 16:
        return False
    major, minor, revision = struct.unpack_from("<3I", head)
    return major <= 1 and minor <= 9 and revision <= 9 and (major, minor) != (0, 0)


def kind_of_content(head: bytes) -> FileKind:
    """What a file that starts with `head` looks like."""
    if not head:
        return FileKind.EMPTY
    if _IMAGE.match(head):
        return FileKind.IMAGE
    if _VIDEO.match(head):
        return FileKind.VIDEO
    if _has_weights_header(head):
        return FileKind.WEIGHTS
    text = head.decode(unicode_encoding(head), "replace").lstrip("\ufeff").replace("\xa0", " ")
    if "\0" in text.rstrip("\0") or text.startswith("\0"):
        return FileKind.BINARY
    return next((kind for kind, pattern in _TEXT_KINDS.items() if pattern.search(text)), FileKind.TEXT)


def file_kind(path: Path) -> FileKind:
    return kind_of_content(read_bytes(path, HEAD_BYTES))


def wrong_kind(name: object, found: FileKind, expected: str) -> str:
    """The message for a file that looks like `found` where `expected`, such as "a cfg", was needed."""
    return f"{name} looks like {found.value}, not {expected}. {REMEDIES.get(found, '')}".rstrip()
