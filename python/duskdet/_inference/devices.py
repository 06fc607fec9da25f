"""From a user's `device`, `precision`, `threads` and `tune` to the arguments of the extension's engines."""

import numbers
import os
import sys
from pathlib import Path
from typing import Literal, TypedDict

from duskdet import _core
from duskdet._errors import ArgumentError
from duskdet._io.cache import cache_folder
from duskdet._warnings import warn

Precision = Literal["fp32", "fp16", "bf16", "int8"]

MAX_THREADS = 1024
FIRST_CAPABILITY_WITH_BF16 = (8, 0)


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
    if threads is not None and not (isinstance(threads, numbers.Integral) and 1 <= threads <= MAX_THREADS):
        raise ArgumentError(
            f"threads must be None or a whole number from 1 to {MAX_THREADS}, not {threads!r}."
        )
    gpu = choose_gpu(device)
    return {
        "gpu": gpu,
        "precision": _core.choose_precision(_word(precision), gpu),
        "threads": int(threads or 0),
        "kernels": _core.forced_kernels(gpu),
        "tune": bool(tune),
        "cache_folder": os.fsencode(cache_folder() or ""),
        "library_folders": [] if gpu < 0 else [os.fsencode(folder) for folder in nvidia_library_folders()],
    }


def choose_gpu(device: str) -> int:
    """The number of the GPU that `device` stands for, or -1 for the CPU."""
    gpu, warning = _core.choose_device(_word(device))
    if warning:
        warn(warning)
    return gpu


def device_name(gpu: int) -> str:
    """The inverse of `choose_gpu`."""
    return "cpu" if gpu < 0 else f"cuda:{gpu}"


def _word(value: object) -> bytes:
    return str(value).encode(errors="replace")


def nvidia_library_folders() -> list[Path]:
    """The folders of the CUDA libraries that pip has installed, in the order of the import path."""
    return [folder for entry in sys.path for folder in sorted(Path(entry).absolute().glob("nvidia/*/lib"))]
