"""Published models give Darknet's boxes through the public interface, on every back end."""

import json

import numpy as np
import pytest

import duskdet
from backends import REFERENCE, SCORE_MARGIN, on_every_backend, unmatched
from duskdet._cli import main
from reference_cases import files

THRESHOLD = 0.25


def model_files(folder):
    return [folder / f"model.{suffix}" for suffix in ("cfg", "weights", "names")]


def unclipped_rows(found):
    return np.column_stack(
        [found.class_id, found.confidence, duskdet._core.edges(found._rows, *found.image_size, clip=False)]
    )


def overlaps(row, others):
    near, far = np.maximum(row[2:4], others[:, 2:4]), np.minimum(row[4:], others[:, 4:])
    common = (far - near).clip(0).prod(axis=1)
    return common / ((row[4:] - row[2:4]).prod() + (others[:, 4:] - others[:, 2:4]).prod(axis=1) - common)


def lost_objects(rows, others, margin):
    """Clear objects of `rows` that `others` lacks. NMS may keep either of two boxes of nearly one score."""
    return [
        row.tolist()
        for row in rows[rows[:, 1] > THRESHOLD + margin]
        if not (
            (others[:, 0] == row[0]) & (abs(others[:, 1] - row[1]) < margin) & (overlaps(row, others) > 0.45)
        ).any()
    ]


@on_every_backend
@pytest.mark.parametrize("recorded", files("models/*/expected*.json"))
def test_gives_the_recorded_boxes(recorded, backend, shared, monkeypatch):
    letterbox = True if "letterbox" in recorded.name else None
    options = backend.public_options(monkeypatch)
    detector = duskdet.Detector(*model_files(recorded.parent), letterbox=letterbox, **options)
    images = list(json.loads(recorded.read_text()).items())
    # The plain kernels take seconds for one image.
    images = images[:1] if backend == REFERENCE else images
    batch = detector.detect_batch([shared / name for name, _ in images])
    for (name, rows), found in zip(images, batch, strict=True):
        expected, actual = np.array(rows).reshape(-1, 6), unclipped_rows(found)
        if backend.precision == "fp32":
            assert len(actual) == len(expected), name
            assert not unmatched(expected, actual, [0, 0.005, 1, 1, 1, 1]), name
        else:
            assert not lost_objects(expected, actual, SCORE_MARGIN[backend.precision]), name
            assert not lost_objects(actual, expected, SCORE_MARGIN[backend.precision]), name


def test_the_dog_of_the_readme(device, shared, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cfg, weights, names = model_files(shared / "models/yolov3-tiny")
    (tmp_path / "coco.data").write_text(f"classes = 80\nnames = {names}\n")
    files = ["coco.data", cfg, weights, shared / "data/photos/dog.jpg"]
    assert main(["detector", "test", *map(str, files), "-ext_output", "-dont_show", "--device", device]) == 0
    lines = capsys.readouterr().out.splitlines()[3:]
    assert [line.partition(":")[0] for line in lines] == ["dog", "bicycle", "car", "truck", "truck", "car"]
    assert lines[0].startswith("dog: 81%")
    if device == "cpu":
        assert lines[0] == "dog: 81%\t(left_x:  124   top_y:  220   width:  258   height:  298)"
    assert (tmp_path / "predictions.jpg").stat().st_size > 50_000


def test_weights_published_for_another_cfg_are_refused(shared):
    with pytest.raises(duskdet.Error, match=r"model\.weights has \d+ bytes, but .*model\.cfg needs \d+"):
        duskdet.Detector(*model_files(shared / "models/yolo-lite-voc-trial8"), device="cpu")


def test_a_backbone_is_refused_for_detection(shared):
    with pytest.raises(duskdet.Error, match="the heads are untrained"):
        duskdet.Detector(*model_files(shared / "models/partial-yolo-fastest-conv109"), device="cpu")
