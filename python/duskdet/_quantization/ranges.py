"""Measuring the input of each convolution, and choosing the range that 8 bits cover."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from duskdet import _core
from duskdet._errors import WeightsError
from duskdet._inference.calibration import LayerCalibration
from duskdet._quantization.inputs import Tensor

_STEPS = 255
_BINS = 2048
_SHARES_OF_EXTREME = np.geomspace(1, 1 / 16, 49)
# A channel that was quiet in these images may not be in others.
_MAX_FACTOR = 32


def calibrate(
    engine: _core.Engine, model: _core.Model, weights: Path, inputs: Iterable[Tensor]
) -> list[LayerCalibration]:
    """Every convolutional layer's calibration, from two passes of a float `engine` over `inputs`."""
    observers = _observers(model, weights)
    for observer, values in _observe(engine, observers, inputs):
        observer.add_extremes(values)
    for observer in observers:
        if not np.isfinite(observer.highs - observer.lows).all():
            raise WeightsError(
                f"{weights} gives NaN or infinity before layer {observer.layer}. Take an earlier checkpoint."
            )
        observer.choose_factors()
    for observer, values in _observe(engine, observers, inputs):
        observer.add_to_histogram(values)
    return [observer.calibration() for observer in observers]


def least_error_range(counts: NDArray[np.int64], low: float, high: float) -> tuple[float, float]:
    """For a histogram from `low` to `high`, the range whose rounding and clipping err least, in squares."""
    centres = low + (np.arange(len(counts)) + 0.5) * (high - low) / len(counts)
    lows, highs = low * _SHARES_OF_EXTREME, high * _SHARES_OF_EXTREME
    below = np.maximum(lows[:, None] - centres, 0) ** 2 @ counts
    above = np.maximum(centres - highs[:, None], 0) ** 2 @ counts
    rounding = counts.sum() * ((highs - lows[:, None]) / _STEPS) ** 2 / 12
    best_low, best_high = np.unravel_index(np.argmin(below[:, None] + above + rounding), rounding.shape)
    return float(lows[best_low]), float(highs[best_high])


@dataclass
class _Observer:
    """Gathers the statistics of one layer's input, which comes as channels × pixels."""

    layer: int
    weight_peaks: Tensor | None
    """The largest weight on each channel, if the channels are to be equalised."""
    is_depthwise: bool
    lows: Tensor
    highs: Tensor
    means: list[Tensor] = field(default_factory=list)
    factors: Tensor | None = None
    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(_BINS, np.int64))

    def add_extremes(self, values: Tensor) -> None:
        self.lows, self.highs = np.minimum(self.lows, values.min(1)), np.maximum(self.highs, values.max(1))
        self.means.append(values.mean(1))

    def choose_factors(self) -> None:
        """A depthwise filter has a scale of its own, so its channel can be stretched at no cost. Any other
        layer's weights shrink as much as its input grows, and the two meet halfway."""
        if self.weight_peaks is None:
            return
        peaks = _relative(np.maximum(-self.lows, self.highs))
        factors = 1 / peaks if self.is_depthwise else np.sqrt(_relative(self.weight_peaks) / peaks)
        self.factors = np.array(_rounded(factors), np.float32)

    def extremes(self) -> tuple[float, float]:
        factors = 1 if self.factors is None else self.factors
        return float((self.lows * factors).min()), float((self.highs * factors).max())

    def add_to_histogram(self, values: Tensor) -> None:
        low, high = self.extremes()
        if high == low:
            return
        equalised = values if self.factors is None else values * self.factors[:, None]
        bins = ((equalised - low) * (_BINS / (high - low))).astype(np.intp).clip(0, _BINS - 1)
        # Zero is stored exactly, whatever the range.
        self.counts += np.bincount(bins[values != 0], minlength=_BINS)

    def calibration(self) -> LayerCalibration:
        low, high = _rounded(least_error_range(self.counts, *self.extremes()))
        factors = [] if self.factors is None else _rounded(self.factors)
        return LayerCalibration(self.layer, low, high, _rounded(np.mean(self.means, axis=0)), factors)


def _observers(model: _core.Model, weights: Path) -> list[_Observer]:
    """Channels are equalised on both sides of a depthwise layer, where their ranges differ most."""
    nodes, _ = _core.inference_graph(
        model, os.fsencode(weights), model.default_outputs, model.width, model.height
    )
    kinds = [layer.kind for layer in model.layers]
    observers: dict[int, _Observer] = {}
    for node in nodes:
        if (
            node["op"] != "Convolution"
            or kinds[node["layer"]] != "convolutional"
            or node["layer"] in observers
        ):
            continue
        source, filters = nodes[node["inputs"][0]], node["attributes"]["weights"]
        is_depthwise, zeros = _is_depthwise(node), np.zeros(source["shape"][0], np.float32)
        peaks = None
        if is_depthwise or _is_depthwise(source):
            by_group = np.abs(filters).reshape(node["attributes"]["groups"], -1, *filters.shape[1:])
            peaks = by_group.max(axis=(1, 3, 4)).ravel()
        observers[node["layer"]] = _Observer(node["layer"], peaks, is_depthwise, zeros, zeros)
    return list(observers.values())


def _is_depthwise(node: "_core.Node") -> bool:
    fields = node["attributes"]
    return node["op"] == "Convolution" and fields["groups"] > 1 and fields["weights"].shape[1] == 1


def _observe(
    engine: _core.Engine, observers: list[_Observer], inputs: Iterable[Tensor]
) -> Iterator[tuple[_Observer, Tensor]]:
    sources = [observer.layer - 1 for observer in observers if observer.layer > 0]
    for x in inputs:
        outputs = {-1: x, **dict(zip(sources, engine.forward(x, sources) if sources else [], strict=True))}
        for observer in observers:
            yield observer, outputs[observer.layer - 1].reshape(len(observer.lows), -1)


def _relative(peaks: Tensor) -> Tensor:
    return np.maximum(peaks / (peaks.max() or 1), 1 / _MAX_FACTOR)


def _rounded(values: ArrayLike) -> list[float]:
    """To as many digits as matter, which keeps the file short."""
    return [float(f"{value:.3g}") for value in np.asarray(values).tolist()]
