"""Line charts as inline SVG. Importing matplotlib would take longer than the whole report does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from duskdet._evaluation.report.markup import name_of, tag

COLOURS = 8
"""The style sheet has the colours c0 to c7."""
_WIDTH, _HEIGHT = 480, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 458, 20, 256


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[float]
    """The first and the last are its ends."""
    logarithmic: bool = False

    def share(self, value: float) -> float:
        scale = math.log if self.logarithmic else float
        return (scale(value) - scale(self.ticks[0])) / (scale(self.ticks[-1]) - scale(self.ticks[0]))


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float | None]
    colour: int | None = 0
    """None draws it faintly, and leaves it out of the legend."""
    dots: bool = False


def linear_axis(title: str, high: float = 1, *, min_step: float = 1e-300) -> Axis:
    """From 0 to a round number of at least `high`."""
    high = high if high > 0 else 1
    unit = 10.0 ** math.floor(math.log10(max(high / 5, min_step)))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 6 * unit * factor >= high)
    return Axis(title, [k * step for k in range(math.ceil(high / step - 1e-9) + 1)])


def loss_axis(title: str, values: Sequence[float]) -> Axis:
    """Logarithmic where the first losses dwarf the last."""
    low, high = min(values), max(values)
    if not 0 < 20 * low < high:
        return linear_axis(title, high)
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    step = math.ceil((last - first) / 6)
    return Axis(title, [10.0**power for power in range(first, last + step, step)], logarithmic=True)


def line_chart(x: Axis, y: Axis, lines: Sequence[Line], mark: tuple[float, str] | None = None) -> Element:
    """`mark` is a place on the x axis, and its label."""

    def across(value: float) -> float:
        return _LEFT + x.share(value) * (_RIGHT - _LEFT)

    def down(value: float) -> float:
        return _BOTTOM - y.share(value) * (_BOTTOM - _TOP)

    parts = [
        tag("text.title", x.title, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6),
        tag("text.title", y.title, transform=f"translate(11 {(_TOP + _BOTTOM) / 2}) rotate(-90)"),
    ]
    for tick in x.ticks:
        parts.append(tag("text", _label(tick), x=across(tick), y=_BOTTOM + 17))
    for tick in y.ticks:
        parts.append(tag("line.grid", x1=_LEFT, x2=_RIGHT, y1=down(tick), y2=down(tick)))
        parts.append(tag("text.left", _label(tick), x=_LEFT - 6, y=down(tick) + 4))
    if mark:
        place = across(mark[0])
        parts.append(tag("line.mark", x1=place, x2=place, y1=_TOP - 4, y2=_BOTTOM))
        parts.append(tag("text.title", mark[1], x=min(place, _WIDTH - 36), y=_TOP - 8))
    for line in sorted(lines, key=lambda line: line.colour is not None):
        points = [(across(a), down(b)) for a, b in zip(line.x, line.y, strict=True) if b is not None]
        kind = "faint" if line.colour is None else f"c{line.colour}"
        path = " ".join(f"{a:.1f},{b:.1f}" for a, b in points)
        parts.append(tag(f"polyline.{kind}", tag("title", line.name), points=path))
        if line.dots or len(points) == 1:
            parts += [tag(f"circle.{kind}", cx=a, cy=b, r=3) for a, b in points]
    keys = [
        tag(f"li.c{one.colour}", name_of(one.name)) for one in lines if one.name and one.colour is not None
    ]
    description = f"{y.title} against {x.title}"
    picture = tag("svg.chart", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=description)
    return tag("div", picture, tag("ul.legend", *keys) if keys else None)


def _label(value: float) -> str:
    if 1e4 <= value < 1e7:
        return f"{value / 1000:g}k"
    return f"{value:.1e}".replace(".0e", "e").replace("e-0", "e-") if 0 < value < 1e-3 else f"{value:g}"
