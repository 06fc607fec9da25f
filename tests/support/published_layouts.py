"""Tiny sets in the layouts that `duskdet init` reads. Each is written to source/ in the working folder."""

import json
from pathlib import Path

import cv2
import numpy as np

EDGES = ("xmin", "ymin", "xmax", "ymax")
WIDTH, HEIGHT = 100, 50
# Each image has a cat, whose size depends on the image's number, and this dog.
DOG = [1, 0.7, 0.5, 0.2, 0.4]


def write_image(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.zeros((HEIGHT, WIDTH, 3), np.uint8))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def objects(number):
    """Name and edges in pixels."""
    return [("cat", 0, 0, 10 + 2 * number, 20), ("dog", 60, 15, 80, 35)]


def voc_source(count=10, difficult=0):
    for number in range(count):
        write_image(f"source/JPEGImages/{number}.jpg")
        entries = "".join(
            f"<object><name>{name}</name><difficult>{difficult * (name == 'dog')}</difficult><bndbox>"
            + "".join(f"<{tag}>{edge + 1}</{tag}>" for tag, edge in zip(EDGES, edges, strict=True))
            + "</bndbox></object>"
            for name, *edges in objects(number)
        )
        write(f"source/Annotations/{number}.xml", f"<annotation>{entries}</annotation>")


def coco_source():
    ids = {"cat": 3, "dog": 17}
    for part, numbers in (("train2017", range(8)), ("val2017", range(8, 10))):
        for number in numbers:
            write_image(f"source/{part}/{number}.jpg")
        document = {
            "categories": [{"id": id, "name": name} for name, id in ids.items()],
            "images": [{"id": n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for n in numbers],
            "annotations": [
                {"image_id": n, "category_id": ids[name], "bbox": [left, top, right - left, bottom - top]}
                for n in numbers
                for name, left, top, right, bottom in objects(n)
            ],
        }
        write(f"source/annotations/instances_{part}.json", json.dumps(document))


def yolo_source():
    write("source/data.yaml", "names:\n  0: cat\n  1: dog\n")
    for number in range(10):
        part, width = "train" if number < 8 else "val", 0.1 + number / 50
        write_image(f"source/images/{part}/{number}.jpg")
        write(
            f"source/labels/{part}/{number}.txt", f"0 {width / 2} 0.2 {width} 0.4\n{' '.join(map(str, DOG))}"
        )


def fddb_source():
    for fold in range(1, 11):
        write_image(f"source/originalPics/2002/img_{fold}.jpg")
        ellipse = f"20 {fold} {np.pi / 2} 50 10  1"
        write(f"source/FDDB-folds/FDDB-fold-{fold:02}-ellipseList.txt", f"2002/img_{fold}\n1\n{ellipse}\n")
