"""Which way up an image is. EXIF alone says so, as in OpenCV and in browsers."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from duskdet._image.pixels import Pixels

if TYPE_CHECKING:
    import PIL.Image

_ORIENTATION_TAG = 0x0112


class Orientation(NamedTuple):
    """How stored pixels become upright: transposed or not, and then read with these steps."""

    transposes: bool
    row_step: int
    column_step: int

    def apply(self, pixels: Pixels) -> Pixels:
        return (pixels.swapaxes(0, 1) if self.transposes else pixels)[:: self.row_step, :: self.column_step]

    def undo(self, pixels: Pixels) -> Pixels:
        unmirrored = pixels[:: self.row_step, :: self.column_step]
        return unmirrored.swapaxes(0, 1) if self.transposes else unmirrored


# 1 is upright, and any other value means nothing.
_ORIENTATIONS: dict[object, Orientation] = {
    2: Orientation(False, 1, -1),
    3: Orientation(False, -1, -1),
    4: Orientation(False, -1, 1),
    5: Orientation(True, 1, 1),
    6: Orientation(True, 1, -1),
    7: Orientation(True, -1, -1),
    8: Orientation(True, -1, 1),
}


def orientation_of(picture: PIL.Image.Image) -> Orientation | None:
    """None if the stored pixels are upright."""
    from PIL import Image

    by_pillow = _orientation_by_pillow(picture)
    # Where EXIF has no orientation, Pillow takes that of XMP, which editors leave behind after a rotation.
    without_xmp = {key: value for key, value in picture.info.items() if "xmp" not in str(key).lower()}
    if by_pillow is None or len(without_xmp) == len(picture.info):
        return by_pillow
    if (tiff_tags := getattr(picture, "tag_v2", None)) is not None:
        return by_pillow if _ORIENTATION_TAG in tiff_tags else None
    metadata = Image.new("L", (1, 1))
    metadata.info = without_xmp
    return _orientation_by_pillow(metadata)


def turn_on_loading(picture: PIL.Image.Image) -> Orientation | None:
    """What Pillow will do to the pixels unasked. It turns a TIFF as it loads it, and then drops the tag."""
    return _orientation_by_pillow(picture) if picture.format == "TIFF" else None


def _orientation_by_pillow(picture: PIL.Image.Image) -> Orientation | None:
    try:
        return _ORIENTATIONS.get(picture.getexif().get(_ORIENTATION_TAG))
    except MemoryError:
        raise
    except Exception:  # Damaged metadata says nothing, and the pixels may still be good.
        return None
