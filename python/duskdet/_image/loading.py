"""The one image loader: files, encoded bytes, PIL images and arrays, all to upright H×W×C uint8.

JPEG goes through simplejpeg and every other format through Pillow. Both give OpenCV's pixels, but unlike its
decoders they report damage to the caller instead of printing it and carrying on.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeGuard

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from duskdet import _core
from duskdet._errors import ArgumentError, ImageError, LimitError
from duskdet._image import jpeg
from duskdet._image.opencv import opencv
from duskdet._io.filekind import HEAD_BYTES, FileKind, kind_of_content, wrong_kind
from duskdet._io.files import as_path, read_bytes
from duskdet._warnings import warn

if TYPE_CHECKING:
    import PIL.Image

Pixels: TypeAlias = NDArray[np.uint8]
ChannelOrder: TypeAlias = Literal["bgr", "rgb"]
ImageLike: TypeAlias = (
    "str | os.PathLike[str] | bytes | bytearray | memoryview | PIL.Image.Image | NDArray[Any]"
)

MAX_PIXELS = 250_000_000

_SMALL_FILE, _LARGE_FILE = 1 << 20, 64 << 20
_DLPACK_CUDA = 2
_UINT8 = np.dtype(np.uint8)
_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG = 0x0100, 0x0101, 0x0112


class Orientation(NamedTuple):
    """How stored pixels become upright: transposed or not, and then read with these steps."""

    transposes: bool
    row_step: int
    column_step: int


# EXIF's orientations 2 to 8.
_ORIENTATIONS = {
    2: Orientation(False, 1, -1),
    3: Orientation(False, -1, -1),
    4: Orientation(False, -1, 1),
    5: Orientation(True, 1, 1),
    6: Orientation(True, 1, -1),
    7: Orientation(True, -1, -1),
    8: Orientation(True, -1, 1),
}
_ACCEPTED_SHAPES = "H×W, H×W×3 or H×W×4"
# Resizing and colour conversion leave floats a little outside the range that they started in.
_FLOAT_SLACK = 0.25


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
        return _with_channels(_as_uint8(image), channels, channel_order)
    if file := content_of(image):
        return _decode(file.content, file.path, channels, channel_order, exif)
    if is_pil_image(image):
        return _from_pil(
            image, getattr(image, "filename", "") or "the PIL image", channels, channel_order, exif
        )
    if is_on_gpu(image):
        raise ArgumentError("the image is on a GPU, and this needs it in host memory. Copy it over first.")
    if hasattr(image, "__array__"):
        return load_image(np.asarray(image), channels, channel_order=channel_order)
    hint = " cv2.imread returns None for a file that it cannot read: pass the path instead." * (image is None)
    raise ArgumentError(
        f"an image must be a path, encoded bytes, a PIL image or an array of shape {_ACCEPTED_SHAPES}, "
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
    with _open_with_pillow(file.content, file.path) as picture:
        return _orientation_tag(picture) not in _ORIENTATIONS


def image_size(path: Path, *, exif: bool = True) -> tuple[int, int]:
    """The upright (width, height) of an image file, without decoding its pixels."""
    content = _read_image_file(path)
    with _open_with_pillow(content, str(path)) as picture:
        width, height = _stored_size(picture)
        turned = exif and _orientation_tag(picture) >= 5
    check_size(width, height, str(path))
    return (height, width) if turned else (width, height)


def exif_orientation(path: Path) -> Orientation | None:
    with _open_with_pillow(_read_image_file(path), str(path)) as picture:
        check_size(*picture.size, str(path))
        return _ORIENTATIONS.get(_orientation_tag(picture))


def check_channel_order(channel_order: object) -> None:
    if channel_order not in ("bgr", "rgb"):
        raise ArgumentError(f'channel_order must be "bgr" or "rgb", not {channel_order!r}.')


def is_pil_image(image: object) -> TypeGuard[PIL.Image.Image]:
    return "PIL.Image" in sys.modules and isinstance(image, sys.modules["PIL.Image"].Image)


def is_on_gpu(image: object) -> bool:
    return hasattr(image, "__dlpack_device__") and image.__dlpack_device__()[0] == _DLPACK_CUDA


def has_packed_pixels(array: NDArray[Any], channels: int) -> bool:
    """Whether `array` is H×W×`channels` uint8, within the limit, with no gaps other than between its rows."""
    if array.ndim != 3 or array.dtype != _UINT8:
        return False
    (height, width, depth), (row_step, pixel_step, channel_step) = array.shape, array.strides
    packed = depth == pixel_step == channels and channel_step == 1 and row_step >= width * channels
    return packed and 0 < height * width <= MAX_PIXELS


def _read_image_file(path: Path) -> bytes:
    # A video or a weights file can be gigabytes long, so look before reading it all.
    content = read_bytes(path, _LARGE_FILE)
    if len(content) < _LARGE_FILE:
        return content
    if (kind := kind_of_content(content[:HEAD_BYTES])) not in (FileKind.IMAGE, FileKind.BINARY):
        raise ImageError(wrong_kind(path, kind, "an image"))
    return read_bytes(path)


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise LimitError(
            f"{name} is {width}×{height}, {width * height:,} pixels; the limit is {MAX_PIXELS:,}. "
            "Cut it into parts or scale it down."
        )


def _decode(content: bytes, name: str, channels: int, order: ChannelOrder, exif: bool) -> Pixels:
    if content.startswith(jpeg.START) and (header := jpeg.read_header(content)):
        check_size(header.width, header.height, name)
        pixels = _decode_jpeg(content, name, "gray" if channels == 1 else order)
        if pixels is not None:
            if exif and header.has_exif:
                with _open_with_pillow(content, name) as picture:
                    pixels = _upright(pixels, _orientation_tag(picture))
            return _with_channels(pixels, channels, order)
    with _open_with_pillow(content, name) as picture:
        return _from_pil(picture, name, channels, order, exif)


def _decode_jpeg(content: bytes, name: str, colorspace: str) -> Pixels | None:
    """The pixels of a JPEG, or None if it has a flaw that Pillow may pass over."""
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(content, colorspace)
    except ValueError as fault:
        if "premature end" in str(fault).lower():
            raise ImageError(f"{name} is cut off or damaged ({fault}). Copy or download it again.") from None
        if "Corrupt JPEG" in str(fault) and "extraneous bytes" not in str(fault):
            warn(f"{name} is damaged ({fault}); parts of the picture may be wrong.")
        return None
    return pixels


def _open_with_pillow(content: bytes, name: str) -> PIL.Image.Image:
    from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

    # Image.open has a lower limit on pixels than ours, so the formats of large images go round it.
    openers: dict[bytes, Callable[[io.BytesIO], PIL.Image.Image]] = {
        b"\xff\xd8": JpegImagePlugin.JpegImageFile,
        b"\x89P": PngImagePlugin.PngImageFile,
        b"BM": BmpImagePlugin.BmpImageFile,
        b"II": TiffImagePlugin.TiffImageFile,
        b"MM": TiffImagePlugin.TiffImageFile,
    }
    try:
        return openers.get(content[:2], Image.open)(io.BytesIO(content))
    except Image.DecompressionBombError as fault:
        raise LimitError(
            f"{name} is too large. {str(fault).partition(', could')[0]}. Cut it into parts."
        ) from None
    except Exception:  # Pillow's readers raise many types on damaged files.
        raise ImageError(_why_unreadable(content, name)) from None


def _stored_size(picture: PIL.Image.Image) -> tuple[int, int]:
    """Of a picture not yet loaded. Newer versions of Pillow give a TIFF's upright size as its `size`."""
    tags = getattr(picture, "tag_v2", None)
    return picture.size if tags is None else (tags[_WIDTH_TAG], tags[_HEIGHT_TAG])


def _make_room_for_tiff(picture: PIL.Image.Image) -> None:
    """Pillow applies its own limit again when it allocates a TIFF's pixels, unless they are there."""
    from PIL import Image, TiffImagePlugin

    is_unread = isinstance(picture, TiffImagePlugin.TiffImageFile) and picture.tile
    if is_unread and picture.width * picture.height > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS):
        picture.im = Image.new(picture.mode, _stored_size(picture), None).im


def _why_unreadable(content: bytes, name: str) -> str:
    kind = kind_of_content(content[:HEAD_BYTES])
    if kind is FileKind.EMPTY:
        return f"{name} is empty (0 bytes). Copy or download it again."
    if kind in (FileKind.IMAGE, FileKind.BINARY):
        return f"{name} is damaged, or in a format that cannot be read. Convert it to JPEG or PNG."
    hint = " Bytes are taken as an encoded image: give a path as str or Path." * name.endswith("as bytes")
    return wrong_kind(name, kind, "an image") + hint


def _orientation_tag(picture: PIL.Image.Image) -> int:
    try:
        return int(picture.getexif().get(_ORIENTATION_TAG, 1))
    except Exception:  # Damaged metadata says nothing, and the pixels may still be good.
        return 1


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation not in _ORIENTATIONS:
        return pixels
    transpose, row_step, column_step = _ORIENTATIONS[orientation]
    return (pixels.swapaxes(0, 1) if transpose else pixels)[::row_step, ::column_step]


def _from_pil(picture: PIL.Image.Image, name: str, channels: int, order: ChannelOrder, exif: bool) -> Pixels:
    check_size(*picture.size, name)
    if 0 in picture.size:
        raise ImageError(f"{name} has no pixels: its size is {picture.width}×{picture.height}.")
    stored_orientation = _orientation_tag(picture) if picture.format == "TIFF" else 1
    try:
        _make_room_for_tiff(picture)
        if picture.mode.startswith("I") or picture.mode in ("F", "L", "RGB", "RGBA"):
            values = np.asarray(picture)
        else:
            values = np.asarray(picture.convert("RGBA"))
    except MemoryError:
        raise
    except Exception as fault:  # Pillow's decoders raise many types on damaged files.
        raise ImageError(f"{name} is cut off or damaged ({fault}). Copy or download it again.") from None
    try:
        pixels = _as_uint8(_narrowed(values, picture.format) if picture.mode == "I" else values)
    except ArgumentError:
        raise ImageError(
            f"{name} has {values.dtype} values from {values.min():g} to {values.max():g}, so black and white "
            "are not known. Save it with 8 or 16 bits, or as floats from 0 to 1."
        ) from None
    # Pillow turns a TIFF upright as it loads it, and then drops the tag.
    undoing = {6: 8, 8: 6}.get(stored_orientation, stored_orientation)
    pixels = _with_channels(_upright(pixels, _orientation_tag(picture) if exif else undoing), channels, "rgb")
    if order == "bgr" and channels >= 3:
        # Plane by plane is several times faster than an index or a reversed view.
        return np.stack([pixels[:, :, plane] for plane in (2, 1, 0, 3)[:channels]], axis=2)
    return pixels if pixels.flags.writeable else pixels.copy()


def _narrowed(values: NDArray[Any], file_format: str | None) -> NDArray[Any]:
    """No picture uses the range of 32-bit integers, so its values tell its depth, unless its format does."""
    for depth in (np.uint16,) if file_format in ("PNG", "PPM") else (np.uint8, np.uint16):
        if ((narrow := values.astype(depth)) == values).all():
            return narrow
    return values


def _as_uint8(array: NDArray[Any]) -> Pixels:
    """An H×W×C view or copy of `array`, with its full range as 0 to 255."""
    if array.ndim not in (2, 3) or array.size == 0:
        raise _wrong_shape(array.shape)
    check_size(array.shape[1], array.shape[0], "the image")
    array = np.asarray(array if array.ndim == 3 else array[:, :, None])
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.itemsize == 2:
        if 0 < array.max() < 1 << 12:
            warn("a 16-bit image is nearly black. If it holds fewer bits, scale it so that white is 65535.")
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
        f"an image array must be {_ACCEPTED_SHAPES} and not empty; its shape is {shape}.{hint}"
    )


def _with_channels(pixels: Pixels, channels: int, order: ChannelOrder) -> Pixels:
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
