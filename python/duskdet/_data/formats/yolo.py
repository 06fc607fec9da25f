"""Darknet's own labels, which Ultralytics has too: a .txt file for each image, and a list of names."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from duskdet._data.faults import Fault, Faults
from duskdet._data.labels import LabelLine, LabelReader, looks_like_label
from duskdet._data.source.annotations import Annotation, Labels, Reason, Shape
from duskdet._data.source.class_names import ClassNames
from duskdet._data.source.inventory import Source, is_chart, is_image
from duskdet._data.source.matching import EXACT, Match, Reference, stem_key
from duskdet._io.filekind import HEAD_BYTES, unicode_encoding
from duskdet._io.files import read_bytes
from duskdet._io.paths import label_candidates

_SHARED = Fault("Label files that two images share", "Both get its boxes. If that is wrong, rename one.")
_NO_BACKGROUND = Reason("without labels, in a folder of test images, masks or results", is_loss=False)
_NO_BACKGROUND_FOLDER = re.compile(
    r"(?<![a-z])(test(ing)?|unlabell?ed|predict(ions?)?|runs|results?|masks?)(?![a-z])"
)


def find_label_files(source: Source) -> dict[Path, list[Path]]:
    """Each label file, with the images that have it in one of Darknet's places. Others have none."""
    images_of = defaultdict(list)
    for image in source.images:
        for place in label_candidates(image):
            if place in source.files or _is_unlisted(place, source):
                images_of[place].append(image)
    for path in source.with_suffix(".txt"):
        if path not in images_of and not path.name.startswith("anchors"):
            line = _first_line(path)
            if looks_like_label(line) or (source.index.has_stem(path.stem) and not is_image(Path(line))):
                images_of[path] = []
    return images_of


def _is_unlisted(place: Path, source: Source) -> bool:
    """Labels may lie beside a source that is a folder of images, or be hidden like the image of a list."""
    is_searched = place.is_relative_to(source.root) and not source.is_hidden(place)
    return not is_searched and source.may_read(place) and place.is_file()


def _first_line(path: Path) -> str:
    head = read_bytes(path, HEAD_BYTES)
    lines = head.decode(unicode_encoding(head), "ignore").splitlines()
    return next((line.strip() for line in lines if line.strip() and not line.startswith("#")), "")


def read(
    images_of: Mapping[Path, list[Path]],
    source: Source,
    names: ClassNames,
    has_keypoints: bool,
    faults: Faults,
) -> Labels:
    reader, lenient = (
        LabelReader(len(names.names), own, "keypoints" if has_keypoints else "polygons")
        for own in (faults, Faults())
    )
    annotations = []
    for path, images in images_of.items():
        # A fault in a file that is left out anyway need not stop the import.
        has_image = images or any(map(source.index.has_stem, Reference(path, path.stem).names()))
        lines = (reader if has_image else lenient).lines(path)
        if images[1:]:
            faults.add(_SHARED, f"{path} goes with {images[0]} and {images[1]}")
        # The earlier place wins, as it does in training.
        matches: list[Match | None] = [
            Match([image], (*EXACT, -label_candidates(image).index(path))) for image in images
        ]
        for match in matches or [None]:
            annotations.append(_annotation(path, list(map(_shape, lines)), match))
    reader.finish(source.given, f"Correct them, or name every class: {names.origin} has {len(names.names)}.")
    return Labels(list(images_of), annotations, names.names, names.origin)


def backgrounds(
    annotations: Sequence[Annotation], source: Source, unread: Collection[Path]
) -> list[Annotation]:
    """The images that no label file means. One that has a file in another layout is no background."""
    claimed = {image for one in annotations if one.match for image in one.match.images}
    labelled_folders = {image.parent for image in claimed}
    otherwise_labelled = {stem_key(path.stem) for path in unread}
    found = []
    for image in source.images:
        if image not in claimed and stem_key(image.name) not in otherwise_labelled and not is_chart(image):
            found.append(one := _annotation(None, [], Match([image], EXACT)))
            folders = str(image.parent).removeprefix(str(source.root)).lower()
            if image.parent not in labelled_folders and _NO_BACKGROUND_FOLDER.search(folders):
                one.leave_out(_NO_BACKGROUND)
    return found


def _annotation(path: Path | None, shapes: list[Shape], match: Match | None) -> Annotation:
    named = path or (match.images[0] if match else Path())
    reference = Reference(named, named.stem, is_by_stem=True)
    return Annotation(path, reference, shapes, in_fractions=True, is_clipped=False, match=match)


def _shape(line: LabelLine) -> Shape:
    class_id, x, y, width, height = line.box
    edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Shape(int(class_id), edges, is_outline=line.is_polygon)
