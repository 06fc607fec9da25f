"""The names of the files in `--save` and `--labels`, and the guards that keep users' own files from them."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from duskdet._cli.parser import UsageError
from duskdet._io.filekind import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from duskdet._io.files import as_path, walk, write_file
from duskdet._io.paths import label_candidates
from duskdet._warnings import warn

_OUTPUT_MARK = ".duskdet-output"


class OutputFolder:
    """Names files in a folder after their sources, whose layout it mirrors, and never the same name twice."""

    def __init__(self, folder: str, sources: Iterable[str], typed: Iterable[str]) -> None:
        """`typed` are the sources as the command line has them, which include lists."""
        self._folder = as_path(folder, "the output folder")
        self._files = [as_path(source).absolute() for source in sources if os.path.isfile(source)]  # noqa: PTH113
        self._root = Path(
            os.path.commonpath([os.path.normpath(file.parent) for file in self._files] or ["/"])
        )
        self._taken: set[str] = set()
        self._sources = {*map(os.path.realpath, self._files), *map(os.path.realpath, typed)}

    def path_for(self, source: str, suffix: str, tail: str = "") -> Path:
        base = self._mirror(source)
        stem = base.stem + tail
        names = (f"{stem}{f'-{copy}' if copy > 1 else ''}{suffix}" for copy in itertools.count(1))
        # Some file systems ignore case.
        path = next(path for path in map(base.with_name, names) if str(path).lower() not in self._taken)
        if os.path.realpath(path) in self._sources:
            raise UsageError(
                f"saving into {self._folder} would overwrite the original {path}. Name another folder."
            )
        if path.name != stem + suffix:
            warn(f"the output for {source} is called {path}, since {stem}{suffix} is that of another source.")
        self._taken.add(str(path).lower())
        return path

    def refuse_to_overwrite_labels(self) -> None:
        """Where training would look for an image's labels, a file is most likely someone's ground truth."""
        if not self._folder.exists():
            return
        for image in self._files:
            path = self._mirror(str(image)).with_suffix(".txt")
            if path.exists() and os.path.realpath(path) in map(os.path.realpath, label_candidates(image)):
                raise UsageError(
                    f"--labels would overwrite {path}, the labels of {image}. "
                    "Name another folder, or remove the label files that you no longer need."
                )

    def claim_if_among_sources(self) -> None:
        """A search passes over the output folder, so one inside it must hold nothing but earlier outputs."""
        is_inside = any(str(parent) in self._sources for parent in self._folder.resolve().parents)
        if not is_inside or (self._folder / _OUTPUT_MARK).exists():
            return
        for folder, name in walk(self._folder, must_read=False):
            if Path(name).suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
                raise UsageError(
                    f"{self._folder} lies in a folder that is searched, and holds originals such as "
                    f"{Path(folder, name)}. Saving there could overwrite them. Name another folder."
                )
        write_file(self._folder / _OUTPUT_MARK, "")

    def _mirror(self, source: str) -> Path:
        place = Path(os.path.normpath(Path(source).absolute()))
        inside = place.is_file() and place.is_relative_to(self._root)
        return self._folder / (place.relative_to(self._root) if inside else place.name or "stream")
