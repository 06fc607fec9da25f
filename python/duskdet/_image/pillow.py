"""Decoding with Pillow, and telling the user what a file holds that its pixels do not show."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from duskdet._errors import ArgumentError, ImageError, LimitError
from duskdet._image.orientation import orientation_of, turn_on_loading
from duskdet._image.pixels import (
    MAX_PIXELS,
    ChannelOrder,
    Pixels,
    as_uint8,
    check_size,
    warn_if_contrast_is_lost,
    with_channels,
)
from duskdet._io.filekind import HEAD_BYTES, FileKind, kind_of_content, wrong_kind
from duskdet._warnings import warn

if TYPE_CHECKING:
    import PIL.Image

# TIFF's tags, and some of their values.
_SUBFILE_TYPE, _PREVIEW, _MASK = 254, 1, 4
_WIDTH, _HEIGHT, _BITS_PER_SAMPLE, _SAMPLES_PER_PIXEL = 256, 257, 258, 277
_COMPRESSION, _UNCOMPRESSED = 259, 1
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_PLANAR, _SEPARATE_PLANES = 284, 2
_SAMPLE_FORMAT, _SIGNED = 339, 2
# The further frames of other formats are a photograph's previews and depth maps, or a drawing's layers.
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_MAX_PAGES_TO_INSPECT = 64


def open_picture(content: bytes, name: str) -> PIL.Image.Image:
    from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

    # Image.open has a lower limit on pixels than ours, which only a setting of the whole process can raise.
    # So the formats of large images go round it.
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
    return picture.size if tags is None else (tags[_WIDTH], tags[_HEIGHT])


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


def picture_pixels(
    picture: PIL.Image.Image, name: str, channels: int, order: ChannelOrder, exif: bool
) -> Pixels:
    check_size(*picture.size, name)
    if 0 in picture.size:
        raise ImageError(f"{name} has no pixels: its size is {picture.width}×{picture.height}.")
    # Loading forgets these.
    turned = turn_on_loading(picture)
    tiff_orientation = orientation_of(picture) if turned else None
    is_cut_to_8_bits = _is_cut_to_8_bits(picture)

    values = _stored_values(picture, name)
    try:
        pixels = as_uint8(values)
    except ArgumentError:
        raise ImageError(
            f"{name} has {values.dtype} values from {values.min():g} to {values.max():g}, so black and white "
            "are not known. Save it with 8 or 16 bits, or as floats from 0 to 1."
        ) from None
    warn_if_contrast_is_lost(pixels, None if is_cut_to_8_bits else values, name)
    if pixels.shape[2] == 4 and channels != 4:
        _warn_if_drawn_in_alpha(pixels, name)

    if turned:
        pixels = turned.undo(pixels)
    if exif and (orientation := tiff_orientation if turned else orientation_of(picture)):
        pixels = orientation.apply(pixels)
    pixels = with_channels(pixels, channels, "rgb")
    if order == "bgr" and channels >= 3:
        # Plane by plane is several times faster than an index or a reversed view.
        return np.stack([pixels[:, :, plane] for plane in (2, 1, 0, 3)[:channels]], axis=2)
    return pixels if pixels.flags.writeable else pixels.copy()


def _is_cut_to_8_bits(picture: Any) -> bool:
    """Pillow has no modes for deep colour. A PNG or PPM shows its depth only until it is loaded."""
    if picture.mode.startswith("I") or picture.mode == "F":
        return False
    if picture.format == "TIFF":
        return bool(max(picture.tag_v2.get(_BITS_PER_SAMPLE, (1,))) > 8)
    layout = picture.tile[0][3] if getattr(picture, "tile", None) else None
    if picture.format == "PPM":
        return isinstance(layout, tuple) and layout[-1] > 255
    # JPEG 2000 does not show its depth at all.
    return picture.format == "JPEG2000" or (picture.format == "PNG" and ";16" in str(layout))


def _stored_values(picture: PIL.Image.Image, name: str) -> NDArray[Any]:
    """Grey, RGB or RGBA, with black as 0 and white as the largest value of the type."""
    tags = getattr(picture, "tag_v2", {})
    is_raw_planar = tags.get(_PLANAR) == _SEPARATE_PLANES and tags.get(_COMPRESSION, 1) == _UNCOMPRESSED
    if is_raw_planar and _is_cut_to_8_bits(picture):
        # Pillow would read the planes as 8-bit ones.
        raise ImageError(f"{name} has uncompressed 16-bit planes, which cannot be read. Convert it to PNG.")
    try:
        _make_room_for_tiff(picture)
        is_array_like = picture.mode.startswith("I") or picture.mode in ("F", "L", "RGB", "RGBA")
        values = np.asarray(picture if is_array_like else picture.convert("RGBA"))
    except MemoryError:
        raise
    except Exception as fault:  # Pillow's decoders raise many types on damaged files.
        raise ImageError(f"{name} is cut off or damaged ({fault}). Copy or download it again.") from None
    if picture.mode == "I":
        values = _narrowed(values, picture.format)
    elif picture.mode == "L" and tags.get(_SAMPLE_FORMAT) == (_SIGNED,):
        values = values ^ 0x80
    elif tags.get(_BITS_PER_SAMPLE) == (12,):
        values = values << 4 | values >> 8
    # Pillow inverts such a file only up to 8 bits.
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO and (picture.mode.startswith("I") or picture.mode == "F"):
        values = 1 - values if picture.mode == "F" else ~values
    return values


def _narrowed(values: NDArray[Any], file_format: str | None) -> NDArray[Any]:
    """No picture uses the range of 32-bit integers, so its values tell its depth, unless its format does."""
    for depth in (np.uint16,) if file_format in ("PNG", "PPM") else (np.uint8, np.uint16):
        if ((narrow := values.astype(depth)) == values).all():
            return narrow
    return values


def _warn_if_drawn_in_alpha(rgba: Pixels, name: str) -> None:
    """Drawing programs export black strokes on a transparent black background."""
    is_alike = (rgba[:: max(1, len(rgba) // 16), :, :3] == rgba[0, 0, :3]).all()
    if is_alike and np.ptp(rgba[:, :, 3]) > 0 and (rgba[:, :, :3] == rgba[0, 0, :3]).all():
        warn(
            f"{name} has one colour all over, and shows its picture only through transparency, which is "
            "dropped. Save it on a background.",
            topic="images that are drawn only in their transparency",
        )


def warn_of_unread_parts(picture: PIL.Image.Image, name: str) -> None:
    """For a file whose first picture has been read. It may leave `picture` at another."""
    try:
        message = _unread_parts(picture)
    except Exception:  # There are no more pages, or they are damaged, which does the first no harm.
        return
    if message:
        warn(f"{name} {message}", topic="images that are read only in part")


def _unread_parts(picture: Any) -> str | None:
    if picture.format in _ANIMATED_FORMATS and getattr(picture, "is_animated", False):
        return (
            "has several frames, and only the first is used. For all of them, convert it to a video: "
            "ffmpeg -i FILE clip.mp4"
        )
    if picture.format != "TIFF":
        return None
    if picture.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW:
        return "starts with a small preview, as raw photographs do, and only that is used. Export a JPEG."
    bands, used = picture.tag_v2.get(_SAMPLES_PER_PIXEL, 1), min(len(picture.getbands()), 3)
    # One more band is taken for alpha.
    if bands > max(used + 1, len(picture.getbands())):
        return (
            f"has {bands} bands, of which only {used} can be used. Save those that you want as an RGB image."
        )
    # Scanners and maps add previews and masks, which are no pages.
    for page in range(1, _MAX_PAGES_TO_INSPECT):
        picture.seek(page)
        if not picture.tag_v2.get(_SUBFILE_TYPE, 0) & (_PREVIEW | _MASK):
            return (
                "has several pages, and only the first is used. For all of them, save each as a file: "
                "magick FILE page-%d.png"
            )
    return None
