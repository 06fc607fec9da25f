"""The output of `fit`: a training folder and a model folder at once."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from duskdet._data.importing import TrainingFolder, import_data_set
from duskdet._data.source.class_names import read_given_names
from duskdet._data.source.inventory import is_entry
from duskdet._errors import FileError
from duskdet._evaluation.report import REPORT_FILES
from duskdet._fit.record import Choices, Record, source_digest
from duskdet._fit.request import Request
from duskdet._inference.calibration import calibration_path
from duskdet._io.files import copy_file, make_numbered_folder, write_file
from duskdet._io.locks import owning
from duskdet._models.folder import FIT_RECORD, files_in
from duskdet._warnings import warn


class FitFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.data = path / "obj.data"
        self.model = files_in(path)
        self._backup = path / "backup"
        self.start_weights = self._backup / "start.weights"
        self.last_weights = self._backup / "model_last.weights"
        self.final_weights = self._backup / "model_final.weights"
        self.history = self._backup / "model_history.csv"

    def import_source(self, request: Request, choices: Choices) -> str:
        """Returns the balance, in words."""

        def record(folder: TrainingFolder) -> dict[str, str]:
            width, height = np.median([one.size for one in folder.train], axis=0)
            source, digest = str(request.source.absolute()), source_digest(request.source, self.path)
            return {FIT_RECORD: Record(source, digest, choices, (round(width), round(height))).text()}

        return import_data_set(
            request.source, self.path, names=request.names, valid_fraction=request.valid, extra_files=record
        ).summary

    def check_source(self, record: Record, request: Request, choices: Choices) -> None:
        """The folder keeps the images that it was made with, so it must not pass for one of others."""
        if changed := [key for key, value in choices.items() if record.data_choices.get(key) != value]:
            raise FileError(
                f"{self.path} was made with another --{changed[0]}, and keeps those classes and that split. "
                "Name another output folder, or remove this one."
            )
        source, earlier = request.source, Path(record.source)
        is_same_place = os.path.realpath(source) == os.path.realpath(earlier)
        if not os.path.exists(source):  # noqa: PTH110 (never raises)
            if not is_same_place:
                raise FileError(f"{source} does not exist. {self.path} was made from {earlier}.")
            return
        is_unchanged = source_digest(source, self.path) == record.source_digest
        # The digest is of a whole folder, in which each file may describe another set.
        if not (is_same_place or (is_unchanged and _entry_name(source) == _entry_name(earlier))):
            raise FileError(
                f"{self.path} was made from {earlier}, not from {source}. "
                "Name another output folder, or remove this one."
            )
        if not is_unchanged:
            warn(
                f"{source} has changed since {self.path} was made from it, and the earlier images "
                "and labels are still used. To train on the new ones, name another output folder."
            )

    @contextlib.contextmanager
    def owning(self) -> Iterator[None]:
        refusal = f"another fit is working in {self.path}. Wait for it to end, or name another folder."
        with owning(self.path / ".fit.lock", refusal):
            yield

    def set_run_aside(self, record: Record) -> Path | None:
        """Move an earlier run into a new model folder, which is returned, if it has saved any weights."""
        has_weights = self.model.weights.exists() or self.last_weights.exists() or self.final_weights.exists()
        self.write_record(replace(record, training_choices=None))
        if not has_weights:
            return None
        try:
            archive = make_numbered_folder(self.path, "earlier")
            write_file(archive / FIT_RECORD, record.text())
            reports = (self.path / name for name in REPORT_FILES)
            for path in (*self.model, calibration_path(self.model.weights, None), *reports, self._backup):
                if path.exists():
                    path.rename(archive / path.name)
        except OSError as error:
            raise FileError(
                f"the earlier run in {self.path} cannot be set aside: {error.strerror or error}. "
                "Name another output folder."
            ) from None
        return archive

    def write_plan(self, record: Record, cfg_text: str, weights: bytes | None) -> None:
        """The record goes last: once it names the choices, their files are whole."""
        write_file(self.model.cfg, cfg_text)
        copy_file(self.path / "obj.names", self.model.names)
        if weights is None:
            self.start_weights.unlink(missing_ok=True)
        else:
            write_file(self.start_weights, weights)
        self.write_record(record)

    def write_record(self, record: Record) -> None:
        write_file(self.path / FIT_RECORD, record.text())


def data_choices(request: Request) -> Choices:
    names = None if request.names is None else read_given_names(request.names).names
    return {"names": names, "valid": request.valid}


def _entry_name(source: Path) -> str:
    return source.name if is_entry(source) else ""
