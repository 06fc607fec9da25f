"""Where a run starts: from nothing, from a backbone, from bare weights, or where an earlier run stopped."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from duskdet import _core
from duskdet._data.anchors import has_aligned_assignment
from duskdet._errors import Error, WeightsError
from duskdet._inference.model import parse_model, weights_file
from duskdet._io.files import file_digest
from duskdet._io.text import read_text
from duskdet._models.folder import files_in
from duskdet._training.options import Options
from duskdet._training.resume_file import SUFFIX, ResumeFile, RunIdentity
from duskdet._warnings import warn


@dataclass(frozen=True)
class Start:
    weights: Path | None = None
    iteration: int = 0
    partial: str | None = None
    """Which layers are loaded, if some are not."""
    resume: ResumeFile | None = None

    def __str__(self) -> str:
        if self.weights is None:
            return "starting from random weights."
        if self.resume:
            return f"resuming exactly from {self.weights}, at iteration {self.iteration:,}."
        if self.partial:
            return f"starting from part of a model: {self.partial}"
        return f"starting from {self.weights}, at iteration {self.iteration:,}."


def find_start(
    options: Options, model: _core.Model, config: _core.TrainingConfig, final: Path | None
) -> Start:
    """`final` is where the run writes its final weights, if that is known."""
    if options.weights is None:
        return Start()
    weights = weights_file(options.weights)
    layers, seen = _core.inspect_weights(model, os.fsencode(weights))
    if not (partial := partial_start(model, layers, weights)):
        warn_of_other_loss(model, weights)
    if partial or options.clear:
        return Start(weights, partial=partial)

    resume = _matching_resume_file(weights, model)
    iteration = resume.iteration if resume else seen // config.batch
    if resume and final and iteration == config.max_batches and _awaits_final(weights, final, model, seen):
        return Start(weights, iteration, resume=resume)
    if iteration >= config.max_batches > 0:
        raise WeightsError(
            f"{weights} has been trained for {iteration:,} iterations of {config.batch} images, and "
            f"the cfg stops at max_batches={config.max_batches}, so nothing is left to do. To "
            "fine-tune, start the count again with -clear (clear=True). To train on, raise max_batches."
        )
    if iteration and not resume:
        warn(
            f"{weights} has no {SUFFIX} file of its own, so the run goes on from iteration {iteration:,} "
            "without its momentum, weight average, seed, loss history and best mAP. To fine-tune with the "
            "schedule from its start, pass -clear (clear=True)."
        )
    return Start(weights, iteration, resume=resume)


def partial_start(model: _core.Model, loaded_layers: int, weights: Path) -> str | None:
    """Which layers came from `weights`, if some did not."""
    if not any(model.layer_parameters()[loaded_layers:]):
        return None
    return (
        f"layers 0 to {loaded_layers - 1} are loaded from {weights}. Layers {loaded_layers} to "
        f"{len(model.layers) - 1} start fresh: the file lacks them, or is for another number of classes."
    )


def warn_of_other_loss(model: _core.Model, weights: Path) -> None:
    """Weights do not record their loss. Only a model folder says which cfg is theirs."""
    own = files_in(weights.parent)
    if weights != own.weights or has_aligned_assignment(model):
        return
    # The run does not need that cfg, so one that is absent or faulty must not stop it.
    with contextlib.suppress(Error):
        if has_aligned_assignment(parse_model(read_text(own.cfg), own.cfg)):
            warn(
                f"{weights} goes with {own.cfg}, which has assignment=aligned, but this run uses Darknet's "
                "loss, under which such a model first unlearns much. Write assignment=aligned in [net]."
            )


def warn_of_changes(before: RunIdentity, now: RunIdentity, seed: int) -> None:
    if before.cfg_digest != now.cfg_digest:
        warn("the cfg has changed since the run was saved. Its new settings apply from here on.")
    if before.labels_digest != now.labels_digest:
        warn("the training list or its labels have changed since the run was saved. The new ones are used.")
    if seed not in (0, before.seed):
        warn(f"a resumed run keeps its seed, {before.seed}. To start again with {seed}, pass -clear.")


def _awaits_final(weights: Path, final: Path, model: _core.Model, seen: int) -> bool:
    """Whether `weights` are this run's own, and it stopped between its last step and its final weights."""
    if not (final.parent.is_dir() and final.parent.samefile(weights.parent)):
        return False
    with contextlib.suppress(WeightsError):
        # A run that was made longer still has the final weights of its earlier end.
        return not final.is_file() or _core.inspect_weights(model, os.fsencode(final))[1] != seen
    return True


def _matching_resume_file(weights: Path, model: _core.Model) -> ResumeFile | None:
    path = weights.with_suffix(SUFFIX)
    if not path.is_file():
        return None
    resume = ResumeFile.read(path)
    is_same_network = resume.identity.layer_parameters == model.layer_parameters()
    return resume if is_same_network and file_digest(weights) in resume.weights_digests else None
