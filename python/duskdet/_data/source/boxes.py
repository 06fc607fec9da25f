"""From the edges that a label file has to boxes in fractions of the upright image."""

import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from duskdet import _core
from duskdet._data.faults import Fault, Faults
from duskdet._data.labels import MAX_BOXES, MAX_OVERHANG
from duskdet._data.source.annotations import CROWD, DIFFICULT, Annotation, Reason, Shape, Size, kept
from duskdet._data.source.orientation import turn_upright
from duskdet._errors import DataError, Error
from duskdet._image.loading import exif_orientation, load_image
from duskdet._image.orientation import Orientation

UNREADABLE = Reason("with a damaged image")
_NO_AREA = Reason("of zero width or height", "A box outside its image has none left.")
_REPEATED = Reason("repeated in their image", "Each counts once.")

_RESIZED = Fault(
    "Images whose size is not the one that their labels state",
    "They seem to have been resized since, so the boxes are scaled with them.",
)
_MISSTATED = Fault(
    "Images whose size is not the one that their labels state",
    "The stated size is ignored, and the boxes are taken as pixels of the image as it is.",
)
_CLIPPED = Fault(
    "Boxes that reach beyond the image", "They are clipped. Check that the labels are this image's."
)
_CROWDED = Fault(f"Images with over {MAX_BOXES:,} boxes", "Cut them into tiles.", fatal=True)
# Label files have six decimals.
_DECIMALS = 6
# Tools differ on whether pixels count from 0 or from 1, and on whether the last one belongs to the box.
_ROUNDING_PIXELS = 2
# Each holds a whole image.
_MAX_THREADS = 8


def measure_images(annotations: Sequence[Annotation], faults: Faults) -> None:
    """Read each image, and settle which size and way up its boxes refer to."""
    wanted = kept(annotations)
    with ThreadPoolExecutor(min(_core.default_threads(), _MAX_THREADS)) as pool:
        found = zip(wanted, pool.map(_measure, wanted), strict=True)
        turn_upright({one: orientation for one, orientation in found if orientation}, faults)

    mismatched = defaultdict(list)
    for one in kept(annotations):
        if one.stated_size not in (None, one.size):
            mismatched[one.stated_size, one.size].append(one)
    for (stated, real), group in mismatched.items():
        assert stated is not None
        is_resized = group[0].in_fractions or _is_resized(group, stated, real)
        for one in group:
            sizes = f"{stated[0]:g}x{stated[1]:g}, but {one.image} is {real[0]}x{real[1]}"
            faults.add(_RESIZED if is_resized else _MISSTATED, f"{one.where} states {sizes}")
            one.stated_size = stated if is_resized else None


def _measure(annotation: Annotation) -> Orientation | None:
    """Set its size. Only decoding shows that an image is cut off, and decoding to grey is the cheapest."""
    try:
        height, width = load_image(annotation.image, channels=1).shape[:2]
        annotation.size = width, height
        # Darknet's fractions refer to the upright image by definition.
        if annotation.stated_size or not annotation.in_fractions:
            return exif_orientation(annotation.image)
    except Error as error:
        annotation.leave_out(UNREADABLE, str(error))
    return None


def _is_resized(annotations: Sequence[Annotation], stated: Size, real: Size) -> bool:
    """Boxes that fit only one of the sizes decide. Otherwise a resized image has kept its proportions."""
    edges = [shape.edges for one in annotations for shape in one.shapes]
    fits_stated, fits_real = (
        all(max(right - width, bottom - height) <= _ROUNDING_PIXELS for _, _, right, bottom in edges)
        for width, height in (stated, real)
    )
    if fits_stated != fits_real:
        return fits_stated
    return math.isclose(stated[0] / stated[1], real[0] / real[1], rel_tol=0.02)


def box_of(shape: Shape, annotation: Annotation) -> tuple[float, float, float, float]:
    """Its cx, cy, w, h in fractions of the image."""
    left, top, right, bottom = shape.edges
    if annotation.is_clipped:
        width, height = (1, 1) if annotation.in_fractions else annotation.stated_size or annotation.size
        left, right = (min(max(x / width, 0), 1) for x in (left, right))
        top, bottom = (min(max(y / height, 0), 1) for y in (top, bottom))
    return (left + right) / 2, (top + bottom) / 2, abs(right - left), abs(bottom - top)


def check_boxes(annotations: Sequence[Annotation], faults: Faults) -> None:
    """Leave out the boxes that training could not use."""
    in_pixels = [
        (one, shape) for one in kept(annotations) if not one.in_fractions for shape in one.kept_shapes
    ]
    if in_pixels and all(max(shape.edges) <= 1 for _, shape in in_pixels):
        raise DataError(
            f"{in_pixels[0][0].where}: every box of the set lies within the first pixel, so they look like "
            "fractions of the image. Multiply them by its width and height."
        )
    for one in kept(annotations):
        seen = set()
        for shape in one.shapes:
            if shape.left_out not in (None, DIFFICULT, CROWD):
                continue
            box = tuple(round(value, _DECIMALS) for value in box_of(shape, one))
            if min(box[2:]) == 0:
                shape.left_out = _NO_AREA
            elif (key := (shape.label, shape.left_out, box)) in seen:
                shape.left_out = _REPEATED
            else:
                seen.add(key)
                if not one.in_fractions and _overhangs(shape, one.stated_size or one.size):
                    faults.add(_CLIPPED, f"{one.where}: {describe(shape)}")
        if len(seen) > MAX_BOXES:
            faults.add(_CROWDED, f"{one.where} has {len(seen):,}")


def _overhangs(shape: Shape, size: Size) -> bool:
    left, top, right, bottom = shape.edges
    return not shape.is_outline and any(
        max(-low, high - side) > max(_ROUNDING_PIXELS, MAX_OVERHANG * side)
        for low, high, side in ((left, right, size[0]), (top, bottom, size[1]))
    )


def describe(shape: Shape) -> str:
    label = shape.label if isinstance(shape.label, str) else f"class {shape.label}"
    return "{} from ({:g}, {:g}) to ({:g}, {:g})".format(label, *shape.edges) if any(shape.edges) else label
