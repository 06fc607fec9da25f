"""The files that show how a run is going: its history as CSV, and its chart."""

import time
from collections.abc import Sequence
from pathlib import Path

from duskdet._errors import FileError, OverwriteError
from duskdet._io.files import write_file
from duskdet._io.guard import FixedOutput, OutputGuard
from duskdet._training.history import COLUMNS, History
from duskdet._warnings import warn

# A chart takes a fifth of a second, in which a fast GPU would do twenty iterations.
_SECONDS_BETWEEN_UPDATES = 20


class ProgressFiles:
    def __init__(
        self, history: History, csv: Path, charts: Sequence[Path], title: str, length: int, guard: OutputGuard
    ) -> None:
        self._history, self._csv, self._charts = history, csv, list(charts)
        self._title, self._length, self._guard = title, length, guard
        self._rows_written = 0
        self._updated = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._updated > _SECONDS_BETWEEN_UPDATES

    def update(self) -> None:
        if len(self._history) > self._rows_written:
            self._extend_csv()
            if self._charts:
                self._draw_charts()
        self._updated = time.monotonic()

    def _extend_csv(self) -> None:
        lines = "".join(self._history.csv_lines(self._rows_written))
        if self._rows_written == 0:
            # A killed run may have left rows from beyond its last checkpoint.
            write_file(self._csv, f"{','.join(COLUMNS)}\n{lines}")
        else:
            try:
                with self._csv.open("a", encoding="ascii") as file:
                    file.write(lines)
            except OSError as error:
                raise FileError(f"{self._csv} cannot be written: {error.strerror or error}.") from None
        self._rows_written = len(self._history)

    def _draw_charts(self) -> None:
        from duskdet._training.chart import draw_chart

        picture = draw_chart(self._history, self._length, self._title)
        for path in list(self._charts):
            try:
                self._guard.write(path, picture, FixedOutput("the chart"))
            except (FileError, OverwriteError) as error:
                self._charts.remove(path)
                warn(f"{error} Training goes on without this chart.")
