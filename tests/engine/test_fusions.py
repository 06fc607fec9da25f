"""Each fusion of each back end happens, and stops where another layer needs the value between."""

import numpy as np
import pytest

from backends import REFERENCE, TUNED_CPU, Backend, on
from duskdet import _core

GPU = [Backend("cuda", "own", "fp16"), Backend("cuda", "mma", "fp16")]


def conv(filters, size=1, groups=1, activation="leaky"):
    keys = f"filters={filters}\nsize={size}\ngroups={groups}\npad=1\nactivation={activation}"
    return f"[convolutional]\nbatch_normalize=1\n{keys}\n"


def pool(size, stride):
    return f"[maxpool]\nsize={size}\nstride={stride}\n"


def route(*layers):
    return f"[route]\nlayers={','.join(map(str, layers))}\n"


SHORTCUT, UPSAMPLE = "[shortcut]\nfrom=-2\n", "[upsample]\nstride=2\n"
BOTTLENECK = [conv(64), conv(64, 3, groups=64), conv(16, activation="linear")]


@pytest.fixture
def kernels(backend, tmp_path):
    """Gives each kernel of a network's program, as the layers that it computes and its name."""

    def of(*layers, channels=32, batch=1):
        cfg, weights = tmp_path / "a.cfg", tmp_path / "a.weights"
        cfg.write_text(f"[net]\nwidth=32\nheight=32\nchannels={channels}\n" + "".join(layers))
        floats = sum(_core.Model(cfg.read_text(), "").layer_parameters())
        header = np.array([0, 2, 0, 0, 0], "<i4")
        weights.write_bytes(header.tobytes() + np.full(floats, 0.01, "<f4").tobytes())
        _, engine = backend.load(cfg, weights, threads=1)
        return {tuple(step.layers): step.kernel for step in engine.profile(batch, 32, 32, 1).steps}

    return of


@on([REFERENCE, *TUNED_CPU, *GPU])
def test_batch_norm_a_shortcut_and_routes_need_no_kernel(kernels):
    halved = "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n"
    assert list(kernels(conv(32), conv(32), SHORTCUT, route(0, 2), halved)) == [(0,), (1,)]


@on(TUNED_CPU)
def test_a_cpu_pools_the_tiles_of_a_winograd_convolution(kernels):
    ((layers, name),) = kernels(conv(32, 3), pool(2, 2)).items()
    assert layers == (0, 1)
    assert name.startswith("Winograd")
    assert list(kernels(conv(32, 3), pool(3, 2))) == [(0,), (1,)]


@on(TUNED_CPU)
def test_a_cpu_runs_light_layers_row_by_row(kernels):
    assert kernels(*BOTTLENECK, pool(2, 2)) == {(0, 1, 2, 3): "Pointwise + Depthwise + Pointwise + Pool"}
    assert list(kernels(*BOTTLENECK, route(0, 2))) == [(0,), (1, 2)]


@on(GPU)
def test_a_gpu_runs_a_bottleneck_as_one_kernel(kernels):
    assert kernels(*BOTTLENECK) == {(0, 1, 2): "bottleneck"}
    assert list(kernels(*BOTTLENECK, route(0, 2))) == [(0,), (1, 2)]
    assert list(kernels(*BOTTLENECK, route(1, 2))) == [(0,), (1,), (2,)]


@on(GPU)
def test_a_gpu_upsamples_in_a_convolution_s_epilogue(kernels):
    assert list(kernels(conv(32), UPSAMPLE)) == [(0, 1)]
    assert list(kernels(conv(32), "[upsample]\nstride=3\n")) == [(0,), (1,)]


@on(GPU)
def test_a_gpu_fuses_two_pointwise_convolutions_of_one_input(kernels):
    assert list(kernels(conv(32, 3), conv(32), route(0), conv(16), route(1, 3))) == [(0,), (1, 3)]
    other = conv(16, activation="mish")
    assert list(kernels(conv(32, 3), conv(32), route(0), other, route(1, 3))) == [(0,), (1,), (3,)]


@on(GPU)
def test_a_gpu_pools_in_its_stem(kernels):
    assert kernels(conv(16, 3), pool(2, 2), channels=3) == {(0, 1): "stem"}
    assert list(kernels(conv(16, 3, activation="mish"), pool(2, 2), channels=3)) == [(0,), (1,)]


@on(GPU[:1])
def test_hopper_runs_a_pointwise_convolution_in_the_one_before_it(kernels):
    block = [conv(64), conv(64, 3), SHORTCUT, conv(32)]
    alone = kernels(*block)
    if "wgmma" not in alone[0,]:
        pytest.skip("followers need wgmma")
    assert list(alone) == [(0,), (1,), (3,)]
    assert kernels(*block, batch=16)[1, 3].endswith("with 1x1")


@on(GPU)
def test_a_gpu_pools_all_levels_of_an_spp_in_one_kernel(kernels):
    levels = [pool(5, 1), route(0), pool(9, 1), route(0), pool(13, 1)]
    assert kernels(conv(32), *levels, route(5, 3, 1, 0))[1, 3, 5] == "spp"
