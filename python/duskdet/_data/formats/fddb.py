"""FDDB: ten folds of ellipses in FDDB-folds/, and the images under originalPics/."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from duskdet._data.source.annotations import Annotation, Labels, Shape, ellipse
from duskdet._data.source.inventory import Source
from duskdet._data.source.matching import Reference
from duskdet._data.source.words import TRAIN, VALID
from duskdet._errors import DataError
from duskdet._geometry import Floats
from duskdet._io.text import read_lines, read_text

TRAINING_FOLDS, VALIDATION_FOLDS = range(1, 9), range(9, 11)


def find_folds(paths: Iterable[Path]) -> dict[int, Path]:
    by_name = {path.name.lower(): path for path in paths}
    names = {fold: f"fddb-fold-{fold:02}-ellipselist.txt" for fold in (*TRAINING_FOLDS, *VALIDATION_FOLDS)}
    return {fold: by_name[name] for fold, name in names.items() if name in by_name}


def read(folds: Mapping[int, Path], source: Source) -> Labels:
    absent = [fold for fold in (*TRAINING_FOLDS, *VALIDATION_FOLDS) if fold not in folds]
    if absent or not source.images:
        raise DataError(
            f"{source.given} lacks FDDB's {f'ellipses of fold {absent[0]}' if absent else 'images'}. "
            "Unpack both originalPics.tar.gz and FDDB-folds.tgz into it."
        )
    annotations = [
        Annotation(
            path,
            Reference(path, f"{name}.jpg"),
            _faces(rows),
            subset=TRAIN if fold in TRAINING_FOLDS else VALID,
        )
        for fold, path in folds.items()
        for name, rows in read_ellipses(path).items()
    ]
    all_ellipses = "".join(read_text(path).rstrip() + "\n" for path in folds.values())
    return Labels(
        list(folds.values()),
        annotations,
        ["face"],
        "FDDB, which has one class",
        "FDDB's folds, 1 to 8 and 9 to 10",
        ground_truth=lambda _names, _valid: {"ellipses": ("ellipses.txt", all_ellipses)},
        keeps_written_paths=True,
    )


def read_ellipses(path: Path) -> dict[str, Floats]:
    """For each image's name, rows of major radius, minor radius, angle, cx, cy."""
    lines = iter(read_lines(path, "a list of FDDB's ellipses"))
    faces = {}
    for number, name in lines:
        try:
            rows = [next(lines)[1].split()[:5] for _ in range(int(next(lines)[1]))]
            faces[name] = np.array(rows, np.float64).reshape(len(rows), 5)
            if not ((abs(faces[name]) < 1 << 15).all() and (faces[name][:, :2] >= 0).all()):
                raise ValueError
        except (StopIteration, ValueError):
            raise DataError(
                f"{path}:{number}: {name} must be followed by a count, and by so many lines of "
                "`major_radius minor_radius angle x y`. Unpack FDDB-folds.tgz again."
            ) from None
    return faces


def _faces(ellipses: Floats) -> list[Shape]:
    return [ellipse("face", (x, y), (a, b), angle) for a, b, angle, x, y in ellipses.tolist()]


def bounds(ellipses: Floats) -> Floats:
    """Rows of left, top, right, bottom: the tightest box around each ellipse."""
    return np.array([face.edges for face in _faces(ellipses)]).reshape(-1, 4)
