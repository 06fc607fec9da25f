"""The file beside `_last.weights` from which a run goes on exactly. docs/training.md describes its format."""

import json
import os
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duskdet._errors import WeightsError
from duskdet._geometry import Floats
from duskdet._io.files import unreadable
from duskdet._training.history import COLUMNS

SUFFIX = ".resume"
VERSION = 1
_FORMAT = "duskdet resume file"
_TRAINER = "trainer/"


@dataclass(frozen=True)
class RunIdentity:
    """What a run's course depends on, besides the trainer's state."""

    seed: int
    layer_parameters: list[int]
    cfg_digest: str
    labels_digest: str


@dataclass(frozen=True)
class ResumeFile:
    identity: RunIdentity
    weights_digests: list[str]
    """Of the weights file saved with this one, and of the one before, which a kill may leave in its place."""
    iteration: int
    history: Floats
    trainer: dict[str, NDArray[Any]]

    def write(self, path: Path) -> None:
        header = {"format": _FORMAT, "version": VERSION, "iteration": self.iteration}
        header |= {"weights_digests": self.weights_digests, **asdict(self.identity)}
        arrays: dict[str, Any] = {_TRAINER + name: values for name, values in self.trainer.items()}
        with path.open("wb") as file:
            np.savez(file, header=json.dumps(header), history=self.history, **arrays)
            file.flush()
            os.fsync(file.fileno())

    @classmethod
    def read(cls, path: Path) -> "ResumeFile":
        way_out = "remove it to go on from the weights alone"
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].item())
                if header.pop("format") != _FORMAT:
                    raise ValueError("it is of another format")
                if (version := header.pop("version")) > VERSION:
                    raise WeightsError(
                        f"{path} has format version {version}, and this release reads up to {VERSION}. "
                        f"Upgrade duskdet, or {way_out}."
                    )
                names = [name for name in archive.files if name.startswith(_TRAINER)]
                digests, iteration = header.pop("weights_digests"), header.pop("iteration")
                return cls(
                    RunIdentity(**header),
                    digests,
                    iteration,
                    archive["history"].reshape(-1, len(COLUMNS)),
                    {name.removeprefix(_TRAINER): archive[name] for name in names},
                )
        except PermissionError as error:
            raise unreadable(path, error) from None
        except (OSError, EOFError, KeyError, TypeError, ValueError, RuntimeError, zipfile.BadZipFile):
            raise WeightsError(f"{path} is damaged. Copy it again, or {way_out}.") from None
