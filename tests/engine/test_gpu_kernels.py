"""Every tactic that tuning may choose for a convolution gives the right result."""

import pytest

from backends import Backend, assert_close
from random_networks import Network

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
    "5x5": ((1, 64, 21, 12), {"filters": 128, "size": 5}),
    "1x1-deep": ((1, 1000, 10, 11), {"filters": 300}),
    "1x1-many-tiles": ((4, 64, 120, 101), {"filters": 64, "activation": "logistic"}),
    "groups": ((2, 192, 12, 9), {"filters": 384, "size": 3, "groups": 3}),
    "narrow-groups": ((2, 100, 12, 9), {"filters": 100, "size": 3, "groups": 25}),
    "depthwise": ((2, 44, 23, 18), {"filters": 44, "size": 5, "groups": 44, "strides": (2, 2)}),
    "residual": ((3, 200, 33, 30), {"filters": 200, "size": 3}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_every_tactic(name, tmp_path):
    Backend("cuda", "own", "fp16").skip_unless_usable()
    (batch, channels, height, width), convolution = CONVOLUTIONS[name]
    network = Network(0, batch, channels, height, width)
    source = network.maxpool(1, 1)
    last = network.convolution(**convolution)
    if name == "residual":
        last = network.shortcut(source, activation="leaky")
    files = network.save(tmp_path)

    seen, wrong = set(), []
    while True:
        backend = Backend("cuda", f"own:{len(seen)}", "fp16")
        _, engine = backend.load(*files)
        (actual,) = engine.forward(network.x, [last])
        tactic = engine.profile(batch, width, height, 1).steps[-1].kernel
        if tactic in seen:
            break
        seen.add(tactic)
        try:
            assert_close(actual, network.outputs[last], backend.tolerance(1))
        except AssertionError:
            wrong.append(tactic)
    assert len(seen) > 1
    assert not wrong, f"{len(wrong)} of {len(seen)} tactics are wrong: {', '.join(sorted(wrong))}"
