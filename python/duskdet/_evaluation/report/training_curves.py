"""The curves of the run that made a model, from its `_history.csv`."""

import csv
import math
import os
from pathlib import Path

from duskdet._errors import DataError, FileError
from duskdet._evaluation.report.content import Series, TrainingCurves
from duskdet._io.datafile import DataFile
from duskdet._io.text import read_text
from duskdet._warnings import warn

_COLUMNS = ("average_loss", "rate", "map50")
_MAX_POINTS = 500


def find_history(data: DataFile, cfg: Path, weights: Path) -> Path | None:
    """That of NAME_best.weights and its like lies beside them; that of a model folder, in its `backup`."""
    base, separator, _ = weights.stem.rpartition("_")
    candidates = [weights.with_name(f"{base}_history.csv")] if separator else []
    if weights.stem == cfg.stem and weights.parent.samefile(data.path.parent):
        candidates.append(data.output_folder("backup", "backup") / f"{cfg.stem}_history.csv")
    return next(filter(os.path.isfile, candidates), None)


def read_training_curves(path: Path) -> TrainingCurves | None:
    """A file that cannot be read costs only the curves, with a warning."""
    try:
        columns = _read_columns(path)
    except (DataError, FileError) as error:
        warn(f"{error} The report has no training curves.")
        return None
    return TrainingCurves(str(path), *map(_thinned, columns))


def _read_columns(path: Path) -> list[Series]:
    text = read_text(path, "a training history")
    # A run that is still going, or was killed, may have left half a line.
    rows = csv.DictReader(text[: text.rfind("\n")].split("\n"))
    columns = [Series([], []) for _ in _COLUMNS]
    try:
        for row in rows:
            for name, series in zip(_COLUMNS, columns, strict=True):
                if math.isfinite(value := float(row[name] or "nan")):
                    series.iteration.append(int(row["iteration"]))
                    series.value.append(value)
    except (csv.Error, KeyError, TypeError, ValueError):
        raise DataError(
            f"{path}:{rows.line_num}: this is not a row of a training history, which has numbers under "
            f"the headings iteration, {', '.join(_COLUMNS)}."
        ) from None
    return columns


def _thinned(series: Series) -> Series:
    """Evenly spaced points, with the first and the last."""
    count = len(series.value)
    if count <= _MAX_POINTS:
        return series
    kept = [k * (count - 1) // (_MAX_POINTS - 1) for k in range(_MAX_POINTS)]
    return Series([series.iteration[k] for k in kept], [series.value[k] for k in kept])
