"""Measure what tiles gain on a large image: a montage of the first images of FDDB's folds 9 and 10.

python tools/benchmarks/benchmark_tiling.py CFG WEIGHTS FDDB_FOLDER [--grid 10] [--picture montage.png]
"""

import argparse
import time
from pathlib import Path

import numpy as np

import duskdet
from duskdet._data.formats import fddb
from duskdet._geometry import Floats, overlaps
from duskdet._image.drawing import encode_image
from duskdet._image.loading import load_image
from duskdet._image.pixels import Pixels

CELL = 450
"""The longest side of FDDB's images."""
MIN_OVERLAP = 0.5


def montage(folder: Path, grid: int) -> tuple[Pixels, Floats, list[tuple[Pixels, tuple[int, int]]]]:
    """The large image, the edges of its faces, and each part with its left and top."""
    canvas = np.full((grid * CELL, grid * CELL, 3), 128, np.uint8)
    faces, parts = [], []
    folds = fddb.find_folds(folder.rglob("*.txt"))
    photos = [entry for fold in fddb.VALIDATION_FOLDS for entry in fddb.read_ellipses(folds[fold]).items()]
    years = next(folder.rglob("2002")).parent
    for index, (name, ellipses) in enumerate(photos[: grid * grid]):
        image, (row, column) = load_image(years / f"{name}.jpg"), divmod(index, grid)
        (height, width), left, top = image.shape[:2], column * CELL, row * CELL
        canvas[top : top + height, left : left + width] = image
        faces.append(fddb.bounds(ellipses).clip(0, (width, height) * 2) + (left, top) * 2)
        parts.append((image, (left, top)))
    return canvas, np.concatenate(faces), parts


def report(name: str, boxes: Floats, faces: Floats, seconds: float) -> None:
    """`boxes` come best first, and each takes the free face that it overlaps most."""
    free = np.ones(len(faces), bool)
    for shares in overlaps(boxes, faces):
        best = np.argmax(shares * free)
        free[best] &= shares[best] <= MIN_OVERLAP
    found = int((~free).sum())
    print(f"{name:24}{found / len(faces):8.1%}{len(boxes) - found:13}{seconds:10.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cfg")
    parser.add_argument("weights")
    parser.add_argument("fddb", type=Path)
    parser.add_argument("--grid", type=int, default=10, help="images along each side")
    parser.add_argument("--picture", type=Path, help="write the last result as a picture")
    args = parser.parse_args()
    detector = duskdet.Detector(args.cfg, args.weights, ["face"])
    image, faces, parts = montage(args.fddb, args.grid)
    print(f"{image.shape[1]}×{image.shape[0]} pixels, {len(faces)} faces, {detector}")
    print(f"{'':24}{'recall':>8}{'false boxes':>13}{'seconds':>10}")

    start = time.perf_counter()
    boxes = [detector.detect(part).xyxy.astype(np.float64) + corner * 2 for part, corner in parts]
    report("each part alone", np.concatenate(boxes), faces, time.perf_counter() - start)
    for tile in (None, 2 * detector.size[0], detector.size[0]):
        start = time.perf_counter()
        found = detector.detect(image, tile=tile)
        report(f"tile={tile}", found.xyxy.astype(np.float64), faces, time.perf_counter() - start)
    if args.picture:
        args.picture.write_bytes(encode_image(found.draw(image), args.picture.suffix))


if __name__ == "__main__":
    main()
