"""Arrays of any depth and number of channels, to H×W×C uint8."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from duskdet._errors import ArgumentError, LimitError
from duskdet._image.opencv import opencv
from duskdet._warnings import warn

Pixels: TypeAlias = NDArray[np.uint8]
ChannelOrder: TypeAlias = Literal["bgr", "rgb"]

MAX_PIXELS = 250_000_000
ACCEPTED_SHAPES = "H×W, H×W×3 or H×W×4"

# Resizing and colour conversion leave floats a little outside the range that they started in.
_FLOAT_SLACK = 0.25
# Of 256 levels, 14-bit data keeps 64. Floats are usually ordinary photographs, which may well be dim.
_FEW_LEVELS_OF_INTEGERS, _FEW_LEVELS_OF_FLOATS = 65, 17
_SAMPLED_SIDE = 128
# Sensors have dead and hot pixels, which do not count towards the range.
_OUTLIER_SHARE = 0.001


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise LimitError(
            f"{name} is {width}×{height}, {width * height:,} pixels; the limit is {MAX_PIXELS:,}. "
            "Cut it into parts or scale it down."
        )


def as_uint8(array: NDArray[Any]) -> Pixels:
    """An H×W×C view or copy of `array`, with its full range as 0 to 255."""
    if array.ndim not in (2, 3) or array.size == 0:
        raise _wrong_shape(array.shape)
    check_size(array.shape[1], array.shape[0], "the image")
    array = np.asarray(array if array.ndim == 3 else array[:, :, None])
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.itemsize == 2:
        return ((array.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if array.dtype.kind != "f":
        raise ArgumentError(
            f"an image array must be uint8, uint16 or float, not {array.dtype}. "
            "If its values run from 0 to 255, pass image.astype(np.uint8)."
        )
    low, high = float(array.min()), float(array.max())
    if not (np.isfinite(low) and np.isfinite(high)):
        raise ArgumentError("the image holds NaN or infinity. Replace those values, as np.nan_to_num does.")
    if low < -_FLOAT_SLACK or high > 1 + _FLOAT_SLACK:
        raise ArgumentError(
            f"a float image must run from 0 to 1, but this one runs from {low:g} to {high:g}. "
            "If its range is 0 to 255, pass image / 255 or image.astype(np.uint8)."
        )
    rounded: Pixels = np.rint(array.astype(np.float32).clip(0, 1) * 255).astype(np.uint8)
    return rounded


def _wrong_shape(shape: tuple[int, ...]) -> ArgumentError:
    hint = ""
    if len(shape) == 4:
        hint = " For several images, use detect_batch."
    elif len(shape) == 3 and shape[0] in (1, 3, 4) and all(shape):
        hint = " If its channels come first, pass image.transpose(1, 2, 0)."
    return ArgumentError(
        f"an image array must be {ACCEPTED_SHAPES} and not empty; its shape is {shape}.{hint}"
    )


def with_channels(pixels: Pixels, channels: int, order: ChannelOrder) -> Pixels:
    present = pixels.shape[2]
    if present == channels:
        return np.ascontiguousarray(pixels)
    if present not in (1, 3, 4):
        raise _wrong_shape(pixels.shape)
    if channels not in (1, 3, 4):
        raise ArgumentError(f"the network takes {channels} channels, but the image has {present}.")
    cv2 = opencv()
    colour = order.upper()
    code = {
        (1, 3): "GRAY2BGR",
        (1, 4): "GRAY2BGRA",
        (3, 1): f"{colour}2GRAY",
        (3, 4): "BGR2BGRA",
        (4, 1): f"{colour}A2GRAY",
        (4, 3): "BGRA2BGR",
    }[present, channels]
    converted = cv2.cvtColor(np.ascontiguousarray(pixels), getattr(cv2, f"COLOR_{code}"))
    return np.asarray(converted, np.uint8).reshape(*pixels.shape[:2], channels)


def warn_if_contrast_is_lost(pixels: Pixels, original: NDArray[Any] | None, name: str) -> None:
    """`pixels` were scaled from `original`, or from 16 bits if that is None."""
    if original is not None and original.dtype == np.uint8:
        return
    step = max(1, round((pixels.shape[0] * pixels.shape[1]) ** 0.5) // _SAMPLED_SIDE)
    sample = pixels[::step, ::step, :3]
    counts = np.bincount(sample.ravel(), minlength=256).cumsum()
    low, high = np.searchsorted(counts, [counts[-1] * _OUTLIER_SHARE, counts[-1] * (1 - _OUTLIER_SHARE)])
    is_float = original is not None and original.dtype.kind == "f"
    few_levels = _FEW_LEVELS_OF_FLOATS if is_float else _FEW_LEVELS_OF_INTEGERS
    if high - low >= few_levels:
        return
    if original is not None:
        # A plain background has lost nothing, even with a small, bright object on it.
        values = np.atleast_3d(original)[::step, ::step, :3]
        is_plain = (values == np.median(values)).mean() > 1 - 2 * _OUTLIER_SHARE
        if is_plain and (values.min() == values.max() or np.ptp(sample) >= few_levels):
            return
    look = "nearly black" if high < few_levels else "nearly uniform"
    warn(
        f"{name} is {look}: its {'float' if is_float else '16-bit'} values fill a sliver of their range. "
        "Stretch the contrast first, as with cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U).",
        topic="images whose values fill a sliver of their range",
    )
