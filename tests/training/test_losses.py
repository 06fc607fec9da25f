"""Each head's gradients and cost, under random combinations of all its keys."""

import numpy as np
import pytest

import reference_losses
from backends import assert_close
from duskdet._errors import CfgError
from training_tools import BEST_CPU, cfg_of, differentiate, on_each_device

WIDTH, HEIGHT, STRIDE, CLASSES = 32, 24, 8, 3
ANCHORS = np.array([[5, 7], [9, 8], [10, 15], [18, 13]])
OVERLAPS = ["iou", "giou", "diou", "ciou"]

YOLO_KEYS = {
    "scale_x_y": [1, 1.2],
    "ignore_thresh": [0.2, 0.5],
    "truth_thresh": [1, 0.4],
    "iou_thresh": [1, 0.3],
    "iou_thresh_kind": OVERLAPS,
    "iou_loss": ["mse", "mse", *OVERLAPS],
    "iou_normalizer": [0.75, 0.07],
    "obj_normalizer": [1, 0.4],
    "cls_normalizer": [0.6],
    "delta_normalizer": [1, 3],
    "max_delta": [100, 1.5],
    "objectness_smooth": [0, 1],
    "label_smooth_eps": [0, 0.1],
    "counters_per_class": [None, (10, 30, 5)],
}
KEYS = {
    "yolo": YOLO_KEYS | {"new_coords": [0, 1], "focal_loss": [0, 0, 1], "show_details": [1, 1, 0]},
    "Gaussian_yolo": YOLO_KEYS
    | {"uc_normalizer": [1, 0.3], "yolo_point": ["center", "left_top", "right_bottom"]},
    "region": {
        "thresh": [0.2, 0.6],
        **dict.fromkeys(("object_scale", "noobject_scale", "class_scale", "coord_scale"), (1, 2.5)),
        **dict.fromkeys(("bias_match", "rescore", "softmax", "focal_loss"), (0, 1)),
    },
}


def listed(value):
    return ",".join(map(str, np.ravel(value)))


def run_head(backend, kind, keys, raw, boxes, seen=0):
    """A pool that picks one pixel of each block stands in for a network's body."""
    x = raw.reshape(1, -1, *raw.shape[2:]).repeat(STRIDE, 2).repeat(STRIDE, 3)
    text = cfg_of(
        f"net width={WIDTH} height={HEIGHT} channels={x.shape[1]}",
        f"maxpool size=1 stride={STRIDE}",
        " ".join([kind, *(f"{key}={listed(value)}" for key, value in keys.items())]),
    )
    found = differentiate(backend, text, [], x, boxes=boxes, seen=seen)
    return found["output_gradients"][0].reshape(raw.shape), found["cost"]


@on_each_device
@pytest.mark.parametrize("kind", KEYS)
def test_a_head_follows_darknets_rules(backend, kind):
    for seed in range(40):
        random = np.random.default_rng(seed)
        keys = {key: choices[random.integers(len(choices))] for key, choices in KEYS[kind].items()}
        keys = {key: value for key, value in keys.items() if value is not None} | {
            "classes": CLASSES,
            "num": 4,
        }
        mask, entries = [1, 2, 3], CLASSES + (9 if kind == "Gaussian_yolo" else 5)
        raw = random.normal(
            0, 0.8, (4 if kind == "region" else 3, entries, HEIGHT // STRIDE, WIDTH // STRIDE)
        )
        raw[:, -CLASSES:] -= 1
        raw = (
            (reference_losses.sigmoid(raw) if keys.get("new_coords") else raw)
            .astype(np.float32)
            .astype(float)
        )
        # So many boxes on so small a grid that slots are claimed twice. One lies on the far edge.
        boxes = random.uniform([0, 0, 0, 0, 0.1, 0.1], [0, CLASSES, 1, 1, 0.6, 0.6], (12, 6)).astype(
            np.float32
        )
        boxes[:, 1], boxes[0, 2] = boxes[:, 1].astype(int), 1
        truths = [(int(row[1]), row[2:].astype(float)) for row in boxes]
        anchors, seen = ANCHORS / [WIDTH, HEIGHT], random.choice([64, 12_800])

        if kind == "region":
            keys |= {"anchors": ANCHORS / STRIDE, "focal_loss": keys["focal_loss"] * keys["softmax"]}
            expected, cost = reference_losses.region(raw, anchors, keys, truths, seen)
        else:
            keys |= {"anchors": ANCHORS, "mask": mask}
            expected, cost = reference_losses.Yolo(raw, anchors, mask, keys, kind != "yolo").run(truths)
        found, found_cost = run_head(backend, kind, keys, raw, boxes, seen)
        assert np.allclose(found, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max()), (seed, keys)
        assert found_cost == pytest.approx(cost, rel=1e-4), (seed, keys)


def test_map_renumbers_the_classes_of_the_truths(tmp_path):
    raw, path = np.random.default_rng(0).normal(size=(4, 8, 3, 4)), tmp_path / "classes.map"
    keys = {"classes": CLASSES, "num": 4, "anchors": ANCHORS}
    path.write_text("2\n0\n1\n")
    mapped, _ = run_head(BEST_CPU, "yolo", keys | {"map": path}, raw, [[0, 0, 0.4, 0.4, 0.3, 0.3]])
    assert_close(mapped, run_head(BEST_CPU, "yolo", keys, raw, [[0, 2, 0.4, 0.4, 0.3, 0.3]])[0], 0)

    path.write_text("2\n0\n7\n")
    with pytest.raises(CfgError, match=r"test.cfg:\d+: .* from 0 to 2 for each"):
        run_head(BEST_CPU, "yolo", keys | {"map": path}, raw, [])
