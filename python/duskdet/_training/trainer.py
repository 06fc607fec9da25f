"""`Trainer`: one update at a time, on batches that the caller makes."""

import math
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from duskdet import _core
from duskdet._errors import ArgumentError, DeviceError, NumericError
from duskdet._inference.devices import FIRST_CAPABILITY_WITH_BF16, Precision, engine_arguments
from duskdet._inference.model import load_model, weights_file
from duskdet._inference.network import as_input
from duskdet._io.files import AnyPath, as_path, prepare_folder
from duskdet._io.ranks import Ranks
from duskdet._training.options import check_seed
from duskdet._training.start import partial_start, warn_of_other_loss
from duskdet._warnings import warn


class Trainer:
    """A Darknet model in training, at the level of tensors. For a folder of labelled images, use `train`.

    >>> trainer = Trainer("yolov4-tiny.cfg", "yolov4-tiny.conv.29")
    >>> loss = trainer.step(x, [[0, 2, 0.5, 0.5, 0.2, 0.3]])  # Image 0 has an object of class 2.
    >>> trainer.save("mine.weights")

    Args:
        cfg: the network, with its losses, optimiser and schedule.
        weights: a model or a backbone to start from. Layers that it lacks start at random.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto" (fp32 on a CPU, mixed on a GPU), "fp32", "fp16" or "bf16".
        seed: decides the initial weights and every other random choice.
        deterministic: require a run that repeats bit for bit, as all do at present.
        threads: how many CPU threads train. None takes those that the process may use.
    """

    def __init__(
        self,
        cfg: AnyPath,
        weights: AnyPath | None = None,
        *,
        device: str = "auto",
        precision: str = "auto",
        seed: int = 0,
        deterministic: bool = False,
        threads: int | None = None,
    ) -> None:
        self._cfg = as_path(cfg, "cfg")
        self._model = load_model(self._cfg)
        start = None if weights is None else weights_file(weights)
        self._core = open_trainer(
            self._model,
            start,
            device=device,
            precision=precision,
            seed=seed,
            threads=threads,
        )
        for message in dict.fromkeys(self._core.warnings):
            warn(message)
        if start and (note := partial_start(self._model, self._core.loaded_layers, start)):
            warn(note)
        elif start:
            warn_of_other_loss(self._model, start)

    def __repr__(self) -> str:
        return f"<duskdet.Trainer {self._cfg} at iteration {self.iteration} on {self._core.description}>"

    @property
    def iteration(self) -> int:
        """The number of updates so far, those that the starting weights had seen included."""
        return self._core.iteration

    def step(self, x: ArrayLike, boxes: ArrayLike) -> float:
        """Make one update from one batch, which is not augmented, and return Darknet's loss.

        `x` is N×C×H×W, RGB from 0 to 1, where N is the cfg's `batch`. `boxes` has a row for each object:
        image, class, cx, cy, w, h, the last four in fractions of the image. `max_batches` is ignored.
        """
        images = as_input(x, self._model.channels)
        report = self._core.step_on(images, _as_boxes(boxes))
        require_stable(report)
        return report.loss

    def save(self, path: AnyPath) -> None:
        """Write a Darknet weights file. If that fails, an earlier file of the name stays as it was."""
        target = as_path(path, "the weights' path")
        prepare_folder(target.parent)
        self._core.save_weights(os.fsencode(target))


def open_trainer(
    model: _core.Model,
    weights: Path | None,
    *,
    device: str,
    precision: str,
    seed: int,
    threads: int | None,
    clear: bool = False,
    gpu_cache_bytes: int = 0,
    ranks: Ranks | None = None,
) -> _core.Trainer:
    """Check the options and settle each "auto"."""
    check_seed(seed)
    ranks = ranks or Ranks()
    chosen = engine_arguments(device, precision, threads)
    gpu = chosen["gpu"]
    if len(set(ranks.gather(gpu < 0))) > 1:
        raise DeviceError("some ranks have a GPU and some have none. Give each one, or pass --device cpu.")
    if gpu >= 0:
        chosen["precision"] = _shared_precision(
            gpu, None if precision == "auto" else chosen["precision"], ranks
        )
    group = b""
    if gpu >= 0 and ranks.size > 1:
        group = ranks.gather(_core.nccl_id(chosen["library_folders"]) if ranks.is_first else b"")[0]
    return _core.Trainer(
        model,
        os.fsencode(weights) if weights else None,
        clear=bool(clear),
        seed=int(seed),
        gpu=gpu,
        precision=chosen["precision"],
        threads=chosen["threads"] or ranks.threads,
        kernels=chosen["kernels"],
        cache_folder=chosen["cache_folder"],
        library_folders=chosen["library_folders"],
        image_cache_bytes=gpu_cache_bytes if gpu >= 0 else -1,
        rank=ranks.rank,
        ranks=ranks.size,
        all_reduce=ranks.sum_in_place if gpu < 0 and ranks.size > 1 else None,
        nccl_id=group,
    )


def _shared_precision(gpu: int, wanted: Precision | None, ranks: Ranks) -> Precision:
    """One for all ranks: fp16 gradients carry a loss scale and bf16 ones do not, so they cannot be summed."""
    has_bf16 = _core.code_capability(gpu) >= FIRST_CAPABILITY_WITH_BF16
    wishes, abilities = zip(*ranks.gather((wanted, has_bf16)), strict=True)
    if len(set(wishes)) > 1:
        raise ArgumentError("the ranks were given different precisions. Give all the same one.")
    return wanted or ("bf16" if all(abilities) else "fp16")


def require_stable(report: _core.StepReport) -> None:
    if math.isfinite(report.loss) and not report.has_exploded:
        return
    symptom = "the weights exploded" if math.isfinite(report.loss) else f"the loss became {report.loss}"
    raise NumericError(
        f"{symptom} at iteration {report.iteration}, at a rate of {report.rate:.3g}. Lower `learning_rate`, "
        "lengthen `burn_in`, raise `batch`, set `clip_norm` in [net], or train in fp32. "
        "Weights that were saved earlier are untouched."
    )


def _as_boxes(boxes: ArrayLike) -> NDArray[np.float32]:
    try:
        return np.asarray(boxes, np.float32)
    except (TypeError, ValueError) as fault:
        raise ArgumentError(f"boxes must be rows of image, class, cx, cy, w, h: {fault}") from None
