"""What can go wrong around a GPU ends in a clear message, or costs only time."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import duskdet
from backends import CUDA, Backend, assert_close, on
from duskdet import _core
from duskdet._inference.devices import nvidia_library_folders
from random_networks import Network, small_detector

OWN, BEST, CUDNN = (Backend("cuda", kernels, "fp16") for kernels in ("own", "", "cudnn"))


def run_python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True, check=True
    ).stdout


def overflowing_network():
    """Too large in the middle for a bright input, and harmless to look at by the end."""
    network = Network(0, 1, 3, 12, 12)
    network.convolution(16, 3, gain=1000)
    network.convolution(16, 3, gain=1000)
    network.convolution(16, activation="relu6")
    network.convolution(8, activation="logistic")
    return network


@on([backend for backend in CUDA if backend.precision == "fp16"])
def test_an_overflow_that_later_layers_hide_is_reported_and_the_model_still_works(backend, tmp_path):
    network = overflowing_network()
    _, engine = backend.load(*network.save(tmp_path))
    dark = engine.forward(0 * network.x, [3])
    with pytest.raises(duskdet.Error, match=r"range of fp16.*fp32 or bf16"):
        engine.forward(network.x, [3])
    assert np.array_equal(engine.forward(0 * network.x, [3]), dark)


@pytest.mark.gpu
def test_the_precision_auto_gets_past_an_overflow(tmp_path):
    OWN.skip_unless_usable()
    network = overflowing_network()
    loaded = duskdet.Network(*network.save(tmp_path), device="cuda", precision="auto")
    with pytest.warns(UserWarning, match="now runs in fp32"):
        assert_close(loaded.forward(network.x, layers=[1])[1], network.outputs[1], 1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("groups", [1, 8])
def test_a_weight_beyond_fp16_is_reported(groups, tmp_path):
    network = Network(0, 1, 8, 4, 4)
    network.convolution(8, 3, groups=groups, activation="relu6", gain=1e6)
    network.convolution(8)
    with pytest.raises(duskdet.Error, match="a weight of this model"):
        OWN.load(*network.save(tmp_path))[1].forward(network.x, [1])


@pytest.mark.gpu
def test_an_exhausted_gpu_is_reported_and_the_model_still_works(tmp_path):
    OWN.skip_unless_usable()
    # Each layer takes 4 GB at the large size, and all are asked for.
    layers = _core.survey_gpus().devices[0].memory_bytes // 4_000_000_000 + 2
    network = Network(0, 1, 1, 4, 4)
    for _ in range(layers):
        network.convolution(512)
    for layer in range(layers):
        network.shortcut(layer, activation="tanh")
    _, engine = OWN.load(*network.save(tmp_path))
    before = engine.forward(network.x, [2 * layers - 1])
    with pytest.raises(duskdet.Error, match=r"cannot allocate \d+ MB of GPU memory.*smaller batch"):
        engine.profile(1, 2000, 2000, 1)
    assert np.array_equal(engine.forward(network.x, [2 * layers - 1]), before)


LOAD_WITH_CUDNN_FROM = """
import os, sys, duskdet, numpy
from duskdet import _core
cfg, weights, folder = sys.argv[1:]
def load(**options):
    model = _core.Model(open(cfg).read(), cfg)
    return _core.Engine(model, os.fsencode(weights), gpu=0, library_folders=[os.fsencode(folder)], **options)
try:
    load(kernels="cudnn")
except duskdet.Error as error:
    print(error)
print(len(load(tune=True).boxes(numpy.ones((1, 3, 16, 16), "f"), threshold=0, nms=0)[0]), "boxes")
"""


@pytest.mark.gpu
@pytest.mark.parametrize("part", ["graph", "engines_precompiled"])
def test_a_broken_or_partial_cudnn_is_named_and_tuning_does_without(part, tmp_path):
    CUDNN.skip_unless_usable()
    libraries = [path for folder in nvidia_library_folders() for path in folder.glob("libcudnn*.so.9")]
    if not libraries:
        pytest.skip("needs cuDNN from pip")
    for path in libraries:
        if part not in path.name:
            (tmp_path / path.name).symlink_to(path)
    if part == "graph":  # If it were just missing, a copy in the system would take its place.
        (tmp_path / "libcudnn_graph.so.9").touch()
    printed = run_python(LOAD_WITH_CUDNN_FROM, *small_detector().save(tmp_path), tmp_path)
    assert f"libcudnn_{part}.so.9" in printed
    assert "pip install nvidia-cudnn" in printed
    assert printed.endswith("180 boxes\n")


def test_an_old_driver_is_named_with_the_remedy(tmp_path):
    if not _core.build_info()["gpu"] or not shutil.which("cc"):
        pytest.skip("needs a build with GPU=ON, and a C compiler for the stand-in driver")
    source = "int cuDriverGetVersion(int* version) { *version = 11040; return 0; }"
    compile_it = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compile_it, input=source, text=True, check=True)
    problem = run_python(
        "from duskdet import _core; print(_core.survey_gpus().problem)", LD_LIBRARY_PATH=str(tmp_path)
    )
    assert "supports CUDA 11.4" in problem
    assert "Update the driver" in problem


def kernels_of(engine):
    return [step.kernel for step in engine.profile(1, 96, 64, 1).steps]


@on([BEST, CUDNN, Backend("cuda", "", "fp32")])
def test_tuned_choices_are_kept_and_a_damaged_cache_costs_only_time(backend, tmp_path):
    network = small_detector()
    files, cache = network.save(tmp_path), tmp_path / "cache"

    def load(**options):
        _, engine = backend.load(*files, **{"cache_folder": os.fsencode(cache), **options})
        kernels = kernels_of(engine)
        assert_close(engine.forward(network.x, [10])[0], network.outputs[10], backend.tolerance(11))
        return kernels

    def stored():
        return {path: path.stat().st_mtime_ns for path in cache.rglob("*") if path.is_file()}

    untuned, tuned = load(cache_folder=b""), load(tune=True)
    assert ("cudnn" in untuned) == (backend == CUDNN)
    written = stored()
    assert len(written) >= 6
    assert load() == load(tune=True) == tuned
    assert stored() == written

    for index, path in enumerate(written):
        content = path.read_bytes()
        path.write_bytes([b"", content[:-1], content[:-2] + b"\xff\x00", bytes(200)][index % 4])
    assert load() == untuned
    assert len(load(tune=True, cache_folder=os.fsencode(files[0] / "not a folder"))) == len(tuned)


@pytest.mark.gpu
def test_unknown_kernels_are_refused(tmp_path):
    with pytest.raises(duskdet.Error, match="use own, mma, ampere, turing or cudnn"):
        Backend("cuda", "triton", "fp16").load(*small_detector().save(tmp_path))
