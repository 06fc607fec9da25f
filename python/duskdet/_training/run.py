"""One training run: the loop over the core's steps, and what is saved and measured between them."""

import contextlib
import hashlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from duskdet import _core
from duskdet._data.image_lists import ListedImage
from duskdet._errors import ArgumentError, DataError, NumericError, WeightsError
from duskdet._evaluation.result import Evaluation
from duskdet._geometry import Floats
from duskdet._inference.devices import choose_gpu
from duskdet._io.ranks import Ranks
from duskdet._training.history import History
from duskdet._training.loader import ImageLoader
from duskdet._training.options import Options
from duskdet._training.pace import Pace
from duskdet._training.progress_files import ProgressFiles
from duskdet._training.results import Step, Training
from duskdet._training.resume_file import RunIdentity
from duskdet._training.setup import Setup
from duskdet._training.start import warn_of_changes
from duskdet._training.stopping import StopRequest
from duskdet._training.trainer import open_trainer, require_stable
from duskdet._training.validator import Validator

OnStep = Callable[[Step], object]

# The time left is judged by so many of the latest iterations.
_PACE_WINDOW = 500
# Batch norm's statistics are measured on so many samples. It costs as much as training on a third of them.
_STATISTICS_SAMPLES = 256


def check_on_step(on_step: object) -> None:
    if on_step is not None and not callable(on_step):
        raise ArgumentError(f"on_step must be a function of one Step, not {type(on_step).__name__}.")


class Run:
    """Every rank makes one and takes the same steps. Only the first writes files.

    It owns its names in the backup folder until `train` or `close` returns.
    """

    def __init__(self, setup: Setup, options: Options, ranks: Ranks) -> None:
        self._setup, self._options, self._ranks = setup, options, ranks
        self._checkpoints, self._length = setup.checkpoints, setup.config.max_batches
        with contextlib.ExitStack() as self._resources:
            if ranks.is_first:
                self._resources.enter_context(self._checkpoints.owning())
            self._open()
            self._resources = self._resources.pop_all()

    def _open(self) -> None:
        setup, options, ranks = self._setup, self._options, self._ranks
        labels, resume = _label_table(setup.images), setup.start.resume
        self._identity = RunIdentity(
            resume.identity.seed if resume else int(options.seed),
            setup.model.layer_parameters(),
            _cfg_digest(setup.model),
            hashlib.sha256(labels.tobytes() + str(len(setup.images)).encode()).hexdigest(),
        )
        if any(other != self._identity for other in ranks.gather(self._identity)):
            raise DataError(
                "the ranks read different cfgs, images or labels. Give every machine the same files."
            )
        self.trainer = open_trainer(
            setup.model,
            setup.start.weights,
            device=options.device,
            precision=options.precision,
            seed=self._identity.seed,
            threads=options.threads,
            clear=options.clear,
            gpu_cache_bytes=-1 if options.cache_bytes is None else options.cache_bytes,
            ranks=ranks,
        )
        if resume:
            warn_of_changes(resume.identity, self._identity, options.seed)
            self.trainer.restore(resume.trainer)
        self.trainer.set_labels(len(setup.images), labels)
        self._loader = ImageLoader(self.trainer, [one.image for one in setup.images], setup.training_store)
        self._resources.callback(self._loader.close)
        self._history = History(resume.history if resume else None)
        self._best_map = self._history.best_map()
        self._validator = setup.validation and Validator(setup.validation, setup, options, ranks)
        self._stop = StopRequest()
        self._recent_seconds: deque[float] = deque(maxlen=_PACE_WINDOW)
        self._clock = time.perf_counter()
        self._has_final_weights = False
        self.saved_on_stopping = False
        self.has_stopped = False
        """Whether all ranks have met a request to stop, between two steps."""
        base = self._checkpoints.base
        charts = (
            (self._checkpoints.folder / f"chart_{base}.png",) if options.charts is None else options.charts
        )
        self._progress_files = ProgressFiles(
            self._history, self._checkpoints.path("history", ".csv"), charts, base, self._length, setup.guard
        )
        self.earlier_run = self._checkpoints.archive_earlier_run(setup.start) if ranks.is_first else None

    def close(self) -> None:
        self._resources.close()

    def pace(self) -> Pace:
        """Every rank must call it, or none."""
        return Pace.of(self.trainer, self._ranks)

    def train(self, on_step: OnStep | None) -> Training:
        """Ctrl-C, an exception from `on_step` and an image that can no longer be read each save first."""
        trainer = self.trainer
        with self._resources:
            if self._validator and choose_gpu(self._options.device) >= 0:
                self._validator.warm_up(trainer)
            if self._validator and self._setup.start.resume:
                self._score_saved_best(self._validator)
            first_iteration, self._clock = trainer.iteration, time.perf_counter()
            began = self._clock
            with self._stop.listening(self._options.stop_signals):
                self._loop(on_step)
        if self._stop.reason:
            raise self._stop.reason
        best, images = self._checkpoints.path("best"), (trainer.iteration - first_iteration) * trainer.batch
        return Training(
            weights=self._checkpoints.path("final"),
            map50=self._history.last("map50") if self._validator else None,
            best_weights=best if self._best_map is not None and best.exists() else None,
            best_map50=self._best_map,
            images_per_second=images / (self._clock - began) if images else 0.0,
            peak_bytes=trainer.peak_bytes,
        )

    def _loop(self, on_step: OnStep | None) -> None:
        trainer, stop = self.trainer, self._stop
        try:
            # An earlier run took every step, and stopped before it had the final weights.
            if trainer.iteration == self._length:
                self._save_and_score([])
            while trainer.iteration < self._length:
                with stop.catching():
                    images = self._loader.next_images()
                if self._ranks.any(stop.reason is not None):
                    self._notify(self._record(trainer.finish()), on_step)
                    self._save_before_stopping()
                    return
                self._notify(self._save_and_score(trainer.step(images)), on_step)
            if not self._has_final_weights:
                self._save_before_stopping()
        finally:
            if self._ranks.is_first:
                with stop.catching():
                    self._progress_files.update()
        # The others may end the job as soon as they are through.
        self._ranks.gather(None)

    def _save_and_score(self, reports: list[_core.StepReport]) -> list[Step]:
        """Save and measure what is due. Only then does the loop wait for the device."""
        trainer, checkpoints, iteration = self.trainer, self._checkpoints, self.trainer.iteration
        is_end, writes = iteration == self._length, self._ranks.is_first
        is_numbered = checkpoints.is_numbered_due(iteration, self._length)
        saves_last = is_end or checkpoints.is_last_due(iteration)
        validator = self._validator if self._validator and self._validator.is_due(iteration) else None
        steps = self._record(
            reports + trainer.finish() if is_numbered or saves_last or validator else reports
        )
        if writes and is_numbered:
            checkpoints.save(trainer, iteration)
        if (is_end or validator) and (weights := self._weights_for_detection()):
            if writes and is_end:
                checkpoints.save(trainer, "final", weights)
            self._has_final_weights = is_end
            if validator and (evaluation := self._score(validator, weights)) and steps:
                steps[-1] = replace(steps[-1], evaluation=evaluation)
        if writes:
            if is_end or self._progress_files.is_due():
                self._progress_files.update()
            # This goes last, so that a run resumed from it has nothing of this iteration left to do.
            if saves_last:
                checkpoints.save_last(trainer, self._identity, self._history)
        return steps

    def _weights_for_detection(self) -> _core.Weights | None:
        """None if an image can no longer be read, which stops the run once it is saved."""
        weights = None
        with self._stop.catching():
            weights = self.trainer.snapshot(_STATISTICS_SAMPLES, self._loader.load)
        if isinstance(self._stop.reason, NumericError):
            raise self._stop.reason
        return None if self._ranks.any(weights is None) else weights

    def _score(self, validator: Validator, weights: _core.Weights) -> Evaluation | None:
        """None if no image can be read any more, which stops the run once it is saved."""
        try:
            evaluation = validator.score(weights)
        except DataError as error:  # Every rank meets it at the same point, unlike a fault of one's device.
            self._stop.reason = self._stop.reason or error
            return None
        self._history.set_last_map(evaluation.map50)
        if self._best_map is None or evaluation.map50 >= self._best_map:
            self._best_map = evaluation.map50
            if self._ranks.is_first:
                self._checkpoints.save(self.trainer, "best", weights)
        return evaluation

    def _score_saved_best(self, validator: Validator) -> None:
        """A killed run may have saved better weights than the history that it is resumed with knows of."""
        if self._ranks.is_first and (best := self._checkpoints.path("best")).is_file():
            with contextlib.suppress(WeightsError, NumericError):
                self._best_map = validator.score_file(best).map50
        self._best_map = self._ranks.gather(self._best_map)[0]

    def _record(self, reports: list[_core.StepReport]) -> list[Step]:
        if not reports:
            return []
        now, history, steps = time.perf_counter(), self._history, []
        seconds, self._clock = (now - self._clock) / len(reports), now
        for report in reports:
            require_stable(report)
            history.add(report.iteration, report.loss, report.rate, history.last("seconds") + seconds)
            self._recent_seconds.append(seconds)
            pace = sum(self._recent_seconds) / len(self._recent_seconds)
            steps.append(
                Step(
                    iteration=report.iteration,
                    max_batches=self._length,
                    loss=report.loss,
                    average_loss=history.last("average_loss"),
                    rate=report.rate,
                    images=report.iteration * self._setup.config.batch,
                    seconds=seconds,
                    seconds_left=pace * (self._length - report.iteration),
                    evaluation=None,
                )
            )
        return steps

    def _notify(self, steps: list[Step], on_step: OnStep | None) -> None:
        if on_step:
            with self._stop.catching():
                for step in steps:
                    on_step(step)

    def _save_before_stopping(self) -> None:
        self._stop.reason = self._stop.reason or KeyboardInterrupt()
        # Before the first step there is nothing to keep, and an earlier run's checkpoint to lose.
        if self._ranks.is_first and self._recent_seconds:
            self._checkpoints.save_last(self.trainer, self._identity, self._history)
            self._progress_files.update()
            self.saved_on_stopping = True
        self._ranks.gather(None)
        self.has_stopped = True


def _label_table(images: Sequence[ListedImage]) -> Floats:
    """Rows of image, class, cx, cy, w, h."""
    owners = np.repeat(np.arange(len(images)), [len(one.boxes) for one in images])
    return np.column_stack([owners, np.concatenate([one.boxes for one in images])])


def _cfg_digest(model: _core.Model) -> str:
    """Comments and layout do not count."""
    settings = [(section.name, sorted(section.written.items())) for section in model.sections]
    return hashlib.sha256(ascii(settings).encode()).hexdigest()
