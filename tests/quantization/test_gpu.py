"""int8 on a GPU: the types of whole networks, against the plain integer kernels."""

import numpy as np
import pytest

from backends import REFERENCE, Backend, on
from duskdet._quantization.ranges import calibrate
from random_networks import Network, random_network

GPU_INT8 = [Backend("cuda", kernels, "int8") for kernels in ("own", "ampere", "turing")]


def calibration_of(network, files):
    model, engine = REFERENCE.load(*files)
    return [layer.for_core() for layer in calibrate(engine, model, files[1], [network.x])]


def check_error(backend, network, folder):
    """Rounding errors grow alike on both devices, but a GPU's float layers add those of fp16."""
    files, last = network.save(folder), len(network.outputs) - 1
    calibration = calibration_of(network, files)
    plain, own = (
        one.load(*files, calibration=calibration)[1] for one in (Backend("cpu", "reference", "int8"), backend)
    )
    plain_error, error = (
        np.linalg.norm(engine.forward(network.x, [last])[0] - network.last) / np.linalg.norm(network.last)
        for engine in (plain, own)
    )
    assert error <= 1.5 * plain_error + Backend("cuda", "own", "fp16").tolerance(last + 1)
    batch, _, height, width = network.x.shape
    return [step.kernel for step in own.profile(batch, width, height, 1).steps]


@on(GPU_INT8)
@pytest.mark.parametrize("seed", range(24))
def test_a_random_network(backend, seed, tmp_path):
    backend.skip_unless_usable()
    check_error(backend, random_network(seed), tmp_path)


@on(GPU_INT8)
def test_maps_stay_bytes_from_the_stem_to_the_last_layer(backend, tmp_path):
    backend.skip_unless_usable()
    net = Network(0, 2, 3, 48, 64)
    net.convolution(24, 3)
    fine = net.maxpool(2, 2)
    source = net.convolution(64, 3, (2, 2), activation="mish")
    left = net.convolution(32)
    net.route(source)
    right = net.convolution(32)
    net.convolution(32, 3)
    net.shortcut(right)
    joined = net.route(len(net.outputs) - 1, left)
    net.route(net.maxpool(5, 1), joined)
    net.convolution(20)
    net.route(net.upsample(2), fine)
    net.maxpool(2, 2)
    net.convolution(30, 3, activation="linear")
    kernels = check_error(backend, net, tmp_path)
    assert {name for name in kernels if not name.startswith("int8")} == {"stem", "spp", "Copy", "Pool"}


@on(GPU_INT8)
def test_layers_that_share_weights_keep_their_own_ranges(backend, tmp_path):
    backend.skip_unless_usable()
    net = Network(0, 1, 32, 12, 12)
    state = net.random.bit_generator.state
    first = net.convolution(32, 3, norm=False, gain=4)
    net.random.bit_generator.state, parameters = state, list(net.floats)
    net.convolution(32, 3, norm=False, gain=4)
    net.cfg += f"share_index={first}\n"
    net.floats = parameters
    check_error(backend, net, tmp_path)


@on(GPU_INT8)
def test_a_layer_of_one_channel_is_not_taken_for_depthwise(backend, tmp_path):
    backend.skip_unless_usable()
    net = Network(0, 1, 32, 12, 12)
    for filters, size in (1, 1), (1, 3), (16, 1), (16, 3):
        net.convolution(filters, size, activation="tanh" if (filters, size) == (16, 1) else "linear")
    check_error(backend, net, tmp_path)
