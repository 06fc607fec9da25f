"""The models and backbones that have a name."""

from pathlib import Path
from typing import NamedTuple

from duskdet._errors import ArgumentError
from duskdet._models.folder import ModelFiles

BUILT_IN_NAME = "face"
_BUILT_IN_FOLDER = Path(__file__).parents[1] / "_builtin"
BUILT_IN = ModelFiles(*(_BUILT_IN_FOLDER / f"face.{suffix}" for suffix in ModelFiles._fields))
SAMPLE_PHOTO = _BUILT_IN_FOLDER / "sample.jpg"


class RemoteFile(NamedTuple):
    url: str
    sha256: str | None = None
    size: int | None = None
    """In bytes. No hash of the weights is published, but their length follows from their cfg."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class PublishedModel(NamedTuple):
    cfg: RemoteFile
    weights: RemoteFile
    names: RemoteFile


_CFGS = "https://raw.githubusercontent.com/AlexeyAB/darknet/59596d7880f6504768df41d6daa586f5cb2b932f/cfg"
_V4_TINY = "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v4_pre"
_V4 = "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v3_optimal"
_V3 = "https://pjreddie.com/media/files"
_COCO_NAMES = RemoteFile(
    f"{_CFGS}/coco.names", "634a1132eb33f8091d60f2c346ababe8b905ae08387037aed883953b7329af84"
)


def _coco_model(name: str, weights_folder: str, size: int, cfg_sha256: str) -> PublishedModel:
    weights = RemoteFile(f"{weights_folder}/{name}.weights", size=size)
    return PublishedModel(RemoteFile(f"{_CFGS}/{name}.cfg", cfg_sha256), weights, _COCO_NAMES)


MODELS = {
    "yolov4-tiny": _coco_model(
        "yolov4-tiny",
        _V4_TINY,
        24_251_276,
        "f858e3724962eedf3ac44e3b6cb3f0c3d9ed067c306bb831f539c578b924c90e",
    ),
    "yolov4": _coco_model(
        "yolov4", _V4, 257_717_640, "a6d0f8e5c62cc8378384f75a8159b95fa2964d4162e33351b00ac82e0fc46a34"
    ),
    "yolov3-tiny": _coco_model(
        "yolov3-tiny", _V3, 35_434_956, "84eb7a675ef87c906019ff5a6e0effe275d175adb75100dcb47f0727917dc2c7"
    ),
    "yolov3": _coco_model(
        "yolov3", _V3, 248_007_048, "370c7b08d2350fd105a79af9b106c02217d659cd2a5c1e8319a65fa4ced610fa"
    ),
}
BACKBONES = {
    "yolov4-tiny.conv.29": RemoteFile(f"{_V4_TINY}/yolov4-tiny.conv.29", size=19_789_716),
    "yolov4.conv.137": RemoteFile(f"{_V4}/yolov4.conv.137", size=170_038_676),
}


def model_names() -> list[str]:
    return [BUILT_IN_NAME, *MODELS]


def unknown_name(name: str, known: list[str]) -> ArgumentError:
    """It suggests no name, since the nearest to `yolov5` is another network."""
    return ArgumentError(f"duskdet knows nothing by the name {name!r}. The names are {', '.join(known)}.")
