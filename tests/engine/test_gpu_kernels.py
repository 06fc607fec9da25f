"""Every tactic that tuning may choose for a convolution gives the right result."""

from dataclasses import replace

import numpy as np
import pytest

from backends import UNIT_ROUNDOFF, Backend, assert_close
from duskdet import _core
from random_networks import ACTIVATIONS, Network

pytestmark = pytest.mark.gpu

# Batch, channels, height, width, and the convolution.
CONVOLUTIONS = {
    "3x3": ((2, 128, 13, 19), {"filters": 255, "size": 3}),
    "3x3-many-tiles": ((5, 32, 90, 83), {"filters": 136, "size": 3, "activation": "mish"}),
    "3x3-shallow": ((3, 11, 31, 17), {"filters": 40, "size": 3}),
    "3x3-stride": ((2, 72, 27, 30), {"filters": 96, "size": 3, "strides": (2, 2), "activation": "swish"}),
    "3x3-stride-down": ((1, 64, 27, 30), {"filters": 64, "size": 3, "strides": (2, 1)}),
    "3x3-dilated": ((2, 48, 15, 22), {"filters": 64, "size": 3, "dilation": 2}),
    "3x3-unpadded": ((2, 64, 15, 22), {"filters": 33, "size": 3, "pad": False}),
    "2x2": ((2, 24, 9, 14), {"filters": 64, "size": 2}),
    "2x2-shallow": ((2, 16, 9, 14), {"filters": 64, "size": 2, "strides": (2, 2)}),
    "5x5": ((1, 64, 21, 12), {"filters": 128, "size": 5}),
    "1x1-deep": ((1, 1000, 10, 11), {"filters": 300}),
    "1x1-many-tiles": ((4, 64, 120, 101), {"filters": 64, "activation": "logistic"}),
    "groups": ((2, 192, 12, 9), {"filters": 384, "size": 3, "groups": 3}),
    "shallow-groups": ((2, 48, 12, 9), {"filters": 96, "size": 3, "groups": 3, "dilation": 2}),
    "narrow-groups": ((2, 100, 12, 9), {"filters": 100, "size": 3, "groups": 25}),
    "depthwise": ((2, 44, 23, 18), {"filters": 44, "size": 5, "groups": 44, "strides": (2, 2)}),
    "residual": ((3, 200, 33, 30), {"filters": 200, "size": 3}),
    "residual-shallow": ((2, 4, 21, 30), {"filters": 4, "size": 3}),
}
STAY_IN_FLOAT = "3x3-dilated", "groups", "shallow-groups", "narrow-groups", "depthwise"


PATHS = pytest.mark.parametrize("kernels", ["own", "ampere", "turing"])


def check_every_tactic(backend, files, x, expected, tolerance, layer, **options):
    """`expected` has the outputs by layer. Returns the names of the tactics of `layer`."""
    seen, wrong = set(), []
    while True:
        _, engine = replace(backend, kernels=f"{backend.kernels}:{len(seen)}").load(*files, **options)
        outputs = engine.forward(x, list(expected))
        steps = engine.profile(len(x), x.shape[3], x.shape[2], 1).steps
        tactic = [step.kernel for step in steps if layer in step.layers][-1]
        if tactic in seen:
            break
        seen.add(tactic)
        try:
            for actual, wanted in zip(outputs, expected.values(), strict=True):
                assert_close(actual, wanted, tolerance)
        except AssertionError:
            wrong.append(tactic)
    assert not wrong, f"{len(wrong)} of {len(seen)} tactics are wrong: {', '.join(sorted(wrong))}"
    return seen


def network_of(name):
    """Layer 1 is the convolution."""
    shape, convolution = CONVOLUTIONS[name]
    network = Network(0, *shape)
    source = network.maxpool(1, 1)
    network.convolution(**convolution)
    if name.startswith("residual"):
        network.shortcut(source, activation="leaky")
    return network


def usable(kernels, precision):
    backend = Backend("cuda", kernels, precision)
    backend.skip_unless_usable()
    return backend


@pytest.mark.parametrize("name", CONVOLUTIONS)
@PATHS
def test_every_tactic(name, kernels, tmp_path):
    backend, network = usable(kernels, "fp16"), network_of(name)
    expected = {len(network.outputs) - 1: network.last}
    files = network.save(tmp_path)
    assert len(check_every_tactic(backend, files, network.x, expected, backend.tolerance(1), 1)) > 1


@pytest.mark.parametrize("name", [name for name in CONVOLUTIONS if name not in STAY_IN_FLOAT])
@PATHS
def test_every_int8_tactic(name, kernels, tmp_path):
    """A second layer reads the first one's bytes, and writes fp16."""
    backend, network = usable(kernels, "int8"), network_of(name)
    between = network.last
    last = network.convolution(40, 3, activation="linear")
    # Both devices round an input of whole steps alike. The zero point is 64.
    x = np.round(network.x * 255 - 64) / 128
    ranges = {1: (-64 / 128, 191 / 128, x), last: (between.min(), between.max(), between)}
    calibration = [
        _core.LayerCalibration(layer, low, high, values.mean(axis=(0, 2, 3)), [], False)
        for layer, (low, high, values) in ranges.items()
    ]
    files = network.save(tmp_path)
    (expected,) = (
        Backend("cpu", "reference", "int8").load(*files, calibration=calibration)[1].forward(x, [last])
    )
    # A result that lies half-way between two bytes may be rounded to either.
    seen = check_every_tactic(backend, files, x, {last: expected}, 3e-3, 1, calibration=calibration)
    assert len(seen) > 1
    assert all(tactic.startswith("int8") for tactic in seen)


@pytest.mark.parametrize(
    ("filters", "followers", "is_kept"),
    [
        (32, [32], False),
        (32, [64], True),
        (64, [32], True),
        (64, [64, 64], False),
        (64, [96, 32], True),
        (32, [256], False),
        (128, [64], True),
        (128, [32], False),
    ],
)
def test_every_tactic_with_a_follower(filters, followers, is_kept, tmp_path):
    backend, network = usable("own", "fp16"), Network(0, 3, filters, 75, 83)
    source = network.maxpool(1, 1)
    first = network.convolution(filters, 3, activation="mish")
    if is_kept:
        first = network.shortcut(source)
    parts = []
    for count in followers:
        network.route(first)
        parts.append(network.convolution(count))
    last = network.route(*parts, *[first] * is_kept)
    files, expected = network.save(tmp_path), {last: network.last}
    if "wgmma" not in backend.load(*files)[1].description:
        pytest.skip("followers need wgmma")
    seen = check_every_tactic(backend, files, network.x, expected, backend.tolerance(2), 1)
    assert all(tactic.endswith("with 1x1") for tactic in seen)


@pytest.mark.parametrize("size", [(2, 2), (38, 30), (20, 140)])
@pytest.mark.parametrize("strides", [(1, 1), (2, 2)])
def test_a_stem_with_its_pool(size, strides, tmp_path):
    backend, network = usable("own", "fp16"), Network(0, 3, 3, size[0] * strides[0], size[1] * strides[1])
    network.convolution(40, 3, strides)
    expected = {network.maxpool(2, 2): network.last}
    assert check_every_tactic(
        backend, network.save(tmp_path), network.x, expected, backend.tolerance(1), 1
    ) == {"stem"}


@pytest.mark.parametrize("activation", ["swish", "mish", "logistic"])
def test_an_epilogues_activation_adds_little_to_the_rounding_of_fp16(activation, tmp_path):
    """For every fp16 number from -100 to 100. The bound for swish is measured: PTX promises less."""
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = np.where(np.abs(x) <= 100, x, 0).astype(np.float32).reshape(1, 32, 32, 64)
    network = Network(0, *x.shape)
    network.convolution(32, activation=activation, norm=False)
    network.floats = [np.zeros(32, np.float32), np.eye(32, dtype=np.float32).ravel()]
    (actual,) = usable("own", "fp16").load(*network.save(tmp_path))[1].forward(x, [0])
    np.testing.assert_allclose(actual, ACTIVATIONS[activation](x.astype(float)), UNIT_ROUNDOFF["fp16"], 2e-5)
