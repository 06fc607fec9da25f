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
