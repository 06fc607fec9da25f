"""Faults that only other cards, builds and libraries would show, on stand-ins for them."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import duskdet
from backends import gpus
from duskdet import _core
from duskdet._inference import devices
from duskdet._training.trainer import open_trainer
from labelled_sets import command

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")
@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ("", "75-real;80;90a-real"),
        ("9.0;9.0", "90a-real"),
        ("7.5;8.6", "75;86"),
        ("12.0", "80"),
        ("6.1", "75"),
    ],
)
def test_a_build_has_code_for_the_cards_that_it_sees_or_else_for_all(cards, expected, tmp_path):
    script = tmp_path / "choose.cmake"
    script.write_text(
        f'include("{ROOT.as_posix()}/cmake/CudaArchitectures.cmake")\n'
        f'choose_cuda_architectures(chosen "{cards}" "sm_61\\nsm_75\\nsm_80\\nsm_86\\nsm_90\\n")\n'
        'message("${chosen}")\n'
    )
    done = subprocess.run(["cmake", "-P", script], capture_output=True, text=True, check=True)
    assert done.stderr.strip() == expected


@pytest.fixture
def a100(monkeypatch):
    card = SimpleNamespace(name="A100", compute_capability=(8, 0), memory_bytes=40 << 30)
    monkeypatch.setattr(_core, "survey_gpus", lambda: SimpleNamespace(devices=[card], problem=""))
    monkeypatch.setattr(devices, "choose_gpu", lambda _: 0)


def precision_of_ranks(*ranks):
    """What each rank, given as its code's capability and its option, would train in."""
    sent = [[] for _ in ranks]

    def open_rank(rank, answer):
        def gather(value):
            sent[rank].append(value)
            return answer(len(sent[rank]) - 1, value)

        code, precision = ranks[rank]
        group = SimpleNamespace(rank=rank, size=len(ranks), is_first=rank == 0, threads=1, gather=gather)
        with mock.patch.multiple(
            _core, code_capability=lambda _: code, nccl_id=lambda _: b"", Trainer=lambda *_, **given: given
        ):
            opened = open_trainer(
                None, None, device="cuda", precision=precision, seed=0, threads=1, ranks=group
            )
        return opened["precision"]

    # A first round learns what each rank sends.
    for rank in range(len(ranks)):
        open_rank(rank, lambda _, value: [value])
    rounds = list(zip(*sent, strict=True))
    return [open_rank(rank, lambda call, _: rounds[call - len(rounds)]) for rank in range(len(ranks))]


@pytest.mark.usefixtures("a100")
def test_training_takes_its_precision_from_the_code_of_all_ranks():
    assert precision_of_ranks(((8, 0), "auto")) == ["bf16"]
    assert precision_of_ranks(((7, 5), "auto")) == ["fp16"]
    assert precision_of_ranks(((9, 0), "auto"), ((8, 0), "auto")) == ["bf16", "bf16"]
    assert precision_of_ranks(((9, 0), "auto"), ((7, 5), "auto")) == ["fp16", "fp16"]
    assert precision_of_ranks(((9, 0), "fp32"), ((7, 5), "fp32")) == ["fp32", "fp32"]
    with pytest.raises(duskdet.Error, match="different precisions"):
        precision_of_ranks(((9, 0), "auto"), ((9, 0), "fp16"))


@pytest.mark.usefixtures("a100")
@pytest.mark.parametrize(
    ("answer", "line"),
    [
        ((8, 0), "runs the code for 8.0, and trains in bf16\n"),
        ((7, 5), "runs the code for 7.5, and trains in fp16. For bf16 and more speed, reinstall"),
        (duskdet.Error("cannot open the GPU."), "not usable: cannot open the GPU."),
    ],
)
def test_info_shows_the_code_that_a_card_runs(answer, line):
    with mock.patch.object(_core, "code_capability", side_effect=[answer]):
        assert line in command("info").out


@pytest.mark.gpu
def test_a_card_runs_the_newest_code_that_suits_it():
    if not gpus().devices:
        pytest.skip(f"no GPU: {gpus().problem}")
    built = [divmod(number, 10) for number in _core.build_info()["cuda_architectures"]]
    card, code = gpus().devices[0].compute_capability, _core.code_capability(0)
    assert code in built
    assert code == card if card in built else code < card


FAILING_NCCL = """
extern "C" {
const char* ncclGetErrorString(int) { return "SUMMARY"; }
const char* ncclGetLastError(void*) { return "no socket interface found"; }
int ncclGetUniqueId(void*) { return RESULT; }
void ncclCommInitRank() {}
void ncclCommAbort() {}
void ncclCommGetAsyncError() {}
void ncclAllReduce() {}
}
"""


@pytest.mark.skipif(not _core.build_info()["gpu"], reason="built with GPU=OFF")
@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
@pytest.mark.parametrize(("result", "is_remote"), [(2, False), (6, True)])
def test_an_error_of_nccl_comes_in_its_own_words(result, is_remote, tmp_path):
    compiler = [
        "c++",
        "-shared",
        "-fPIC",
        f"-DRESULT={result}",
        "-o",
        tmp_path / "libnccl.so.2",
        "-xc++",
        "-",
    ]
    subprocess.run(compiler, input=FAILING_NCCL, text=True, check=True)
    # A library is never unloaded, so the stand-in gets a process of its own.
    script = "import os, sys; from duskdet import _core; _core.nccl_id([os.fsencode(sys.argv[1])])"
    message = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True).stderr
    assert "NCCL cannot name a group of GPUs: SUMMARY: no socket interface found." in message
    assert ("Another rank may have ended" in message) == is_remote
