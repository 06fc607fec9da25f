"""Detections as label files: Darknet's `-save_labels`, and `--labels` for labelling tools."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from duskdet._cli import darknet_formats
from duskdet._cli.output_folder import OutputFolder
from duskdet._cli.outputs import Write
from duskdet._errors import Error
from duskdet._inference.results import Result, Success
from duskdet._io.datafile import read_names
from duskdet._io.files import as_path, write_file
from duskdet._io.guard import OutputGuard
from duskdet._io.paths import label_candidates
from duskdet._warnings import warn

CLASS_LIST = "classes.txt"


@contextmanager
def labels_beside_images(guard: OutputGuard) -> Iterator[Write]:
    def write(result: Result) -> None:
        if isinstance(result, Success):
            path = label_candidates(as_path(result.frame.source))[0]
            with guard.writing(path, "-save_labels", replaces_labels=True):
                write_file(path, darknet_formats.label_file(result.frame.detections))

    yield write


@contextmanager
def labels_in_folder(folder: OutputFolder, names: Sequence[str]) -> Iterator[Write]:
    """Labelling tools look for the list of classes beside the labels, so each subfolder gets one."""
    folders_with_list: set[Path] = set()

    def write(result: Result) -> None:
        if isinstance(result, Success):
            frame = result.frame
            if result.video:
                path = folder.path_for_frame(frame.source, frame.index, ".txt")
            else:
                path = folder.path_for(frame.source, ".txt")
            folder.guard.write(path, darknet_formats.label_file(frame.detections, clip=True), folder.flag)
            for parent in {folder.path, path.parent} - folders_with_list:
                folders_with_list.add(parent)
                _write_class_list(parent / CLASS_LIST, list(names), folder)

    yield write


def _write_class_list(path: Path, names: list[str], folder: OutputFolder) -> None:
    """One that is there already stays: other labels may count on it."""
    if not path.exists():
        folder.guard.write(path, "".join(f"{' '.join(name.splitlines())}\n" for name in names), folder.flag)
    elif not _lists(path, names):
        warn(
            f"{path} lists other classes than this model's, and is kept. The new labels beside it use the "
            "model's class numbers: remove the file and run again, or give --labels another folder."
        )


def _lists(path: Path, names: list[str]) -> bool:
    try:
        listed = read_names(path)
    except Error:
        return False
    are_numbers = names == list(map(str, range(len(names))))
    return len(listed) >= len(names) if are_numbers else listed[: len(names)] == names
