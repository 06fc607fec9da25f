"""Darknet's `IMAGE`, and the functions that make and change one."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._errors import ArgumentError
from duskdet._image import loading
from duskdet._image.pixels import Pixels, check_size
from duskdet.darknet._c_types import FLOAT_POINTER, CPath, float_array, to_path


class IMAGE:
    """`w`, `h`, `c`, and `data`, a pointer to planar floats from 0 to 1.

    An image that came from bytes stays bytes until `data` is read, since the engine is faster on those.
    """

    def __init__(self, w: int = 0, h: int = 0, c: int = 0, data: Any = None) -> None:
        self.w, self.h, self.c = int(w), int(h), int(c)
        if min(self.w, self.h, self.c) < 0:
            raise ArgumentError(f"an IMAGE cannot be {w}×{h}×{c}.")
        check_size(self.w, self.h, "the IMAGE")
        self._pixels: Pixels | None = None
        self._floats = data

    @property
    def data(self) -> Any:
        if self._floats is None:
            self._floats, self._pixels = self._planes().ctypes.data_as(FLOAT_POINTER), None
        return self._floats

    @data.setter
    def data(self, floats: Any) -> None:
        self._floats, self._pixels = floats, None

    def _planes(self) -> NDArray[np.float32]:
        """The floats as C×H×W."""
        if self._floats is not None:
            return float_array(self._floats, (self.c, self.h, self.w))
        if self._pixels is not None:
            return np.divide(self._pixels.transpose(2, 0, 1), np.float32(255), order="C")
        return np.zeros((self.c, self.h, self.w), np.float32)


def _image_of(planes: NDArray[np.float32]) -> IMAGE:
    channels, height, width = planes.shape
    return IMAGE(width, height, channels, planes.ctypes.data_as(FLOAT_POINTER))


def checked_image(image: object, channels: int | None = None) -> IMAGE:
    if not isinstance(image, IMAGE):
        raise ArgumentError(
            f"expected an IMAGE from make_image or load_image, not {type(image).__name__}. "
            "duskdet.Detector takes arrays and paths as they are."
        )
    if min(image.w, image.h, image.c) < 1 or channels not in (None, image.c):
        expected = "" if channels is None else f", and the network takes {channels} channels"
        raise ArgumentError(f"the IMAGE is {image.w}×{image.h} with {image.c} channels{expected}.")
    return image


def make_image(w: int, h: int, c: int) -> IMAGE:
    """A black image."""
    return IMAGE(w, h, c)


def free_image(im: IMAGE) -> None:
    """Does nothing: an image is freed when its last reference goes."""


def load_image(path: CPath, w: int = 0, h: int = 0, c: int = 3) -> IMAGE:
    """An RGB image, stretched to `w`×`h` unless one of them is 0. hank-ai's `c=1` makes it grey."""
    if c not in (0, 1, 3):
        raise ArgumentError(f"load_image gives 1 or 3 channels, not {c!r}.")
    image = read_image(path, c or 3)
    return _image_of(_core.resize(image._planes(), w, h, False)) if w and h else image


def letterbox_image(im: IMAGE, w: int, h: int) -> IMAGE:
    """A copy that is fitted into `w`×`h` with its proportions kept, on grey."""
    checked_image(IMAGE(w, h, checked_image(im).c))
    return _image_of(_core.resize(im._planes(), w, h, True))


def rgbgr_image(im: IMAGE) -> None:
    """Swap red and blue in place."""
    if checked_image(im).c < 3:
        raise ArgumentError(f"the IMAGE has {im.c} channels, so it has no red and blue to swap.")
    planes = float_array(im.data, (im.c, im.h, im.w))
    planes[[0, 2]] = planes[[2, 0]]


def array_to_image(arr: NDArray[Any]) -> tuple[IMAGE, NDArray[np.float32]]:
    """An H×W×C array of values up to 255 as an image, and the floats to which that points."""
    if np.ndim(arr) != 3:
        raise ArgumentError(f"the array must be H×W×C, as from cv2.imread, but its shape is {np.shape(arr)}.")
    planes = np.divide(np.transpose(arr, (2, 0, 1)), 255, dtype=np.float32, order="C")
    return _image_of(planes), planes.ravel()


def read_image(path: CPath, channels: int) -> IMAGE:
    pixels = loading.load_image(to_path(path, "the image"), channels, channel_order="rgb")
    image = IMAGE(pixels.shape[1], pixels.shape[0], channels)
    image._pixels = pixels
    return image


def copy_image_from_bytes(im: IMAGE, data: Any) -> None:
    """Fill `im` from h·w·c interleaved bytes, or from a ctypes pointer to them."""
    shape = (checked_image(im).h, im.w, im.c)
    size = im.h * im.w * im.c
    if isinstance(data, ctypes.c_char_p | ctypes.c_void_p | ctypes._Pointer) and data:
        data = ctypes.string_at(data, size)
    elif not isinstance(data, bytes | bytearray | memoryview | np.ndarray | ctypes.Array):
        raise ArgumentError(f"the pixels must be bytes, as from array.tobytes(), not {type(data).__name__}.")
    content = data if isinstance(data, bytes) else bytes(memoryview(data))
    if len(content) != size:
        raise ArgumentError(
            f"a {im.w}×{im.h} IMAGE of {im.c} channels takes {size:,} bytes, but there are {len(content):,}. "
            "Resize the uint8 array to the IMAGE's size."
        )
    pixels = np.frombuffer(content, np.uint8).reshape(shape)
    if im._floats is None:
        im._pixels = pixels
    else:
        # The caller may hold the pointer.
        np.divide(pixels.transpose(2, 0, 1), np.float32(255), out=im._planes())
