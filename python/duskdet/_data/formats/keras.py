"""Roboflow's export for YOLO in Keras: each line has an image and its `left,top,right,bottom,class` boxes."""

import re
from collections.abc import Iterable
from pathlib import Path

from duskdet._data.source.annotations import Annotation, Labels, Shape, number
from duskdet._data.source.class_names import ClassNames
from duskdet._data.source.inventory import is_image
from duskdet._data.source.matching import Reference
from duskdet._errors import DataError
from duskdet._io.text import read_lines

FILE_NAME = "_annotations.txt"
_BOX = re.compile(r"(?:-?\d+(?:\.\d+)?,){4}\d{1,9}")


def read(paths: Iterable[Path], names: ClassNames) -> Labels:
    files = list(paths)
    annotations = [
        _read_line(path, f"{path}:{line}", text, names) for path in files for line, text in read_lines(path)
    ]
    return Labels(files, annotations, names.names, names.origin)


def _read_line(path: Path, where: str, text: str, names: ClassNames) -> Annotation:
    words, shapes = text.split(), list[Shape]()
    while words and _BOX.fullmatch(words[-1]):
        left, top, right, bottom, class_id = map(number, words.pop().split(","))
        if class_id >= len(names.names):
            raise DataError(
                f"{where}: class {class_id:g} has no name, as {names.origin} has {len(names.names)}."
            )
        shapes.append(Shape(int(class_id), (left, top, right, bottom)))
    if not is_image(Path(image := " ".join(words))):
        raise DataError(f"{where}: each line needs an image, and `left,top,right,bottom,class` for each box.")
    return Annotation(path, Reference(path, image), shapes[::-1])
