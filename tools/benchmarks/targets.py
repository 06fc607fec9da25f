"""A benchmark's targets. One that was not measured is not met."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal


@dataclass(frozen=True)
class Target:
    HEADINGS: ClassVar = ("Target", "Limit", "Figure", "Verdict")

    name: str
    values: Sequence[float]
    """One for each model. NaN for what was not measured."""
    summary: Callable[[Sequence[float]], float]
    low: float = -math.inf
    high: float = math.inf

    @property
    def verdict(self) -> Literal["met", "MISSED", "NOT MEASURED"]:
        if not self.values or any(map(math.isnan, self.values)):
            return "NOT MEASURED"
        return "met" if self.low <= self.summary(self.values) <= self.high else "MISSED"

    @property
    def row(self) -> tuple[str, str, str, str]:
        limit = f"at least {self.low:g}" if math.isinf(self.high) else f"at most {self.high:g}"
        figure = "-" if self.verdict == "NOT MEASURED" else f"{self.summary(self.values):.2f}"
        return self.name, limit, figure, self.verdict


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print(f"\n{title}\n")
    for row in [header, ["-" * width for width in widths], *table[1:]]:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")


def exit_status(targets: Sequence[Target]) -> int:
    verdicts = {target.verdict for target in targets}
    return 1 if "MISSED" in verdicts else 3 if "NOT MEASURED" in verdicts else 0
