"""The commands that duskdet prints for its user to run next."""

import os
import shlex

from duskdet._cli.parser import is_flag
from duskdet._io.terminal import one_line


def suggested_command(*words: str | os.PathLike[str]) -> str | None:
    """`duskdet` and `words`, for a shell. None if it has to be printed with escapes, and cannot be pasted."""
    command = shlex.join(
        ["duskdet", *(word if isinstance(word, str) else _as_argument(word) for word in words)]
    )
    return command if one_line(command) == command else None


def _as_argument(path: os.PathLike[str]) -> str:
    """A path that starts with a dash would be taken for a flag."""
    text = os.fspath(path)
    return f"./{text}" if text.startswith("-") or is_flag(text) else text
