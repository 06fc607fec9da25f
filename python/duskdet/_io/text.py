"""The one reader of text files: cfg, .data, names, lists and labels, however they were saved."""

import re
from pathlib import Path

from duskdet._errors import DataError, Error, LimitError
from duskdet._io.filekind import HEAD_BYTES, FileKind, kind_of_content, unicode_encoding, wrong_kind
from duskdet._io.files import read_bytes
from duskdet._warnings import warn

MAX_TEXT_BYTES = 1 << 30
LEGACY_ENCODING = "cp1252"

# A file beyond this size is read whole only once its start has shown that it is text.
_LARGE_TEXT = 32 << 20
_TEXT_KINDS = (FileKind.CFG, FileKind.DATA, FileKind.TEXT, FileKind.EMPTY)
# Joining files leaves byte-order marks in the middle, and copying from a web page leaves zero-width spaces.
_INVISIBLE = re.compile("[\ufeff\u200b]")
_OTHER_LINE_END = re.compile("\r*\n|[\r\x85\u2028\u2029]")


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
    # Old Windows tools end a file with Ctrl-Z, and some editors pad it with zeros.
    text = _decode(content, name, error).rstrip("\0\x1a")
    if text.isascii() and "\r" not in text:
        return text
    return _OTHER_LINE_END.sub("\n", _INVISIBLE.sub("", text))


def read_lines(path: Path, what: str = "a text file") -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number from 1 and without the blanks around it."""
    lines = enumerate(read_text(path, what).split("\n"), start=1)
    return [(number, stripped) for number, line in lines if (stripped := line.strip())]


def _decode(content: bytes, name: object, error: type[Error]) -> str:
    encoding = unicode_encoding(content[:HEAD_BYTES])
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as fault:
        if encoding != "utf-8":
            raise error(
                f"{name} starts as {encoding.upper()} text but is damaged at byte {fault.start}. Save it as "
                "UTF-8."
            ) from None
    return _decode_legacy(content, name)


def _decode_legacy(content: bytes, name: object) -> str:
    """Decode line by line, as a file that two editors have touched can hold two encodings."""
    lines, first_guess = [], None
    for number, raw in enumerate(content.splitlines(keepends=True), start=1):
        try:
            lines.append(raw.decode())
        except UnicodeDecodeError:
            lines.append(raw.decode(LEGACY_ENCODING, "surrogateescape"))
            if first_guess is None and not raw.partition(b"#")[0].isascii() and raw.lstrip()[:1] != b";":
                first_guess = number
    if first_guess is not None:
        warn(
            f"{name}:{first_guess}: the text is not UTF-8, so it was read as Western European "
            f"(Windows-1252): {lines[first_guess - 1].strip()!r}. If that is wrong, save the file as UTF-8."
        )
    return "".join(lines)
