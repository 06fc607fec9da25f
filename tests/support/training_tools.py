"""The back ends that train, and short ways to reach the core's trainer."""

import os

import numpy as np

from backends import CUDA, REFERENCE, TUNED_CPU, Backend, nvidia_library_folders, on
from duskdet import _core

TRAINING = [REFERENCE, *TUNED_CPU, *CUDA]
BEST_CPU = Backend("cpu", _core.usable_instruction_sets()[0], "fp32")

in_fp32 = on([one for one in TRAINING if one.precision == "fp32"])
against_plain_kernels = on([one for one in TRAINING if one != REFERENCE])
on_each_device = on([BEST_CPU, Backend("cuda", "own", "fp32")])
on_each_device_and_precision = on([BEST_CPU, *(one for one in CUDA if one.kernels == "own")])


def device_options(backend):
    backend.skip_unless_usable()
    options = {"precision": backend.precision, "kernels": backend.kernels}
    if backend.device == "cuda":
        options |= {"gpu": 0, "library_folders": [os.fsencode(one) for one in nvidia_library_folders()]}
    return options


def make_trainer(backend, cfg_text, weights=None, **options):
    path = weights and os.fsencode(weights)
    return _core.Trainer(_core.Model(cfg_text, "test.cfg"), path, **device_options(backend), **options)


def differentiate(backend, cfg_text, parameters, x, **options):
    model = _core.Model(cfg_text, "test.cfg")
    return _core.differentiate(model, parameters, x, **device_options(backend), **options)


def stored_floats(path):
    return np.fromfile(path, "<f4", offset=20)


def cfg_of(*sections):
    """A cfg from sections such as "conv filters=8 size=3"."""
    lines = []
    for section in sections:
        name, *keys = section.split()
        lines += [f"[{name}]", *keys]
    return "\n".join(lines) + "\n"
