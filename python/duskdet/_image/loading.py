"""The one image loader: files, encoded bytes, PIL images and arrays, all to upright H×W×C uint8.

JPEG goes through simplejpeg and every other format through Pillow. Both give OpenCV's pixels, but unlike its
decoders they report damage to the caller instead of printing it and carrying on.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from duskdet import _core
from duskdet._errors import ArgumentError, ImageError, LimitError
from duskdet._image import jpeg
from duskdet._image.orientation import Orientation, orientation_of
from duskdet._image.pillow import open_picture, picture_pixels, warn_of_unread_parts
from duskdet._image.pixels import (
    ACCEPTED_SHAPES,
    MAX_PIXELS,
    ChannelOrder,
    Pixels,
    as_uint8,
    check_size,
    warn_if_contrast_is_lost,
    with_channels,
)
from duskdet._io.filekind import HEAD_BYTES, FileKind, kind_of_content, wrong_kind
from duskdet._io.files import as_path, read_bytes
from duskdet._warnings import warn

if TYPE_CHECKING:
    import PIL.Image

ImageLike: TypeAlias = (
    "str | os.PathLike[str] | bytes | bytearray | memoryview | PIL.Image.Image | NDArray[Any]"
)

_SMALL_FILE, _LARGE_FILE = 1 << 20, 64 << 20
_DLPACK_CUDA = 2
_UINT8 = np.dtype(np.uint8)


class FileContent(NamedTuple):
    path: str
    content: bytes


def with_files_read(images: Sequence[Any]) -> list[Any]:
    """`images` for `load_image`, with the files among them read in one go.

    A file that is large or unreadable stays a path, so that `load_image` deals with it and words the error.
    """
    paths = [os.fspath(image) if isinstance(image, str | Path) else "" for image in images]
    try:
        contents = _core.read_files(list(map(os.fsencode, paths)), _SMALL_FILE) if any(paths) else None
    except UnicodeError:
        contents = None
    if contents is None:
        return list(images)
    return [
        FileContent(path, content) if content else image
        for image, path, content in zip(images, paths, contents, strict=True)
    ]


def load_image(
    image: ImageLike, channels: int = 3, *, channel_order: ChannelOrder = "bgr", exif: bool = True
) -> Pixels:
    """`image` as H×W×`channels` uint8 with packed pixels, in `channel_order`.

    An array is taken to be in that order already, and is returned itself if it needs no change.
    Safe to call from many threads; decoding releases the GIL.
    """
    check_channel_order(channel_order)
    try:
        return _load(image, channels, channel_order, exif)
    except MemoryError:
        name = (
            image.path
            if isinstance(image, FileContent)
            else image
            if isinstance(image, str | Path)
            else "the image"
        )
        raise LimitError(f"{name} does not fit in memory. Scale it down, or cut it into parts.") from None


def _load(image: ImageLike, channels: int, channel_order: ChannelOrder, exif: bool) -> Pixels:
    if isinstance(image, np.ndarray):
        pixels = as_uint8(image)
        warn_if_contrast_is_lost(pixels, image, "the image")
        return with_channels(pixels, channels, channel_order)
    if file := content_of(image):
        return _decode(file.content, file.path, channels, channel_order, exif)
    if is_pil_image(image):
        return picture_pixels(
            image, getattr(image, "filename", "") or "the PIL image", channels, channel_order, exif
        )
    if is_on_gpu(image):
        raise ArgumentError("the image is on a GPU, and this needs it in host memory. Copy it over first.")
    if hasattr(image, "__array__"):
        return load_image(np.asarray(image), channels, channel_order=channel_order)
    hint = " cv2.imread returns None for a file that it cannot read: pass the path instead." * (image is None)
    raise ArgumentError(
        f"an image must be a path, encoded bytes, a PIL image or an array of shape {ACCEPTED_SHAPES}, "
        f"not {'None' if image is None else type(image).__name__}.{hint}"
    )


def content_of(image: object) -> FileContent | None:
    """None for an image that is neither a file nor the bytes of one."""
    if isinstance(image, FileContent):
        return image
    if isinstance(image, str | os.PathLike):
        path = as_path(image, "the image")
        return FileContent(str(path), _read_image_file(path))
    if isinstance(image, bytes | bytearray | memoryview):
        return FileContent("the image given as bytes", bytes(image))
    return None


def is_upright(file: FileContent) -> bool:
    with open_picture(file.content, file.path) as picture:
        return orientation_of(picture) is None


def exif_orientation(path: Path) -> Orientation | None:
    with open_picture(_read_image_file(path), str(path)) as picture:
        # EXIF may follow the pixels, which are then decoded to reach it.
        check_size(*picture.size, str(path))
        return orientation_of(picture)


def check_channel_order(channel_order: object) -> None:
    if channel_order not in ("bgr", "rgb"):
        raise ArgumentError(f'channel_order must be "bgr" or "rgb", not {channel_order!r}.')


def is_pil_image(image: object) -> TypeGuard[PIL.Image.Image]:
    return "PIL.Image" in sys.modules and isinstance(image, sys.modules["PIL.Image"].Image)


def is_on_gpu(image: object) -> bool:
    if getattr(image, "is_cuda", None) is True:  # PyTorch answers this without running Python.
        return True
    return hasattr(image, "__dlpack_device__") and image.__dlpack_device__()[0] == _DLPACK_CUDA


def has_packed_pixels(array: NDArray[Any], channels: int) -> bool:
    """Whether `array` is H×W×`channels` uint8, within the limit, with no gaps other than between its rows."""
    if array.ndim != 3 or array.dtype != _UINT8:
        return False
    (height, width, depth), (row_step, pixel_step, channel_step) = array.shape, array.strides
    packed = depth == pixel_step == channels and channel_step == 1 and row_step >= width * channels
    return bool(packed and 0 < height * width <= MAX_PIXELS)


def _read_image_file(path: Path) -> bytes:
    # A video or a weights file can be gigabytes long, so look before reading it all.
    content = read_bytes(path, _LARGE_FILE)
    if len(content) < _LARGE_FILE:
        return content
    if (kind := kind_of_content(content[:HEAD_BYTES])) not in (FileKind.IMAGE, FileKind.BINARY):
        raise ImageError(wrong_kind(path, kind, "an image"))
    return read_bytes(path)


def _decode(content: bytes, name: str, channels: int, order: ChannelOrder, exif: bool) -> Pixels:
    if content.startswith(jpeg.START) and (header := jpeg.read_header(content)):
        check_size(header.width, header.height, name)
        pixels = _decode_jpeg(content, name, "gray" if channels == 1 else order)
        if pixels is not None:
            if exif and header.has_exif:
                with open_picture(content, name) as picture:
                    if orientation := orientation_of(picture):
                        pixels = orientation.apply(pixels)
            return with_channels(pixels, channels, order)
    with open_picture(content, name) as picture:
        pixels = picture_pixels(picture, name, channels, order, exif)
        warn_of_unread_parts(picture, name)
        return pixels


def _decode_jpeg(content: bytes, name: str, colorspace: str) -> Pixels | None:
    """The pixels of a JPEG, or None if it has a flaw that Pillow may pass over."""
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(content, colorspace)
    except ValueError as fault:
        if "premature end" in str(fault).lower():
            raise ImageError(f"{name} is cut off or damaged ({fault}). Copy or download it again.") from None
        if "Corrupt JPEG" in str(fault) and "extraneous bytes" not in str(fault):
            warn(f"{name} is damaged ({fault}); parts of the picture may be wrong.", topic="damaged JPEGs")
        return None
    return pixels
