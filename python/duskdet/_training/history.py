"""The figures of every iteration of a run."""

import array
import math
from collections.abc import Iterator

import numpy as np

from duskdet._geometry import Floats

COLUMNS = ("iteration", "loss", "average_loss", "rate", "map50", "seconds")
"""`map50` is NaN where it was not measured. `seconds` counts over all parts of a resumed run."""
_MAP = COLUMNS.index("map50")


class History:
    def __init__(self, table: Floats | None = None) -> None:
        # Flat, since a list of tuples would take ten times the memory over half a million iterations.
        self._values = array.array("d", b"" if table is None else table.astype(np.float64).tobytes())

    def __len__(self) -> int:
        return len(self._values) // len(COLUMNS)

    def add(self, iteration: int, loss: float, rate: float, seconds: float) -> None:
        average = 0.9 * self.last("average_loss") + 0.1 * loss if self else loss
        self._values.extend((iteration, loss, average, rate, math.nan, seconds))

    def set_last_map(self, value: float) -> None:
        self._values[_MAP - len(COLUMNS)] = value

    def last(self, column: str) -> float:
        """0 if there is no iteration yet."""
        return self._values[COLUMNS.index(column) - len(COLUMNS)] if self else 0

    def table(self) -> Floats:
        return np.array(self._values).reshape(-1, len(COLUMNS))

    def column(self, name: str) -> Floats:
        return np.array(self._values[COLUMNS.index(name) :: len(COLUMNS)])

    def best_map(self) -> float | None:
        scores = self.column("map50")
        return None if np.isnan(scores).all() else float(np.nanmax(scores))

    def csv_lines(self, first_row: int) -> Iterator[str]:
        for start in range(first_row * len(COLUMNS), len(self._values), len(COLUMNS)):
            iteration, loss, average, rate, score, seconds = self._values[start : start + len(COLUMNS)]
            measured = "" if math.isnan(score) else f"{score:.6f}"
            yield f"{iteration:.0f},{loss:.9g},{average:.9g},{rate:.9g},{measured},{seconds:.3f}\n"
