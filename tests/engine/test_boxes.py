"""Resize, decoding and suppression on each back end, against the plain kernels and a plain NMS in NumPy."""

import numpy as np
import pytest

from backends import CUDA, REFERENCE, TUNED_CPU, on
from duskdet import _core
from random_networks import small_detector

EXACT = [backend for backend in (*TUNED_CPU, *CUDA) if backend.precision == "fp32"]


def in_slot_order(found):
    return np.sort(found, order=["slot", "class_id"])


@np.errstate(invalid="ignore")
def greedy_nms(found, threshold, beta, across_classes=False):
    """`found` is best first. With `beta`, the distance of centres counts against the overlap."""
    centre, size = (np.column_stack([found[a], found[b]]) for a, b in ("xy", "wh"))
    near, far = centre - size / 2, centre + size / 2
    alive = np.ones(len(found), bool)
    for i in range(len(found)):
        if not alive[i]:
            continue
        common = (np.minimum(far[i], far) - np.maximum(near[i], near)).clip(0).prod(axis=1)
        overlap = common / (size[i].prod() + size.prod(axis=1) - common)
        if beta:
            diagonal = ((np.maximum(far[i], far) - np.minimum(near[i], near)) ** 2).sum(axis=1)
            overlap -= (((centre[i] - centre) ** 2).sum(axis=1) / diagonal) ** beta
        competes = across_classes | (found["class_id"] == found["class_id"][i])
        alive[i + 1 :] &= ~((overlap > threshold) & competes)[i + 1 :]
    return found[alive]


@on([REFERENCE, *TUNED_CPU, *CUDA])
@pytest.mark.parametrize(("kind", "beta"), [("default", 0), ("greedynms", 0.6)])
def test_no_candidate_is_dropped_and_suppression_is_greedy(kind, beta, backend, tmp_path):
    network = small_detector(nms_kind=kind)
    _, engine = backend.load(*network.save(tmp_path))
    x = np.concatenate([network.x, 1 - network.x])
    for threshold in (0.4, 0):
        everything = engine.boxes(x, threshold=threshold, nms=0)
        for found, kept in zip(everything, engine.boxes(x, threshold=threshold, nms=0.3), strict=True):
            assert 0 < len(kept) < len(found)
            assert np.array_equal(kept, greedy_nms(found, 0.3, beta))
    assert [len(found) for found in everything] == [(24 * 16 + 12 * 8) * 3 * 3] * 2


@on([REFERENCE, TUNED_CPU[0], *CUDA[:2]])
@pytest.mark.parametrize(("kind", "beta"), [("default", 0), ("greedynms", 0.6)])
def test_suppression_across_classes_is_greedy_and_the_host_agrees(kind, beta, backend, tmp_path):
    network = small_detector(nms_kind=kind)
    model, engine = backend.load(*network.save(tmp_path))
    x = np.concatenate([network.x, 1 - network.x])
    for threshold in (0.4, 0):
        everything, by_class = (engine.boxes(x, threshold=threshold, nms=nms) for nms in (0, 0.3))
        across = engine.boxes(x, threshold=threshold, nms=0.3, nms_across_classes=True)
        for found, apart, kept in zip(everything, by_class, across, strict=True):
            assert 0 < len(kept) < len(apart)
            assert len(set(kept["slot"])) == len(kept)
            assert np.array_equal(kept, greedy_nms(found, 0.3, beta, across_classes=True))
            xyxy = _core.edges(found, 1, 1, False)
            assert np.array_equal(kept, found[_core.non_max_suppression(xyxy, found["score"], 0.3, model)])
        unsuppressed = engine.boxes(x, threshold=threshold, nms=0, nms_across_classes=True)
        assert all(map(np.array_equal, unsuppressed, everything))


def test_the_host_s_suppression_keeps_ties_in_order_and_ranks_nan_last():
    xyxy = np.array([[0, 0, 4, 4], [0, 0, 4, 4], [0, 0, 4, 2], [9, 9, 9, 9], [0, 0, 4, 4]])
    assert _core.non_max_suppression(xyxy, np.array([np.nan, 0.5, 0.5, 0.7, 0.5]), 0.5) == [3, 1, 2]
    assert _core.non_max_suppression(xyxy[:0], np.array([]), 0.5) == []


@on([REFERENCE, CUDA[0]])
@pytest.mark.parametrize("nms", [0.02, 0.2, 0.45, 0.9])
def test_suppression_stays_greedy_among_thousands_of_boxes_of_all_sizes(nms, backend, tmp_path):
    """The input is the head's: sides spread over a factor of a thousand, and some overflow or vanish."""
    cfg, weights = tmp_path / "head.cfg", tmp_path / "head.weights"
    cfg.write_text(
        "[net]\nwidth=40\nheight=40\nchannels=12\n[activation]\n[yolo]\nclasses=1\nnum=2\nanchors=1,1,2,3\n"
    )
    weights.write_bytes(np.array([0, 2, 0, 0, 0], "<i4").tobytes())
    random = np.random.default_rng(0)
    x = random.normal(0, 0.5, (2, 2, 6, 40, 40)).astype(np.float32)
    x[:, :, 2:4] += random.normal(0, 1, (2, 2, 1, 40, 40))
    x[1, 0, 2:4, 0, :8], x[1, 0, 2:4, 1, :8] = 200, -200
    x = x.reshape(2, 12, 40, 40)
    _, engine = backend.load(cfg, weights)
    everything = engine.boxes(x, threshold=0, nms=0)
    for found, kept in zip(everything, engine.boxes(x, threshold=0, nms=nms), strict=True):
        overflowed = found[found["w"] > 1e9]
        expected = np.concatenate([greedy_nms(found[found["w"] <= 1e9], nms, 0), overflowed])
        assert 100 < len(kept) <= len(found) == 3200
        assert np.array_equal(in_slot_order(kept), in_slot_order(expected))


@on(EXACT)
@pytest.mark.parametrize("letterbox", [False, True])
def test_images_of_any_size_and_stride_give_the_plain_kernels_boxes(letterbox, backend, tmp_path):
    files = small_detector().save(tmp_path)
    random = np.random.default_rng(0)
    sizes = [(1, 1), (64, 96), (40, 96), (64, 31), (2, 500), (700, 33), (129, 97), (1500, 1400)]
    images = [random.integers(256, size=(*size, 3), dtype=np.uint8) for size in sizes]
    images += [images[-1][100:220, 7:1300], images[-1][300:200:-1]]
    options = {"width": 96, "height": 64, "letterbox": letterbox, "bgr": letterbox, "threshold": 0, "nms": 0}
    expected = REFERENCE.load(*files)[1].detect(images, **options)
    for wanted, found in zip(expected, backend.load(*files)[1].detect(images, **options), strict=True):
        for field in ("x", "y", "w", "h", "score"):
            np.testing.assert_allclose(in_slot_order(found)[field], in_slot_order(wanted)[field], 1e-3, 1e-4)
