"""The metrics, on cases worked out in full and against other scorers."""

import numpy as np
import pytest

from duskdet._evaluation.metrics import coco, darknet, fddb
from duskdet._evaluation.metrics.boxes import Predictions, precision_recall_curve
from duskdet._geometry import Truths, areas

A, B, FAR = [0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 60, 60]


def truths(*rows, ignored=()):
    """Rows of class, left, top, right, bottom."""
    table = np.array(rows, float).reshape(-1, 5)
    flags = np.isin(np.arange(len(table)), ignored)
    return Truths(table[:, 1:], table[:, 0].astype(int), flags, areas(table[:, 1:]))


def predictions(*rows):
    """Rows of class, score, left, top, right, bottom."""
    table = np.array(rows, float).reshape(-1, 6)
    return Predictions(table[:, 2:], table[:, 0].astype(int), table[:, 1])


@pytest.mark.parametrize(("points", "expected"), [(0, (1 + 2 / 3) / 2), (11, (6 + 5 * 2 / 3) / 11)])
def test_average_precision_of_hit_miss_hit(points, expected):
    found = predictions([0, 0.9, *A], [0, 0.8, *FAR], [0, 0.7, *B])
    (curve,) = darknet.rank([truths([0, *A], [0, *B])], [found], 1, 0.5).curves()
    assert curve.average_precision(points) == pytest.approx(expected)


@pytest.mark.parametrize("points", [11, 101])
def test_a_recall_that_equals_a_point_reaches_it(points):
    for found in range(1, points):
        curve = precision_recall_curve(np.ones(found, bool), points - 1)
        assert curve.average_precision(points) == pytest.approx((found + 1) / points)


def test_the_strongest_claim_wins_whatever_the_order():
    ranking = darknet.rank([truths([0, *A])], [predictions([0, 0.3, *A], [0, 0.9, *A])], 1, 0.5)
    assert ranking.score.tolist() == [0.9, 0.3]
    assert ranking.true_positive.tolist() == [True, False]


def test_a_second_claim_does_not_move_on_to_a_neighbour():
    scene = truths([0, *A], [0, 1, 0, 11, 10])
    assert darknet.rank(
        [scene], [predictions([0, 0.9, *A], [0, 0.8, *A])], 1, 0.5
    ).true_positive.tolist() == [True, False]


def test_a_match_needs_the_class_and_more_than_the_threshold():
    found = predictions([1, 0.9, *A], [0, 0.8, 0, 0, 10, 5])
    assert not darknet.rank([truths([0, *A])], [found], 2, 0.5).true_positive.any()


def test_difficult_objects_neither_earn_nor_cost():
    scene = truths([0, *A], [0, *B], ignored=[1])
    ranking = darknet.rank([scene], [predictions([0, 0.9, *B], [0, 0.8, *A])], 1, 0.5)
    assert ranking.true_positive.tolist() == [True]
    assert ranking.truths.tolist() == [1]


def test_boxes_on_a_background_are_false():
    found = [predictions([0, 0.9, *A]), predictions([0, 0.8, *A])]
    (curve,) = darknet.rank([truths(), truths([0, *A])], found, 1, 0.5).curves()
    assert curve.average_precision(0) == 0.5


def test_no_detections_score_zero():
    scene, nothing = [truths([0, *A])], [predictions()]
    (curve,) = darknet.rank(scene, nothing, 1, 0.5).curves()
    assert curve.average_precision(0) == curve.average_precision(101) == 0
    assert coco.score(scene, nothing, 1).figures["AP"] == 0
    assert fddb.discrete_roc([fddb.Faces(np.array([[5.0, 4, 0, 9, 9]]), 20, 20)], nothing).rate_at(10) == 0


def random_scene(rng, classes):
    """Crowds, all sizes, tied scores and overlaps, and at times more detections than COCO takes."""
    count = rng.integers(0, 12)
    origin, size = rng.integers(0, 20, (count, 2)) * 8.0, rng.integers(1, 20, (count, 2)) * 8.0
    xyxy = np.hstack([origin, origin + size])
    class_id = rng.integers(0, classes - 1, count)
    truth = Truths(xyxy, class_id, rng.random(count) < 0.15, areas(xyxy) * rng.choice([0.6, 1], count))
    copies = rng.integers(0, count, rng.choice([3, 20, 400])) if count else np.zeros(0, int)
    moved = xyxy[copies] + rng.integers(-3, 4, (len(copies), 4)) * np.tile(size[copies], 2) / 16
    named = np.where(rng.random(len(copies)) < 0.9, class_id[copies], classes - 1)
    return truth, Predictions(moved, named, rng.random(len(copies)).round(2))


@pytest.mark.parametrize("seed", range(4))
def test_coco_figures_equal_those_of_pycocotools(seed):
    tools = pytest.importorskip("pycocotools.coco")
    evaluation = pytest.importorskip("pycocotools.cocoeval")
    rng = np.random.default_rng(seed)
    scenes, found = zip(*(random_scene(rng, 4) for _ in range(20)), strict=True)

    def record(image, class_id, xyxy, **more):
        box = [*xyxy[:2].tolist(), *(xyxy[2:] - xyxy[:2]).tolist()]
        return {"image_id": image, "category_id": int(class_id), "bbox": box, **more}

    objects = [
        record(image, scene.class_id[i], scene.xyxy[i], area=scene.area[i], iscrowd=int(scene.ignored[i]))
        for image, scene in enumerate(scenes)
        for i in range(len(scene.area))
    ]
    ground = tools.COCO()
    ground.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(scenes))],
        "categories": [{"id": class_id} for class_id in range(4)],
        "annotations": [{"id": number, **entry} for number, entry in enumerate(objects, 1)],
    }
    ground.createIndex()
    results = [
        record(image, predicted.class_id[i], predicted.xyxy[i], score=predicted.score[i])
        for image, predicted in enumerate(found)
        for i in range(len(predicted.score))
    ]
    oracle = evaluation.COCOeval(ground, ground.loadRes(results), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()

    scores = coco.score(scenes, found, 4)
    assert list(scores.figures.values()) == pytest.approx(list(oracle.stats), abs=1e-9)
    assert scores.class_ap[3] is None


def test_fddb_matches_one_to_one_and_counts_the_rest_as_false():
    faces = fddb.Faces(np.array([[20.0, 15, np.pi / 2, 30, 30], [20, 15, np.pi / 2, 80, 30]]), 120, 60)
    left, right = [15, 10, 45, 50], [65, 10, 95, 50]
    roc = fddb.discrete_roc([faces], [predictions([0, 0.9, *left], [0, 0.8, *left], [0, 0.7, *right])])
    assert roc.false_positives.tolist() == [0, 1, 1]
    assert roc.rate.tolist() == [0.5, 0.5, 1]
    assert (roc.rate_at(0), roc.rate_at(1)) == (0.5, 1)
