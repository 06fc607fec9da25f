"""Opening and writing the files that a user names, with errors that say what to change."""

import contextlib
import difflib
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from duskdet import _core
from duskdet._errors import ArgumentError, FileError
from duskdet._io.misplaced_addresses import refuse_secrets

AnyPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# Comparing a name with every entry of a larger folder would take longer than the hint is worth.
_MAX_NAMES_TO_COMPARE = 2000


def as_path(value: AnyPath, what: str = "a file") -> Path:
    """`value` as a Path, with `~` expanded. `what` names the argument in the error."""
    try:
        text = os.fsdecode(value)
    except TypeError:
        raise ArgumentError(f"{what} must be a path, not {type(value).__name__}.") from None
    refuse_secrets(text, what)
    if not text or "\0" in text:
        raise ArgumentError(f"{what} must be a path, not {text[:40]!r}.")
    if "\\" in text and not os.path.exists(text) and os.path.exists(text.replace("\\", "/")):
        text = text.replace("\\", "/")
    return Path(text if text[0] != "~" or os.path.exists(text) else os.path.expanduser(text))


def near_match(path: Path) -> Path | None:
    """An existing path that the absent `path` was probably meant to be."""
    if path.parent == path:
        return None
    folder = path.parent if os.path.isdir(path.parent) else near_match(path.parent)
    if folder is None:
        return None
    try:
        names = {name.casefold(): name for name in sorted(os.listdir(folder))}
    except OSError:
        return None
    wanted = path.name.casefold()
    # Editors and browsers add an extension, and file managers hide it.
    candidates = [
        wanted,
        *(name for name in names if name.rpartition(".")[0] == wanted),
        path.stem.casefold(),
    ]
    if len(names) <= _MAX_NAMES_TO_COMPARE:
        candidates += difflib.get_close_matches(wanted, names, n=1, cutoff=0.85)
    return next((folder / names[candidate] for candidate in candidates if candidate in names), None)


def unreadable(path: Path, error: OSError) -> FileError:
    """The error to raise when opening `path` failed with `error`."""
    # Windows answers "Permission denied" for a folder.
    if isinstance(error, IsADirectoryError | PermissionError) and os.path.isdir(path):
        return FileError(f"{path} is a folder. Name a file in it.")
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        return FileError(f"{path} cannot be read: {error.strerror or error}.")
    if path.parts[:1] in (("http:",), ("https:",)):
        return FileError(
            f"{path.name} is given as a web address, and duskdet does not download. Save it first."
        )
    if (match := near_match(path)) and match != path:
        return FileError(f"{path} does not exist. Did you mean {match}?")
    where = "" if path.is_absolute() else f" (the working folder is {Path.cwd()})"
    return FileError(f"{path} does not exist{where}.")


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    """The file's content, or its first `limit` bytes."""
    # Each system call hands over the GIL, and open() makes twice as many: it shows when many threads decode.
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            stated_size = os.fstat(descriptor).st_size
            max_bytes = sys.maxsize if limit is None else limit
            content = os.read(descriptor, min(stated_size + 1, max_bytes))
            if len(content) == stated_size or len(content) == max_bytes:
                return content
            # A pipe states no size, and a read may return less than was asked.
            with open(descriptor, "rb", closefd=False) as rest:
                return content + rest.read(None if limit is None else limit - len(content))
        finally:
            os.close(descriptor)
    except OSError as error:
        raise unreadable(path, error) from None


def existing_file(value: AnyPath, what: str = "a file") -> Path:
    """`value` as the path of a file that can be read."""
    path = as_path(value, what)
    read_bytes(path, limit=1)
    return path


def walk(
    top: Path, *, excluding: Path | None = None, must_read: bool = True, hidden: bool = False
) -> Iterator[tuple[str, str]]:
    """The folder and name of each file beneath `top`, in a stable order.

    Links are followed, but into each folder only once. Names that start with a dot are left out
    unless `hidden`. The `._photo.jpg` files that macOS leaves in archives and on other disks always are.
    """

    def refuse(error: OSError) -> None:
        if must_read:
            raise FileError(f"{error.filename} cannot be read: {error.strerror}.")

    skipped = "._" if hidden else "."
    seen = {os.path.realpath(top), os.path.realpath(excluding or top)}
    for folder, subfolders, names in os.walk(top, onerror=refuse, followlinks=True):
        yield from ((folder, name) for name in sorted(names) if not name.startswith(skipped))
        shown = sorted((name for name in subfolders if not name.startswith(skipped)), reverse=True)
        real = {os.path.realpath(os.path.join(folder, name)): name for name in shown}
        subfolders[:] = sorted(name for place, name in real.items() if place not in seen)
        seen.update(real)


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """An atomic write: yield a draft to write to, which takes the place of `path` only if the block succeeds.

    The folder is created if need be. The rest, and `durable`, is described in `core/os/atomic_file.h`.
    """
    try:
        if not os.path.isdir(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
        file = _core.AtomicFile(os.fsencode(path))
        try:
            yield Path(os.fsdecode(file.draft))
            file.commit(durable)
        finally:
            file.discard()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f"{path} cannot be written: {error.strerror or error}.") from None


def write_file(path: Path, content: str | bytes) -> None:
    """Write a whole file, text as UTF-8. A failure leaves the previous file as it was."""
    with replacing(path) as draft:
        draft.write_bytes(content.encode("utf-8", "surrogateescape") if isinstance(content, str) else content)


def copy_file(source: Path, target: Path) -> None:
    """Never a hard link: a program that saves either file in place would change both."""
    import shutil

    existing_file(source)
    with replacing(target) as draft:
        shutil.copyfile(source, draft)


def remove_stale_drafts(folder: Path) -> None:
    """Clear away what `replacing` and the extension were writing in `folder` when they were killed."""
    _core.remove_stale_drafts(os.fsencode(folder))


def prepare_folder(folder: Path) -> Path:
    """Create `folder` if need be, and make sure now, before any long job, that it can be written to."""
    import tempfile

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        cause = "it is a file" if os.path.isfile(folder) else error.strerror or error
        raise FileError(f"the folder {folder} cannot be written to: {cause}. Name another.") from None
    remove_stale_drafts(folder)
    return folder


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's content."""
    import hashlib

    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError as error:
        raise unreadable(path, error) from None
    return digest.hexdigest()


def file_stamp(path: Path) -> tuple[str, int, int]:
    """The absolute path, size and modification time: what tells that a file is still the same."""
    try:
        status = path.stat()
    except OSError:
        return os.path.abspath(path), -1, -1
    return os.path.abspath(path), status.st_size, status.st_mtime_ns


def make_numbered_folder(parent: Path, stem: str) -> Path:
    """The first of STEM_1, STEM_2 and so on that does not yet exist."""
    folders = (parent / f"{stem}_{number}" for number in itertools.count(1))
    folder = next(path for path in folders if not os.path.lexists(path))
    folder.mkdir()
    return folder
