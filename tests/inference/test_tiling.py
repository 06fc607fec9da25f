"""Tiles find what the whole image is too coarse for, and each object comes out once."""

import numpy as np
import pytest

import duskdet
from duskdet._inference.tiling import OVERLAP, merge_tiles, plan_tiles
from toy_model import board, cells_of

ROW = np.dtype(
    [
        *((name, "f4") for name in ("x", "y", "w", "h", "score", "objectness")),
        ("class_id", "i4"),
        ("slot", "i4"),
    ]
)


@pytest.mark.parametrize(("width", "height"), [(1000, 700), (101, 100), (100, 5000), (30, 900)])
def test_tiles_cover_the_image_and_overlap(width, height):
    whole, *tiles = plan_tiles(width, height, (100, 100)).tolist()
    assert whole == [0, 0, width, height]
    for axis, length in enumerate((width, height)):
        spans = np.array(sorted({(tile[axis], tile[axis + 2]) for tile in tiles}))
        assert (spans[0, 0], spans[-1, 1]) == (0, length)
        assert (spans[:-1, 1] - spans[1:, 0] >= OVERLAP * 100).all()


def test_small_objects_are_found_once_each(toy):
    # Tiles start every 48 pixels, so some of these lie in two tiles or in four.
    cells = [("red", 0, 0), ("red", 6, 2), ("red", 7, 7), ("green", 13, 30), ("blue", 37, 37)]
    detector, image = toy.load(), board(*cells, width=304, height=304)
    assert len(detector.detect(image, threshold=0.5)) < 3
    assert sorted(cells_of(detector.detect(image, threshold=0.5, tile=True))) == sorted(cells)
    assert cells_of(detector.detect(image, tile=64, classes="blue")) == cells[-1:]


def test_an_image_within_one_tile_is_searched_as_without(toy):
    detector, image = toy.load(), board(("white", 3, 3))
    assert detector.detect(image, tile=500).to_json() == detector.detect(image).to_json()
    assert len(detector.detect(board(width=200), tile=64)) == 0


def seen_by_tiles(objects, views):
    """What a perfect detector sees of each (class, left, top, right, bottom) in each tile."""
    found = [np.zeros(0, ROW)]
    for view in views[1:]:
        rows = []
        for class_id, *edges in objects:
            near, far = np.maximum(edges[:2], view[:2]) - view[:2], np.minimum(edges[2:], view[2:]) - view[:2]
            if (far - near > 3).all():
                rows.append((*(near + far) / 200, *(far - near) / 100, 0.9, 0.9, class_id, 0))
        found.append(np.array(rows, ROW))
    return found


@pytest.mark.parametrize(
    "objects",
    [
        [(0, 90, 20, 110, 40)],
        [(0, 60, 20, 120, 40)],
        [(0, 10, 30, 390, 60)],
        [(0, 50, 50, 300, 280)],
        [(0, 70, 20, 88, 40), (0, 89, 20, 107, 40)],
        [(0, 90, 20, 110, 40), (1, 90, 20, 110, 40)],
    ],
    ids=["cut in one tile", "cut in both", "across five", "larger than a tile", "neighbours", "two classes"],
)
def test_fragments_join_across_seams(objects):
    views = plan_tiles(400, 400, (100, 100))
    merged = duskdet.Detections(merge_tiles(views, seen_by_tiles(objects, views), 0.45), (400, 400), "ab")
    np.testing.assert_allclose(sorted((one.class_id, *one.xyxy) for one in merged), objects, atol=0.01)


def test_too_many_tiles_are_refused(toy):
    with pytest.raises(duskdet.Error, match="the limit is 10,000"):
        toy.load().detect(board(width=2000, height=2000), tile=4)
