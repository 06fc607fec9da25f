"""Fusion, aliasing and the arena, on every back end, against NumPy."""

import functools

import numpy as np
import pytest

from backends import assert_close, on_every_backend
from random_networks import random_network

cached_network = functools.lru_cache(maxsize=2)(random_network)


@on_every_backend
@pytest.mark.parametrize("seed", range(40))
def test_matches_numpy(seed, backend, tmp_path):
    backend.skip_unless_usable()
    network = cached_network(seed)
    _, engine = backend.load(*network.save(tmp_path))
    count = len(network.outputs)
    largest = [np.abs(output).max() for output in network.outputs]
    some = np.random.default_rng(seed).choice(count, 3).tolist()
    # A layer that is asked for cannot be fused away, so each list compiles to another program.
    for layers in (list(range(count)), [count - 1], [*some, count - 1]):
        outputs = engine.forward(network.x, layers)
        for layer, actual in zip(layers, outputs, strict=True):
            tolerance = backend.tolerance(layer + 1)
            if backend.precision != "fp32":
                # Rounding errors scale with what a layer reads. With a channel or two, its own values
                # can all be much smaller than that.
                tolerance *= max(largest[: layer + 1]) / max(largest[layer], 1e-30)
            assert_close(actual, network.outputs[layer], tolerance, f"layer {layer}")


@on_every_backend
def test_a_run_leaves_nothing_behind_for_the_next(backend, tmp_path):
    network = cached_network(3)
    _, engine = backend.load(*network.save(tmp_path))
    last = [len(network.outputs) - 1]
    first = engine.forward(network.x, last)[0]
    engine.forward(1 - network.x, last)
    assert np.array_equal(engine.forward(network.x, last)[0], first)
