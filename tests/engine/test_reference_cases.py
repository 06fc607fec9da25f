"""Every back end gives the tensors and boxes that were recorded from Darknet."""

import numpy as np
import pytest

from backends import (
    CPU_BF16,
    CUDA,
    LESSER_CARDS,
    REFERENCE,
    SCORE_MARGIN,
    TUNED_CPU,
    as_rows,
    assert_close,
    on,
    unmatched,
)
from reference_cases import head_alone, inference_cases, load_case, write_weights


@pytest.fixture(scope="module", params=inference_cases())
def case(request, tmp_path_factory):
    case = load_case(request.param, tmp_path_factory.mktemp("case"))
    yield case
    case.weights.unlink()


def assert_same_boxes(found, expected):
    assert len(found) == len(expected)
    tolerance = 1e-4 * np.maximum(np.abs(expected).max(axis=0), 1)
    assert not unmatched(expected, found, tolerance)
    assert not unmatched(found, expected, tolerance)


def decode_plainly(case, model, head_inputs, threshold, folder):
    """The candidates that the reference back end finds in the given inputs of the heads."""
    cfg, weights, rows = folder / "head.cfg", folder / "head.weights", []
    write_weights(weights, [], seed=0)
    for head, head_input in zip(model.heads, head_inputs, strict=True):
        text, x = head_alone(case.cfg, head, case.x, head_input)
        cfg.write_text(text)
        rows += map(as_rows, REFERENCE.load(cfg, weights)[1].boxes(x, threshold=threshold, nms=0))
    return np.vstack(rows)


def assert_same_clear_boxes(one, other, threshold, margin):
    """Each list has a twin of every box of the other whose score is clear of the threshold."""
    for rows, others in ((one, other), (other, one)):
        clear = rows[rows[:, 1] > threshold + margin]
        assert not unmatched(clear, others, margin * np.maximum(np.abs(clear), 1))


@on([REFERENCE, *TUNED_CPU, CPU_BF16, *CUDA, *LESSER_CARDS])
def test_matches_darknet(case, backend, tmp_path):
    model, engine = backend.load(case.cfg, case.weights)
    tolerance = backend.tolerance(len(model.layers))
    outputs = engine.forward(case.x, list(case.tensors))
    for actual, expected in zip(outputs, case.tensors.values(), strict=True):
        assert_close(actual, expected, tolerance)
    if not model.heads:
        return

    threshold = float(case.arrays["threshold"])
    if backend.precision == "fp32":
        for nms, name in ((0, "candidates"), (0.45, "kept")):
            (found,) = engine.boxes(case.x, threshold=threshold, nms=nms)
            assert_same_boxes(as_rows(found), case.arrays[name])
        return

    # Scores crowd around the threshold, so look below it. Every recorded candidate is then clear of it.
    margin = SCORE_MARGIN[backend.precision]
    floor = max(threshold - margin, 0)
    found = as_rows(engine.boxes(case.x, threshold=floor, nms=0)[0])
    darknets = decode_plainly(case, model, case.tensors.values(), floor, tmp_path)
    assert_same_clear_boxes(found, darknets, floor, margin)
    # Only the network works in 16 bits: the boxes follow from its outputs as exactly as in fp32.
    assert_same_clear_boxes(found, decode_plainly(case, model, outputs, floor, tmp_path), floor, 1e-4)
