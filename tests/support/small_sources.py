"""Tiny labelled sets under source/, and what `init` makes of them under out/."""

import json
from pathlib import Path

import numpy as np

from exports import NAMES, Photo, coco_text, lines, voc_text, yolo_text
from labelled_sets import command, shapes_cfg
from published_layouts import write

CAT = NAMES.index("cat")


def photo(number, stem=None):
    """100 by 50, with one cat."""
    pixels = np.random.default_rng(number).integers(0, 256, (50, 100, 3), np.uint8)
    return Photo(stem or str(number), "", pixels, [("cat", 10, 10, 30 + number % 50, 30)])


def yolo_folder(folder, numbers):
    for one in map(photo, numbers):
        one.save(f"source/{folder}")
        write(f"source/{folder}/{one.stem}.txt", yolo_text(one))
    write("source/classes.txt", lines(NAMES))


def voc_folder(numbers):
    for one in map(photo, numbers):
        one.save("source/JPEGImages")
        write(f"source/Annotations/{one.stem}.xml", voc_text(one))


def coco_file(name, numbers, edit=lambda document: None):
    photos = list(map(photo, numbers))
    for one in photos:
        one.save("source/images")
    edit(document := json.loads(coco_text(photos)))
    write(f"source/{name}", json.dumps(document))


def init(*flags, source="source"):
    write("small.cfg", shapes_cfg())
    return command("init", source, "out", "--model", "small.cfg", *flags)


def stems(part):
    return sorted(int(Path(line).stem) for line in Path(f"out/{part}.txt").read_text().splitlines())


def edges_of(stem):
    """Class, left, top, right, bottom of each box, in the pixels of a `photo`."""
    rows = np.loadtxt(next(Path("out/images").rglob(f"{stem}.txt")), ndmin=2)
    centres, sides = rows[:, 1:3] * (100, 50), rows[:, 3:] * (100, 50)
    return np.hstack([rows[:, :1], centres - sides / 2, centres + sides / 2]).round(2).tolist()


def refusal(result):
    assert result.status != 0 and not Path("out").exists() and not list(Path().glob(".duskdet*"))
    return result.err
