"""The backup folder: Darknet's names and periods for the weights, and the resume file."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from duskdet import _core
from duskdet._errors import DataError, FileError
from duskdet._io.datafile import DataFile
from duskdet._io.files import copy_file, file_digest, make_numbered_folder, prepare_folder
from duskdet._io.locks import owning
from duskdet._training.history import History
from duskdet._training.options import Options
from duskdet._training.resume_file import SUFFIX, ResumeFile, RunIdentity
from duskdet._training.start import Start

_USUAL_LAST_PERIOD = 100
# On a fast GPU, saving every hundred iterations would take a fifth of the time.
_SECONDS_BETWEEN_LASTS = 30


class Checkpoints:
    def __init__(self, data: DataFile, cfg: Path, options: Options) -> None:
        self.folder = data.output_folder("backup", "backup").absolute()
        nearest = next(path for path in (self.folder, *self.folder.parents) if os.path.lexists(path))
        if not (os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()):
            cause = "read-only" if os.path.isdir(nearest) else "no folder"  # noqa: PTH112 (never raises)
            raise FileError(
                f"{data.where('backup')}: the folder {self.folder} cannot be written to, as {nearest} is "
                f"{cause}. Set `backup` to another."
            )
        self.base = cfg.name.partition(".")[0] or "model"
        self._numbered_period, self._last_period = (_period(data, key) for key in ("saveweights", "savelast"))
        self._numbered_period = options.numbered_period or self._numbered_period
        self._saves_numbered = options.numbered_checkpoints
        self._last_saved_at = time.monotonic()

    def path(self, label: str | int, suffix: str = ".weights") -> Path:
        return self.folder / f"{self.base}_{label}{suffix}"

    @contextlib.contextmanager
    def owning(self) -> Iterator[None]:
        """Make the folder, and keep other runs from our names in it. The lock ends with the process."""
        refusal = (
            f"another training is writing {self.path('*')}. Wait for it to end, or give this one another "
            "`backup` folder or cfg name."
        )
        with owning(prepare_folder(self.folder) / f".{self.base}.lock", refusal):
            self._remove_drafts()
            yield

    def _remove_drafts(self) -> None:
        """Those of an earlier run that was killed while saving."""
        draft = re.compile(rf"{re.escape(self.base)}_([0-9]+|last|best|ema|final)\.(weights|resume)\..*part")
        for path in self.folder.iterdir():
            if draft.fullmatch(path.name):
                path.unlink(missing_ok=True)

    def archive_earlier_run(self, start: Start) -> Path | None:
        """Move what another run left under our names into a new subfolder, which is returned."""
        origin, last = start.weights, self.path("last")
        if start.resume and last.is_file() and file_digest(last) in start.resume.weights_digests:
            return None
        try:
            archive = self._archive(start)
            if origin and start.resume:
                # The run's best mAP is resumed with it, so the weights that reached it come along.
                best = origin.with_name(origin.name.removesuffix("last.weights") + "best.weights")
                if best.is_file() and not self.path("best").exists():
                    copy_file(best, self.path("best"))
        except OSError as error:
            raise FileError(
                f"the files of an earlier run in {self.folder} cannot be set aside: "
                f"{error.strerror or error}. Move them, or set `backup` to another folder."
            ) from None
        return archive

    def _archive(self, start: Start) -> Path | None:
        ours = re.compile(
            rf"{re.escape(self.base)}_(?:([0-9]+)|last|best|ema|final|history)\.(weights|resume|csv)"
        )
        # The numbered files that led up to the starting weights belong to the run that goes on from them.
        goes_on = start.weights and start.weights.parent.samefile(self.folder)
        reached = start.iteration if goes_on else 0
        at_risk = [
            path
            for path in self.folder.iterdir()
            if (match := ours.fullmatch(path.name)) and (not match[1] or int(match[1]) > reached)
        ]
        if not any(path.suffix == ".weights" for path in at_risk):
            return None
        archive = make_numbered_folder(self.folder, f"{self.base}_earlier")
        for path in at_risk:
            # The weights that the run starts from stay too, so that its command can be repeated.
            if start.weights and path.exists() and path.samefile(start.weights):
                copy_file(path, archive / path.name)
            else:
                path.rename(archive / path.name)
        return archive

    def is_numbered_due(self, iteration: int, max_batches: int) -> bool:
        period = self._numbered_period or (1000 if max_batches < 10_000 else 10_000)
        return self._saves_numbered and iteration % period == 0

    def is_last_due(self, iteration: int) -> bool:
        if self._last_period:
            return iteration % self._last_period == 0
        is_time = time.monotonic() - self._last_saved_at > _SECONDS_BETWEEN_LASTS
        return is_time and iteration % _USUAL_LAST_PERIOD == 0

    def save(self, trainer: _core.Trainer, label: str | int, weights: _core.Weights | None = None) -> None:
        """Without `weights`, the trainer's as they stand."""
        trainer.save_weights(os.fsencode(self.path(label)), weights, average=label == "ema")

    def save_last(self, trainer: _core.Trainer, identity: RunIdentity, history: History) -> None:
        """Two files cannot change at once, so the resume file goes first and answers for either weights."""
        weights, resume = self.path("last"), self.path("last", SUFFIX)
        weights_draft, resume_draft = (Path(f"{path}.{os.getpid()}.part") for path in (weights, resume))
        try:
            trainer.save_weights(os.fsencode(weights_draft))
            digests = [file_digest(path) for path in (weights_draft, weights) if path.is_file()]
            ResumeFile(identity, digests, trainer.iteration, history.table(), trainer.state()).write(
                resume_draft
            )
            resume_draft.replace(resume)
            weights_draft.replace(weights)
        except OSError as error:
            raise FileError(f"{resume} cannot be written: {error.strerror or error}.") from None
        finally:
            for draft in (weights_draft, resume_draft):
                with contextlib.suppress(OSError):
                    draft.unlink()
        if trainer.has_average:
            self.save(trainer, "ema")
        self._last_saved_at = time.monotonic()


def _period(data: DataFile, key: str) -> int | None:
    if (period := data.integer(key)) == 0:
        raise DataError(f"{data.where(key)}: `{key}` is a number of iterations, and must be at least 1.")
    return period
