"""Which JPEGs are left to a GPU's engines to decode."""

from typing import Any, NamedTuple

from duskdet._image import jpeg
from duskdet._image.loading import FileContent, content_of, is_upright

_MIN_SIDE, _MAX_SIDE = 16, 8192


class GpuJpeg(NamedTuple):
    """It goes to the engine in the place of an array."""

    file: FileContent
    shape: tuple[int, int, int]

    @property
    def nbytes(self) -> int:
        """That its pixels will take."""
        return self.shape[0] * self.shape[1] * self.shape[2]


def leave_to_gpu(image: object, *, exif: bool) -> Any:
    """A `GpuJpeg`, or else something that `load_image` takes.

    The engines decode a cut-off file without complaint, so one that lacks its end stays on the CPU.
    """
    file = content_of(image)
    if file is None:
        return image
    is_whole = file.content.startswith(jpeg.START) and file.content.endswith(jpeg.END)
    header = jpeg.read_header(file.content) if is_whole else None
    if (
        header is None
        or not header.is_plain
        or not _MIN_SIDE <= min(header.width, header.height) <= max(header.width, header.height) <= _MAX_SIDE
        or (exif and header.has_exif and not is_upright(file))
    ):
        return file
    return GpuJpeg(file, (header.height, header.width, 3))
