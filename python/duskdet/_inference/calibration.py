"""The calibration file: what `quantize` measured, and all that any device needs to run a model in int8."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duskdet import _core
from duskdet._errors import DataError, FileError
from duskdet._io.documents import read_json
from duskdet._io.files import AnyPath, as_path, file_digest, read_bytes, write_file

FORMAT_VERSION = 1
_VERSION_KEY = "duskdet_calibration"
_REMEDY = "Make a new one: duskdet quantize CFG WEIGHTS IMAGES"
_OTHER_REMEDY = "Or make a new one: duskdet quantize CFG WEIGHTS IMAGES"


@dataclass(frozen=True)
class LayerCalibration:
    """Describes the input of one convolution. `passes/quantize.h` says what becomes of it."""

    layer: int
    low: float
    high: float
    means: Sequence[float]
    factors: Sequence[float] = ()
    in_float: bool = False
    harm: float = 0
    """How much the boxes change if this layer alone runs in int8. It is only for people to read."""

    def for_core(self) -> _core.LayerCalibration:
        return _core.LayerCalibration(
            self.layer, self.low, self.high, self.means, self.factors, self.in_float
        )


def calibration_path(weights: Path, given: AnyPath | None) -> Path:
    """`given`, or else the place beside the weights."""
    return weights.with_suffix(".int8.json") if given is None else as_path(given, "calibration")


def is_calibration(path: Path) -> bool:
    """Without its zeros, UTF-16 reads as ASCII."""
    return _VERSION_KEY.encode() in read_bytes(path, limit=256).replace(b"\0", b"")


def write_calibration(path: Path, layers: Sequence[LayerCalibration], weights: Path) -> None:
    """JSON, with a line for each layer."""
    lines = ",\n".join(f"    {json.dumps(_entry_of(layer))}" for layer in layers)
    header = f'"{_VERSION_KEY}": {FORMAT_VERSION},\n  "weights_sha256": "{file_digest(weights)}"'
    write_file(path, f'{{\n  {header},\n  "layers": [\n{lines}\n  ]\n}}\n')


def read_calibration(path: Path, weights: Path) -> list[LayerCalibration]:
    if not path.exists():
        raise FileError(
            f"int8 needs a calibration file, and there is none at {path}. "
            "If it lies elsewhere, pass calibration= or --calibration. "
            "To make one: duskdet quantize CFG WEIGHTS IMAGES"
        )
    document = read_json(path, remake="run `duskdet quantize` again")
    version = document.get(_VERSION_KEY) if isinstance(document, dict) else None
    if not isinstance(version, int | float) or version < 1:
        raise DataError(f"{path} is not a calibration file. {_REMEDY}")
    if version != FORMAT_VERSION:
        raise DataError(f"{path} was written by a later version of duskdet. Upgrade duskdet. {_OTHER_REMEDY}")
    if document.get("weights_sha256") != file_digest(weights):
        raise DataError(f"{path} was made for other weights than {weights}. {_REMEDY}")
    if not isinstance(entries := document.get("layers"), list) or not entries:
        raise DataError(f"{path} has no list of `layers`. {_REMEDY}")
    layers: dict[int, LayerCalibration] = {}
    for number, entry in enumerate(entries, start=1):
        try:
            layer = _layer_of(entry)
        except (KeyError, TypeError, ValueError, OverflowError) as fault:
            cause = f"it lacks {fault}" if isinstance(fault, KeyError) else fault
            raise DataError(
                f"{path}: entry {number} of `layers` is damaged: {cause}. Correct it. {_OTHER_REMEDY}"
            ) from None
        if layers.setdefault(layer.layer, layer) is not layer:
            raise DataError(f"{path} lists layer {layer.layer} twice. Keep one entry.")
    return list(layers.values())


@contextlib.contextmanager
def calibration_for_core(
    path: Path | None, cfg: Path, weights: Path
) -> Iterator[list[_core.LayerCalibration]]:
    """Gives the layers of the file, if there is one, and names it if the extension refuses them."""
    layers = [layer.for_core() for layer in read_calibration(path, weights)] if path else []
    try:
        yield layers
    except DataError as fault:
        raise DataError(f"{path} does not fit {cfg}: {fault} {_REMEDY}") from None


def _entry_of(layer: LayerCalibration) -> dict[str, Any]:
    return {
        "layer": layer.layer,
        "precision": "float" if layer.in_float else "int8",
        "harm": layer.harm,
        "range": [layer.low, layer.high],
        **({"factors": layer.factors} if layer.factors else {}),
        "means": layer.means,
    }


def _layer_of(entry: Any) -> LayerCalibration:
    if type(entry["layer"]) is not int or not 0 <= entry["layer"] < 2**31:
        raise ValueError("`layer` must be a layer's number")
    if entry["precision"] not in ("int8", "float"):
        raise ValueError('`precision` must be "int8" or "float"')
    if len(limits := _numbers(entry, "range")) != 2:
        raise ValueError("`range` must be two numbers, with a point as the decimal mark")
    means, factors = _numbers(entry, "means"), _numbers(entry, "factors") if "factors" in entry else []
    in_float = entry["precision"] == "float"
    return LayerCalibration(entry["layer"], limits[0], limits[1], means, factors, in_float)


def _numbers(entry: Any, key: str) -> list[float]:
    if not isinstance(values := entry[key], list) or not all(type(one) in (int, float) for one in values):
        raise ValueError(f"`{key}` must be a list of numbers")
    return list(map(float, values))
