"""From a user's `device`, `precision`, `threads` and `tune` to the arguments of the extension's engines."""

import numbers
import os
import re
import sys
from pathlib import Path
from typing import Literal, TypedDict

from duskdet import _core
from duskdet._errors import ArgumentError, DeviceError
from duskdet._io.cache import cache_folder
from duskdet._warnings import warn

Precision = Literal["fp32", "fp16", "bf16"]

MAX_THREADS = 1024
LEAST_CAPABILITY = (7, 5)
_PRECISIONS: dict[str, Precision] = {"fp32": "fp32", "fp16": "fp16", "bf16": "bf16"}
_CPU_KERNELS = ("reference", "portable", "avx2", "avx512")
_GPU_KERNELS = ("own", "mma", "cudnn")
# The driver makes a device file for each GPU, whether or not this build can use it.
_GPU_DEVICE_FOLDER, _GPU_DEVICE_FILES = Path("/dev"), "nvidia[0-9]*"


class EngineArguments(TypedDict):
    gpu: int
    precision: Precision
    threads: int
    kernels: str
    tune: bool
    cache_folder: bytes
    library_folders: list[bytes]


def engine_arguments(
    device: str, precision: str, threads: int | None = None, tune: bool = False
) -> EngineArguments:
    """Check the options and settle each "auto". The precision "auto" becomes fp16 on a GPU, else fp32."""
    if not isinstance(precision, str) or precision not in ("auto", *_PRECISIONS):
        raise ArgumentError(f'precision must be "auto", "fp32", "fp16" or "bf16", not {precision!r}.')
    if threads is not None and not (isinstance(threads, numbers.Integral) and 1 <= threads <= MAX_THREADS):
        raise ArgumentError(
            f"threads must be None or a whole number from 1 to {MAX_THREADS}, not {threads!r}."
        )
    gpu = choose_gpu(device)
    kernels = os.environ.get("DUSKDET_KERNELS", "")
    return {
        "gpu": gpu,
        "precision": _PRECISIONS.get(precision, "fp32" if gpu < 0 else "fp16"),
        "threads": int(threads or 0),
        # A choice among one device's kernels leaves the other device alone.
        "kernels": "" if kernels in (_GPU_KERNELS if gpu < 0 else _CPU_KERNELS) else kernels,
        "tune": bool(tune),
        "cache_folder": os.fsencode(cache_folder() or ""),
        "library_folders": [] if gpu < 0 else [os.fsencode(folder) for folder in nvidia_library_folders()],
    }


def choose_gpu(device: str) -> int:
    """The number of the GPU that `device` stands for, or -1 for the CPU."""
    match = re.fullmatch(r"auto|cpu|cuda(?::([0-9]{1,4}))?", str(device))
    if not match:
        raise ArgumentError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.')
    if match[0] == "cpu":
        return -1
    survey = _core.survey_gpus()
    problem = survey.problem.rstrip(".")
    use_cpu = 'pass device="cpu" or --device cpu'
    usable = usable_gpus()
    if survey.devices and not usable:
        problem = f"the {survey.devices[0].name} is older than compute capability 7.5"
    if not usable:
        if match[0] != "auto":
            raise DeviceError(f"device {device} cannot be used: {problem}. To run on the CPU, {use_cpu}.")
        if _machine_offers_a_gpu():
            warn(f"this machine has a GPU, but the CPU is used: {problem}. To silence this, {use_cpu}.")
        return -1
    index = int(match[1] or usable[0])
    if index >= len(survey.devices):
        present = ", ".join(f"cuda:{number} ({gpu.name})" for number, gpu in enumerate(survey.devices))
        raise DeviceError(f"there is no {device}; this process sees {present}. To run on the CPU, {use_cpu}.")
    return index


def usable_gpus() -> list[int]:
    cards = _core.survey_gpus().devices
    return [number for number, card in enumerate(cards) if card.compute_capability >= LEAST_CAPABILITY]


def _machine_offers_a_gpu() -> bool:
    hidden_on_purpose = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    return not hidden_on_purpose and any(_GPU_DEVICE_FOLDER.glob(_GPU_DEVICE_FILES))


def nvidia_library_folders() -> list[Path]:
    """The folders of the CUDA libraries that pip has installed, in the order of the import path."""
    return [folder for entry in sys.path for folder in sorted(Path(entry).absolute().glob("nvidia/*/lib"))]
