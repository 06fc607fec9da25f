"""Turns a PyTorch classifier's layers into Darknet's, and its tensors into the floats of a weights file."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from duskdet._fit.cfg_builder import IMAGE, CfgBuilder

Tensors = Mapping[str, NDArray[np.generic]]

IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
# Weight decay has left dead channels with subnormal numbers, on which a CPU is very slow.
_NEGLIGIBLE = 1e-20


class OtherArchitectureError(Exception):
    """The tensors lack one that the architecture has, or have it in another shape."""


class Converter:
    """Without tensors, it only lays out the layers."""

    def __init__(self, tensors: Tensors | None) -> None:
        self.cfg = CfgBuilder()
        self._tensors = tensors
        self._arrays: list[NDArray[np.float64]] = []

    def floats(self) -> NDArray[np.float32]:
        flat = np.concatenate([array.ravel() for array in self._arrays])
        return np.where(np.abs(flat) < _NEGLIGIBLE, 0, flat).astype(np.float32)

    def convolution(
        self,
        source: int,
        names: tuple[str, str],
        filters: int,
        size: int,
        activation: str,
        *,
        stride: int = 1,
        depthwise: bool = False,
        input_scale: float = 1,
    ) -> int:
        """`names` are the convolution's and its batch norm's. The weights take up `input_scale`."""
        is_hard_swish = activation == "hard_swish"
        weights = self._tensor(
            f"{names[0]}.weight", filters, 1 if depthwise else self.cfg.channels(source), size, size
        )
        bias, scale, mean, variance = (
            self._tensor(f"{names[1]}.{part}", filters)
            for part in ("bias", "weight", "running_mean", "running_var")
        )
        weights = weights * input_scale
        if source == IMAGE:
            # The original's zero padding stood for ImageNet's mean colour. Here it stands for black.
            weights = weights / IMAGENET_DEVIATION[:, None, None]
            mean = mean + weights.sum(axis=(2, 3)) @ IMAGENET_MEAN
        gain = 1 / 6 if is_hard_swish else 1
        self._arrays += [bias * gain, scale * gain, mean, variance, weights]
        layer = self.cfg.convolution(
            source,
            filters,
            size,
            "linear" if is_hard_swish else activation,
            stride=stride,
            depthwise=depthwise,
        )
        return self._hard_swish(layer) if is_hard_swish else layer

    def squeeze_and_excite(self, source: int, name: str, squeezed: int) -> int:
        """The result is 6 times too large, as its gate is relu6(x + 3) in place of the hard sigmoid."""
        channels = self.cfg.channels(source)
        layer = self.cfg.apply("avgpool", source, {})
        for part, filters, activation, shift in (
            ("reduce", squeezed, "relu", 0),
            ("expand", channels, "relu6", 3),
        ):
            self._arrays += [
                self._tensor(f"{name}.conv_{part}.bias", filters) + shift,
                self._tensor(f"{name}.conv_{part}.weight", filters, self.cfg.channels(layer), 1, 1),
            ]
            layer = self.cfg.convolution(layer, filters, 1, activation, batch_norm=False)
        return self.cfg.apply("scale_channels", layer, {"from": source})

    def _hard_swish(self, sixth: int) -> int:
        """Darknet lacks it. With u = x / 6 it is u · relu6(6u + 3), and a frozen layer gives the gate."""
        channels = self.cfg.channels(sixth)
        self._arrays += [np.full(channels, 3.0), np.full(channels, 6.0)]
        gate = self.cfg.convolution(sixth, channels, 1, "relu6", depthwise=True, batch_norm=False)
        self.cfg.layers[gate].keys["learning_rate"] = 0
        return self.cfg.apply("sam", gate, {"from": sixth})

    def _tensor(self, name: str, *shape: int) -> NDArray[np.float64]:
        if self._tensors is None:
            return np.zeros(shape)
        if name not in self._tensors or self._tensors[name].shape != shape:
            raise OtherArchitectureError(name)
        return self._tensors[name].astype(np.float64)
