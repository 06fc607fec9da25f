"""The failures that users of other engines report, each made a test.

The one library and its flags are in test_build.py, and the oblong convolution is in test_gradients.py.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import duskdet
from backends import CUDA, REFERENCE, TUNED_CPU, Backend, on
from cuda_compiler import nvcc
from random_networks import small_detector

ROOT = Path(__file__).resolve().parents[2]
MOST_PROGRAMS = 8


@on([*TUNED_CPU, *CUDA])
def test_every_back_end_gives_the_same_boxes_with_a_cfg_left_at_batch_64(backend, tmp_path):
    network = small_detector()
    (expected,) = REFERENCE.load(*network.save(tmp_path))[1].boxes(network.x, threshold=0, nms=0)
    network.cfg = network.cfg.replace("[net]", "[net]\nbatch=64\nsubdivisions=8")
    (found,) = backend.load(*network.save(tmp_path))[1].boxes(network.x, threshold=0, nms=0)
    expected, found = (np.sort(rows, order=["slot", "class_id"]) for rows in (expected, found))
    assert (expected["score"] > 0.25).sum() > 100
    for field in ("x", "y", "score"):
        assert np.abs(found[field] - expected[field]).max() <= backend.tolerance(len(network.outputs))


@on([TUNED_CPU[-1], Backend("cuda", "own", "fp16"), Backend("cuda", "cudnn", "fp16")])
def test_a_thousand_calls_that_alternate_sizes_keep_their_answers_and_few_programs(backend, tmp_path):
    _, engine = backend.load(*small_detector().save(tmp_path))
    random = np.random.default_rng(0)
    shapes = [(batch, 3, height, width) for batch in (1, 2, 5) for height in (16, 32) for width in (16, 40)]
    inputs = [random.random(shape, dtype=np.float32) for shape in shapes]
    first = {}
    for index in random.integers(len(shapes), size=1000):
        found = np.concatenate(engine.boxes(inputs[index], threshold=0.1, nms=0.45))
        assert len(found) and np.array_equal(found, first.setdefault(index, found))
        assert engine.cached_programs <= MOST_PROGRAMS < len(shapes)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("NONE", None),
        ("HOST_POINTER_TO_KERNEL", "no instance of constructor"),
        ("KERNEL_TAKES_HOST_POINTER", "never raw pointers"),
        ("DEVICE_POINTER_TO_HOST", "no suitable conversion"),
        ("HOST_READS_DEVICE_MEMORY", "calling a __device__ function"),
        ("ADDRESS_AS_POINTER", "no suitable conversion"),
        ("POINTER_AS_ADDRESS", "no suitable constructor"),
        ("HOST_ADDRESS_TO_KERNEL", "no instance of constructor"),
        ("GPU_ADDRESS_TO_HOST", "no suitable conversion"),
    ],
)
def test_mixing_host_and_device_pointers_does_not_compile(mistake, complaint, tmp_path):
    result = nvcc(f"-DMISTAKE_{mistake}", "-cuda", "-o", tmp_path / "out.ii", ROOT / "tests/cuda/pointers.cu")
    assert (result.returncode == 0) == (complaint is None), result.stderr
    assert (complaint or "") in result.stderr


@pytest.mark.gpu
def test_what_one_context_made_is_refused_by_another(tmp_path):
    Backend("cuda", "own", "fp16").skip_unless_usable()
    sources = [
        ROOT / f"cuda/device/{name}.cpp"
        for name in ("context", "graph", "launch", "memory", "properties", "status")
    ]
    sources += [ROOT / "csrc/core/os/posix/process.cpp", ROOT / "tests/cuda/two_contexts.cpp"]
    built = nvcc("-o", tmp_path / "program", *sources)
    assert built.returncode == 0, built.stderr
    lines = subprocess.run(
        tmp_path / "program", capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert lines == ["accepted"] * 3 + ["a GPU resource of one context was given to another."] * 3


def detect_at_many_sizes(cfg, weights, device):
    network = duskdet.Network(cfg, weights, device=device, precision="auto")
    random = np.random.default_rng(0)
    inputs = [random.random((1, 3, 16, 8 * (1 + call % 11)), dtype=np.float32) for call in range(40)]
    return np.concatenate([network.boxes(x, threshold=0.1)[0] for x in inputs])


def train_a_little(cfg, weights, device):
    trainer = duskdet.Trainer(cfg, weights, device=device, precision="fp32")
    x = np.random.default_rng(0).random((1, 3, 64, 96), dtype=np.float32)
    return [trainer.step(x, np.array([[0, 1, 0.5, 0.5, 0.3, 0.4]])) for _ in range(10)]


def test_two_detectors_and_a_trainer_interleave_across_threads(device, tmp_path):
    jobs = []
    for seed, job in enumerate([detect_at_many_sizes, detect_at_many_sizes, train_a_little]):
        (folder := tmp_path / str(seed)).mkdir()
        jobs.append((job, *small_detector(seed).save(folder), device))
    alone = [job(*arguments) for job, *arguments in jobs]
    with ThreadPoolExecutor(3) as pool:
        together = [future.result() for future in [pool.submit(*job) for job in jobs]]
    assert np.array_equal(together[0], alone[0])
    assert np.array_equal(together[1], alone[1])
    np.testing.assert_allclose(together[2], alone[2], rtol=1e-3)


@pytest.mark.gpu
def test_they_also_run_beside_pytorch_which_keeps_waiting_for_the_whole_gpu(tmp_path):
    Backend("cuda", "own", "fp16").skip_unless_usable()
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip(f"the PyTorch of {sys.executable} has no CUDA")
    x = torch.ones(1, 8, 32, 32, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        ours = pool.submit(test_two_detectors_and_a_trainer_interleave_across_threads, "cuda", tmp_path)
        while not ours.done():
            assert torch.nn.functional.conv2d(x, x[:, :, :3, :3]).mean().item() == 72
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        ours.result()
