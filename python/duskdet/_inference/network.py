"""`Network`: tensors in, tensors or boxes out, with no image handling."""

import numbers
from collections.abc import Iterable
from operator import methodcaller

import numpy as np
from numpy.typing import ArrayLike, NDArray

from duskdet._errors import ArgumentError
from duskdet._inference.arguments import check_fraction
from duskdet._inference.engine import LoadedModel
from duskdet._io.files import AnyPath

_PIXELS_PER_CPU_CALL = 1 << 20


class Network:
    """A Darknet network at the level of tensors. For images, use `Detector`.

    >>> network = Network("yolov3-tiny.cfg", "yolov3-tiny.weights")
    >>> outputs = network.forward(np.zeros((1, 3, 416, 416), np.float32))
    >>> {layer: tensor.shape for layer, tensor in outputs.items()}
    {15: (1, 255, 13, 13), 22: (1, 255, 26, 26)}
    """

    def __init__(
        self,
        cfg: AnyPath,
        weights: AnyPath,
        *,
        device: str = "cpu",
        precision: str = "fp32",
        threads: int | None = None,
        calibration: AnyPath | None = None,
    ) -> None:
        self._loaded = LoadedModel(cfg, weights, device, precision, threads, calibration=calibration)

    def __repr__(self) -> str:
        return f"<duskdet.Network {self._loaded.cfg} on {self._loaded.engine.description}>"

    def forward(self, x: ArrayLike, *, layers: Iterable[int] | None = None) -> dict[int, NDArray[np.float32]]:
        """The N×C×H×W float32 output of each of `layers`, by layer number.

        `x` is N×C×H×W, RGB from 0 to 1, of any size at which the layers join. By default `layers` is the
        layer that feeds each head, or the last layer if there is no head.
        """
        tensor = as_input(x, self._loaded.model.channels)
        wanted = self._loaded.model.default_outputs if layers is None else self._layer_numbers(layers)
        if not wanted:
            return {}
        if len(parts := self._parts_of(tensor)) == 1:
            outputs = self._loaded.run(lambda engine: engine.forward(tensor, wanted))
        else:
            shapes = self._loaded.model.layer_shapes(tensor.shape[3], tensor.shape[2])
            outputs = [np.empty((len(tensor), *shapes[layer]), np.float32) for layer in wanted]
            for part in parts:
                self._loaded.run(
                    methodcaller("forward", tensor[part], wanted, [one[part] for one in outputs])
                )
        return dict(zip(wanted, outputs, strict=True))

    def boxes(self, x: ArrayLike, *, threshold: float = 0.25, nms: float = 0.45) -> list[NDArray[np.float32]]:
        """For each image of `x`, rows of class, score, cx, cy, w, h, best first.

        Boxes are fractions of the input and are not clipped. `nms=0` keeps every candidate.
        """
        check_fraction(threshold, "threshold")
        check_fraction(nms, "nms")
        tensor = as_input(x, self._loaded.model.channels)
        fields = ("class_id", "score", "x", "y", "w", "h")
        return [
            np.stack([rows[field] for field in fields], axis=1, dtype=np.float32)
            for part in self._parts_of(tensor)
            for rows in self._loaded.run(methodcaller("boxes", tensor[part], threshold=threshold, nms=nms))
        ]

    def _parts_of(self, x: NDArray[np.float32]) -> list[slice]:
        """On a CPU a large batch takes minutes, and Python sees Ctrl-C only between calls."""
        step = len(x) if self._loaded.gpu >= 0 else max(1, _PIXELS_PER_CPU_CALL // x[0, 0].size)
        return [slice(start, start + step) for start in range(0, len(x), step)]

    def _layer_numbers(self, layers: Iterable[int]) -> list[int]:
        count = len(self._loaded.model.layers)
        listed = list(layers) if isinstance(layers, Iterable) else [layers]
        if not all(isinstance(layer, numbers.Integral) and 0 <= layer < count for layer in listed):
            raise ArgumentError(f"layers must be numbers from 0 to {count - 1}, not {listed}.")
        return list(dict.fromkeys(map(int, listed)))


def as_input(x: ArrayLike, channels: int) -> NDArray[np.float32]:
    try:
        array = np.asarray(x)
    except (TypeError, ValueError) as fault:
        raise ArgumentError(f"the input is not an array in host memory: {fault}") from None
    if array.ndim != 4 or array.shape[1] != channels or array.size == 0:
        raise ArgumentError(f"the input must be N×{channels}×H×W and not empty; its shape is {array.shape}.")
    if array.dtype.kind != "f":
        raise ArgumentError(
            f"the input must be float, not {array.dtype}. For 8-bit pixels, pass x.astype(np.float32) / 255."
        )
    tensor = np.ascontiguousarray(array, np.float32)
    if not np.isfinite(tensor).all():
        raise ArgumentError("the input holds NaN or infinity. Replace those values, as np.nan_to_num does.")
    return tensor
