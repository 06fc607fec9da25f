"""What `fit` was asked to do."""

import math
import numbers
import os
from dataclasses import dataclass
from pathlib import Path

from duskdet._data.importing import checked_valid_fraction
from duskdet._data.source.inventory import is_entry
from duskdet._errors import ArgumentError
from duskdet._fit.profile import Size
from duskdet._fit.schedule import STRIDE
from duskdet._inference.devices import engine_arguments
from duskdet._io.datafile import Names, listed_names
from duskdet._io.files import AnyPath, as_path
from duskdet._training.options import check_seed


@dataclass(frozen=True)
class Request:
    """The arguments of `fit`, which describes them."""

    source: Path
    out: Path
    model: str
    backbone: str | None
    epochs: int | None
    minutes: float | None
    size: Size | None
    batch: int | None
    names: Names | None
    valid: float | None
    seed: int
    device: str
    threads: int | None


def make_request(
    source: AnyPath,
    out: AnyPath | None,
    *,
    model: AnyPath,
    backbone: AnyPath | None,
    epochs: int | None,
    minutes: float | None,
    size: Size | None,
    batch: int | None,
    names: Names | None,
    valid: float | None,
    seed: int,
    device: str,
    threads: int | None,
) -> Request:
    """Refuse a wrong argument before anything is downloaded or copied."""
    engine_arguments(device, "auto", threads)
    check_seed(seed)
    source = as_path(source, "the source")
    return Request(
        source=source,
        out=_usual_out(source) if out is None else as_path(out, "the output folder"),
        model=_word_or_path(model, "model"),
        backbone=None if backbone is None else _word_or_path(backbone, "backbone"),
        epochs=None if epochs is None else _count(epochs, "epochs"),
        minutes=None if minutes is None else _minutes(minutes),
        size=None if size is None else _size(size),
        batch=None if batch is None else _count(batch, "batch"),
        names=names if names is None or isinstance(names, str | bytes | os.PathLike) else listed_names(names),
        valid=checked_valid_fraction(valid),
        seed=int(seed),
        device=device,
        threads=threads,
    )


def _usual_out(source: Path) -> Path:
    place = Path(os.path.abspath(source))  # noqa: PTH100 (a link keeps its name)
    if not place.is_file():
        return Path(f"{place.name}-model")
    # A data.yaml or a file of labels is not named after its set, but its folder is.
    return Path(f"{place.parent.name if is_entry(place) else place.stem}-model")


def _word_or_path(value: AnyPath, what: str) -> str:
    path = as_path(value, what)
    return value if isinstance(value, str) and not value.startswith("~") else str(path.absolute())


def _count(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ArgumentError(f"{what} must be a whole number from 1 up, not {value!r}.")
    return int(value)


def _minutes(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ArgumentError(f"minutes must be a number above 0, not {value!r}.")
    return float(value)


def _size(value: object) -> Size:
    if not (isinstance(value, tuple | list) and len(value) == 2):
        raise ArgumentError(f"size must be a width and a height, such as (416, 320), not {value!r}.")
    size = _count(value[0], "the width"), _count(value[1], "the height")
    if any(side % STRIDE for side in size):
        nearest = "x".join(str(max(round(side / STRIDE), 1) * STRIDE) for side in size)
        raise ArgumentError(f"the width and the height must be multiples of {STRIDE}, as in {nearest}.")
    return size
