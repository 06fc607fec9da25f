"""The one reader of text files: cfg, .data, names, lists and labels, however they were saved."""

import contextlib
import re
from pathlib import Path

from duskdet._errors import DataError, Error, LimitError
from duskdet._io.filekind import HEAD_BYTES, FileKind, kind_of_content, unicode_encoding, wrong_kind
from duskdet._io.files import read_bytes
from duskdet._warnings import warn

MAX_TEXT_BYTES = 1 << 30
LEGACY_ENCODING = "windows-1252"

# A file beyond this size is read whole only once its start has shown that it is text.
_LARGE_TEXT = 32 << 20
_TEXT_KINDS = (FileKind.CFG, FileKind.DATA, FileKind.TEXT, FileKind.EMPTY)
# Joining files leaves byte-order marks in the middle, and copying from a web page leaves zero-width spaces.
_INVISIBLE = re.compile("[\ufeff\u200b]")
_OTHER_LINE_END = re.compile("\r*\n|[\r\x85\u2028\u2029]")
# UTF-16 leaves zeros if it is read as bytes, and U+0A00 for each line end if it is read in the wrong order.
_MISREAD_UTF16 = re.compile("[\0\u0a00]")
_NOT_ASCII_BEFORE_COMMENT = re.compile(r"(?!\s*;)[^#]*[^\0-\x7f]")
_NOT_IN_LEGACY_ENCODING = re.compile("[\x80-\x9f]")


def read_text(path: Path, what: str = "a text file", error: type[Error] = DataError) -> str:
    """The file's text, with every line end as "\\n".

    Raises `FileError` if it cannot be read, and `error` if it is no text; `what` says what was expected.
    """
    content = read_bytes(path, _LARGE_TEXT)
    kind = kind_of_content(content[:HEAD_BYTES])
    if kind not in _TEXT_KINDS:
        raise error(wrong_kind(path, kind, what))
    if len(content) == _LARGE_TEXT:
        # A pipe cannot be read again from its start.
        limit = MAX_TEXT_BYTES if path.is_file() else _LARGE_TEXT
        if not path.is_file() or path.stat().st_size > limit:
            raise LimitError(f"{path} is larger than the limit for {what}, {limit:,} bytes.")
        content = read_bytes(path)
    return decode_text(content, path, error)


def decode_text(content: bytes, name: object, error: type[Error] = DataError) -> str:
    """The text of `content`, which messages call `name`, with every line end as "\\n"."""
    # Importing the library takes 0.2 s, longer than loading and running a small model. ASCII needs none.
    is_plain = content.isascii() and b"\0" not in content
    # Old Windows tools end a file with Ctrl-Z, and some editors pad it with zeros.
    text = (content.decode() if is_plain else _decode(content, name, error)).rstrip("\0\x1a")
    if text.isascii() and "\r" not in text:
        return text
    return _OTHER_LINE_END.sub("\n", _INVISIBLE.sub("", text))


def read_lines(path: Path, what: str = "a text file") -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number from 1 and without the blanks around it."""
    lines = enumerate(read_text(path, what).split("\n"), start=1)
    return [(number, stripped) for number, line in lines if (stripped := line.strip())]


def _decode(content: bytes, name: object, error: type[Error]) -> str:
    from bs4.dammit import UnicodeDammit

    # Latin-1 takes the five bytes that Windows-1252 lacks, which comments in Japanese or Chinese have.
    encodings = [unicode_encoding(content), LEGACY_ENCODING, "latin-1"]
    decoded = UnicodeDammit(content, user_encodings=encodings)
    text = decoded.unicode_markup or ""
    is_legacy = decoded.original_encoding in encodings[1:]
    if _MISREAD_UTF16.search(text.rstrip("\0")) or (is_legacy and not encodings[0].startswith("utf-8")):
        raise error(f"{name} is damaged, or is UTF-16 without a byte-order mark. Save it as UTF-8.")
    if is_legacy:
        # Here that byte is part of a character.
        text = text.replace("\x85", "…")
        _report_legacy_text(text, name, error)
    return text


def _report_legacy_text(text: str, name: object, error: type[Error]) -> None:
    """Warn of the first line whose meaning depends on the encoding. Comments have none."""
    lines = enumerate(_OTHER_LINE_END.split(text), start=1)
    doubtful = [(number, line.strip()) for number, line in lines if _NOT_ASCII_BEFORE_COMMENT.match(line)]
    for number, line in doubtful:
        with contextlib.suppress(UnicodeError):
            in_utf8 = line.encode(LEGACY_ENCODING).decode()
            raise error(
                f"{name}:{number}: {in_utf8!r} is UTF-8, but other lines are not. Save them all as UTF-8."
            )
    for number, line in doubtful:
        if _NOT_IN_LEGACY_ENCODING.search(line):
            raise error(f"{name}:{number}: the text is neither UTF-8 nor Windows-1252. Save it as UTF-8.")
    if doubtful:
        warn(
            f"{name}:{doubtful[0][0]}: the text is not UTF-8, so it was read as Western European "
            f"(Windows-1252): {doubtful[0][1]!r}. If that is wrong, save the file as UTF-8."
        )
