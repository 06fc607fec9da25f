"""Makes a folder all at once, so that a failure or a kill leaves no half of it."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from duskdet._errors import FileError
from duskdet._io.locks import owning

_PREFIX = ".duskdet-folder-draft-"


def require_vacant(folder: Path) -> None:
    try:
        is_taken = os.path.lexists(folder) and any(
            not one.name.startswith(_PREFIX) for one in folder.iterdir()
        )
    except OSError:
        is_taken = True
    if is_taken:
        raise FileError(f"{folder} already exists and is not an empty folder. Name a new one, or remove it.")


@contextlib.contextmanager
def drafting(folder: Path, last: str) -> Iterator[tuple[Path, Path]]:
    """Yield a draft that becomes `folder` if the block succeeds, and a scratch path on the same disk.

    A folder that exists may be a mount point or someone's working folder. It stays, and the draft's entries
    move into it, the one named `last` at the end.
    """
    require_vacant(folder)
    target = Path(os.path.realpath(folder))
    home = next(place for place in (target, *target.parents) if os.path.lexists(place))
    # The name is the same each time, so that the next attempt clears what a kill has left.
    work = home / (_PREFIX + hashlib.sha256(os.fsencode(target)).hexdigest()[:16])
    draft, scratch = work / "draft", work / "scratch"
    refusal = f"another program is making {folder} now. Wait for it, or name another folder."
    try:
        work.mkdir(exist_ok=True)
        with owning(work / "lock", refusal):
            try:
                for stale in (draft, scratch):
                    shutil.rmtree(stale, ignore_errors=True)
                draft.mkdir()
                yield draft, scratch
                require_vacant(folder)
                if home == target:
                    for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == last):
                        entry.rename(target / entry.name)
                else:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    draft.rename(target)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    except OSError as error:
        raise FileError(f"{folder} cannot be written: {error.strerror or error}.") from None
    finally:
        # Windows cannot remove a lock's file, or its folder, until the lock is released.
        with contextlib.suppress(OSError):
            work.rmdir()
