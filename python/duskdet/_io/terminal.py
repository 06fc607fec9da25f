"""Writing users' text to a terminal so that it stays text."""

import re
import sys

# Control characters could move the cursor or recolour the screen; lone surrogates cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with its control characters, and any that the terminal's encoding lacks, written as escapes."""
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = sys.stdout.encoding or "utf-8"
    return text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding)


def report(level: str, message: str) -> None:
    """Print an error, a warning or a note to standard error."""
    # A progress bar may be on the current line.
    erase_line = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{erase_line}duskdet: {level}: {printable(message)}", file=sys.stderr, flush=True)
