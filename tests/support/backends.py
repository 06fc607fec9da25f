"""Every combination of device, kernels and precision that the engine's tests run on."""

import functools
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from duskdet import _core
from duskdet._inference.devices import nvidia_library_folders

UNIT_ROUNDOFF = {"fp16": 2.0**-11, "bf16": 2.0**-8}
# How far 16 bits may move a score. One within this of the threshold may fall on either side of it.
SCORE_MARGIN = {"fp16": 0.03, "bf16": 0.12}


@dataclass(frozen=True)
class Backend:
    device: str
    kernels: str
    precision: str

    def __str__(self):
        return f"{self.device}-{self.kernels}-{self.precision}"

    def skip_unless_usable(self):
        if self.device == "cuda":
            if not gpus().devices:
                pytest.skip(f"no GPU: {gpus().problem}")
            if self.kernels == "cudnn" and not _core.build_info()["cudnn"]:
                pytest.skip("built with CUDNN=OFF")
        elif self.kernels != "reference" and self.kernels not in _core.usable_instruction_sets():
            pytest.skip(f"this processor lacks {self.kernels}")

    def load(self, cfg, weights, **options):
        """A model and its engine."""
        self.skip_unless_usable()
        model = _core.Model(Path(cfg).read_text(errors="replace"), str(cfg))
        if self.device == "cuda":
            folders = [os.fsencode(folder) for folder in nvidia_library_folders()]
            options = {"gpu": 0, "library_folders": folders, **options}
        return model, _core.Engine(
            model, os.fsencode(weights), precision=self.precision, kernels=self.kernels, **options
        )

    def public_options(self, monkeypatch):
        """The arguments that put a `Detector` or a `Network` on this back end."""
        self.skip_unless_usable()
        monkeypatch.setenv("DUSKDET_KERNELS", self.kernels)
        return {"device": self.device, "precision": self.precision}

    def tolerance(self, layers):
        """The error allowed in a tensor, as a share of its largest value.

        In 16 bits each layer rounds its weights and its output once. These errors are independent, so they
        add up as the root of their number, and the worst of a tensor's values lies a few deviations out.
        """
        if self.precision == "fp32":
            return 1e-4
        return 3 * UNIT_ROUNDOFF[self.precision] * np.sqrt(2 * layers + 1)


@functools.cache
def gpus():
    return _core.survey_gpus()


REFERENCE = Backend("cpu", "reference", "fp32")
TUNED_CPU = [Backend("cpu", name, "fp32") for name in _core.build_info()["instruction_sets"]]
# Without the instructions, the portable kernels emulate them.
_CPU_INFO = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
_HAS_BF16 = "avx512" in _core.usable_instruction_sets() and "avx512_bf16" in _CPU_INFO
CPU_BF16 = Backend("cpu", "avx512" if _HAS_BF16 else "portable", "bf16")
CUDA = [
    Backend("cuda", "own", "fp32"),
    Backend("cuda", "own", "fp16"),
    Backend("cuda", "own", "bf16"),
    Backend("cuda", "mma", "fp16"),
    Backend("cuda", "cudnn", "fp32"),
    Backend("cuda", "cudnn", "fp16"),
]
# For inference only.
LESSER_CARDS = [
    Backend("cuda", "ampere", "fp16"),
    Backend("cuda", "ampere", "bf16"),
    Backend("cuda", "turing", "fp16"),
]


def on(backends):
    """Run a test once for each back end."""
    marks = {"cpu": (), "cuda": pytest.mark.gpu}
    return pytest.mark.parametrize(
        "backend", [pytest.param(one, id=str(one), marks=marks[one.device]) for one in backends]
    )


on_every_backend = on([REFERENCE, *TUNED_CPU, *CUDA, *LESSER_CARDS])


def assert_close(actual, expected, tolerance, what="the tensor"):
    assert actual.shape == expected.shape
    error = np.abs(actual - expected).max() / max(np.abs(expected).max(), 1e-30)
    assert error <= tolerance, (
        f"{what} is off by {error:.3g} of the largest value; {tolerance:.3g} is allowed"
    )


def as_rows(found):
    """The engine's boxes as rows of class, score, cx, cy, w, h."""
    return np.stack([found[name] for name in ("class_id", "score", "x", "y", "w", "h")], axis=1)


def unmatched(rows, others, tolerance):
    """Those of `rows` that have no twin of their class in `others`. `tolerance` is per column or value."""
    tolerance = np.broadcast_to(tolerance, rows.shape)
    return [
        row.tolist()
        for row, allowed in zip(rows, tolerance, strict=True)
        if not ((others[:, 0] == row[0]) & (np.abs(others - row) <= allowed)[:, 1:].all(axis=1)).any()
    ]
