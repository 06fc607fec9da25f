"""Every back end gives the tensors and boxes that were recorded from Darknet."""

import numpy as np
import pytest

from backends import CPU_BF16, CUDA, REFERENCE, TUNED_CPU, as_rows, assert_close, on, unmatched
from reference_cases import inference_cases, load_case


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


@on([REFERENCE, *TUNED_CPU, CPU_BF16, *CUDA])
def test_matches_darknet(case, backend):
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
    else:
        # Scores crowd around the threshold, so look just below it. An error of e in a head's input moves a
        # score by less than e, and a size by the factor exp(e).
        error = tolerance * max(np.abs(tensor).max() for tensor in case.tensors.values())
        expected = case.arrays["candidates"]
        (found,) = engine.boxes(case.x, threshold=max(threshold - error, 0), nms=0)
        assert not unmatched(expected, as_rows(found), np.expm1(error) * np.maximum(np.abs(expected), 1))
