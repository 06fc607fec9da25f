"""Tiles find what the whole image is too coarse for, and each object comes out once."""

import numpy as np
import pytest

import duskdet
from duskdet._geometry import areas, intersections
from duskdet._inference.box_pairs import overlapping_pairs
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


def test_an_image_within_one_tile_gives_the_same_boxes_as_without(toy):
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


@pytest.mark.parametrize("seed", range(4))
def test_an_object_has_one_box_although_each_tile_misses_its_edges(seed):
    random, views = np.random.default_rng(seed), plan_tiles(400, 400, (100, 100))
    for _ in range(25):
        size = np.exp(random.uniform(np.log(10), np.log(250), 2))
        corner = random.uniform(0, 400 - size)
        edges = np.array([*corner, *corner + size])
        found = seen_by_tiles([(0, *edges)], views)
        for rows in found:
            for centre, side in ("xw", "yh"):
                near, far = random.uniform(-0.04, 0.04, (2, len(rows))) * rows[side]
                rows[centre] += (near + far) / 2
                rows[side] += far - near
            rows["score"] = random.uniform(0.3, 1, len(rows))
        (merged,) = duskdet.Detections(merge_tiles(views, found, 0.45), (400, 400), "a").xyxy
        assert (abs(merged - edges) < 0.2 * np.tile(size, 2)).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_grid_finds_the_pairs_that_comparing_all_boxes_does(seed):
    random = np.random.default_rng(seed)
    corners = random.uniform(-50, 1000, (600, 2))
    boxes = np.hstack([corners, corners + np.exp(random.uniform(-1, 6.5, (600, 2)))]).astype(np.float32)
    boxes[0, 2], boxes[1, 3] = boxes[0, 0], np.nan
    class_id = random.integers(0, 3, 600, np.int32)
    meet = (areas(intersections(boxes[:, None], boxes)) > 0) & (class_id[:, None] == class_id)
    pairs = np.hstack([np.sort(chunk, axis=0) for chunk in overlapping_pairs(boxes, class_id)])
    assert sorted(pairs.T.tolist()) == np.argwhere(np.triu(meet, 1)).tolist()


def test_too_many_tiles_are_refused(toy):
    with pytest.raises(duskdet.Error, match="the limit is 10,000"):
        toy.load().detect(board(width=2000, height=2000), tile=4)
