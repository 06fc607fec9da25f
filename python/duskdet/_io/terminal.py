"""Writing users' text to a terminal so that it stays text."""

import re
import sys

# Control characters could move the cursor or reorder a line; lone surrogates cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """`text` with its control characters written as escapes. Tabs and line feeds stay."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable(text: str) -> str:
    """`text` with its control characters, and any that the terminal's encoding lacks, written as escapes."""
    text = escape_controls(text)
    encoding = sys.stdout.encoding or "utf-8"
    return text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding)


def one_line(text: str) -> str:
    """As `printable`, for a text that must not start a line of its own, such as a file's name."""
    return printable(text).replace("\n", "\\n")


def as_one_message(message: str) -> str:
    """Later lines are indented, so that a line break in a file's name cannot pass for another message."""
    return re.sub(r"\n(?=[^ \n])", "\n  ", printable(message))


def report(level: str, message: str) -> None:
    """Print an error, a warning or a note to standard error."""
    # A progress bar may be on the current line.
    erase_line = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{erase_line}duskdet: {level}: {as_one_message(message)}", file=sys.stderr, flush=True)
