"""The names of the files in `--save` and `--labels`."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from duskdet._errors import OverwriteError
from duskdet._io.filekind import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from duskdet._io.files import as_path, walk, write_file
from duskdet._io.guard import OutputGuard
from duskdet._warnings import warn

_OUTPUT_MARK = ".duskdet-output"


def _common_folder(folders: set[str]) -> str:
    """Empty if there is none, as for folders on several of Windows' drives."""
    try:
        return os.path.commonpath(folders)
    except ValueError:
        return ""


def _relative_name(file: str, root: str) -> str:
    """Joined to a folder, it stays inside. Without a `root`, the drive becomes a folder."""
    below = file[len(root) :] if root else file.replace(":", "", 1)
    return below.lstrip(os.sep)


def _stream_name(address: str) -> str:
    """The last part of its path, without the query and the characters that Windows forbids."""
    return re.sub(r'[<>:"\\|*]', "_", Path(address.partition("?")[0]).name) or "stream"


def _numbered_names(stem: str, suffix: str) -> Iterator[str]:
    return (f"{stem}{f'-{copy}' if copy > 1 else ''}{suffix}" for copy in itertools.count(1))


class OutputFolder:
    """Names files in a folder after their sources, whose layout it mirrors, and never the same name twice."""

    def __init__(
        self, folder: str, flag: str, sources: Iterable[str], guard: OutputGuard, *, reserved: str = ""
    ) -> None:
        """`flag` names the folder. No output is called `reserved`."""
        self.path, self.flag, self.guard = as_path(folder, flag), flag, guard
        self._files = {
            source: os.path.abspath(as_path(source)) for source in sources if os.path.isfile(source)
        }
        self._root = _common_folder({os.path.dirname(file) for file in self._files.values()})
        self._reserved = reserved
        self._paths: dict[str, Path] = {}
        self._taken: set[str] = set()
        self._owners_of_series: dict[str, list[str]] = {}
        """For each stem, the videos whose frames are STEM_INDEX, STEM_INDEX-2 and so on."""

    def plan(self, suffix_for: Callable[[str], str | None]) -> None:
        """Name and check the output of each source that has one, so that a refusal comes before any work."""
        paths = [self.path_for(source, suffix) for source in self._files if (suffix := suffix_for(source))]
        for path in paths if self.path.exists() else ():
            self.guard.check(path, self.flag)

    def path_for(self, source: str, suffix: str) -> Path:
        if source not in self._paths:
            self._paths[source] = self._unused_path(source, suffix)
        return self._paths[source]

    def path_for_frame(self, source: str, index: int, suffix: str) -> Path:
        """A stream may never end, so a video holds a whole series of names, and no single one is kept."""
        base = self._base(source)
        stem = f"{base.stem}_{index:08}"
        owners = self._owners_of_series.setdefault(str(base.parent / base.stem).lower(), [])
        for copy, name in enumerate(_numbered_names(stem, suffix)):
            path = base.with_name(name)
            if copy == len(owners):
                owners.append(source)
                if copy:
                    warn(f"frames of {source} get names such as {path}, since another source has theirs.")
            if owners[copy] == source and str(path).lower() not in self._taken:
                break
        return path

    def _base(self, source: str) -> Path:
        file = self._files.get(source)
        return self.path / (_relative_name(file, self._root) if file else _stream_name(source))

    def _unused_path(self, source: str, suffix: str) -> Path:
        base = self._base(source)
        stem = base.stem
        names = _numbered_names(stem, suffix)
        # Some file systems ignore case.
        paths = (base.with_name(name) for name in names if name.lower() != self._reserved)
        path = next(path for path in paths if str(path).lower() not in self._taken)
        if path.name != stem + suffix:
            warn(f"the output for {source} is called {path}, since {stem}{suffix} is the name of another.")
        self._taken.add(str(path).lower())
        return path

    def claim_if_inside(self, searched: Iterable[str]) -> None:
        """A search passes over the output folder, so one inside it must hold nothing but earlier outputs."""
        folders = [folder for folder in searched if os.path.isdir(folder)]
        parents = [parent for parent in self.path.resolve().parents if parent.exists()]
        is_inside = any(parent.samefile(folder) for parent in parents for folder in folders)
        if not is_inside or (self.path / _OUTPUT_MARK).exists():
            return
        for folder, name in walk(self.path, must_read=False):
            if Path(name).suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
                raise OverwriteError(
                    f"{self.path} lies in a folder that is searched, and holds originals such as "
                    f"{Path(folder, name)}. Saving there could overwrite them. Name another folder."
                )
        write_file(self.path / _OUTPUT_MARK, "")
