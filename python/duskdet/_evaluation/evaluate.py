"""`duskdet.evaluate`."""

from duskdet._data.faults import Faults
from duskdet._data.image_store import ImageStore
from duskdet._evaluation.predictions import OnProgress, require_heads
from duskdet._evaluation.result import Evaluation
from duskdet._evaluation.scoring import Metric, MetricSettings
from duskdet._evaluation.validation import ValidationSet
from duskdet._inference.engine import LoadedModel
from duskdet._io.datafile import DataFile
from duskdet._io.files import AnyPath
from duskdet._io.ranks import Ranks


def evaluate(
    data: AnyPath,
    cfg: AnyPath,
    weights: AnyPath,
    *,
    metric: Metric = "darknet",
    iou: float = 0.5,
    points: int = 0,
    letterbox: bool | None = None,
    exif: bool = True,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
) -> Evaluation:
    """Score a model on the `valid` list of a .data file, as `detector map` does.

    `metric` is "darknet" for Darknet's mAP, "coco" for COCO's twelve figures, or "fddb" for Darknet's mAP and
    FDDB's discrete ROC. `points` is 0 for the area under each curve, 11 as in VOC 2007, or 101.

    >>> evaluate("obj.data", "yolov4-tiny.cfg", "backup/yolov4-tiny_best.weights").map50
    """
    settings = MetricSettings(metric, iou, points)
    return score_model(
        DataFile(data),
        LoadedModel(cfg, weights, device, precision, threads),
        settings,
        letterbox,
        exif,
        Ranks(),
    )


def score_model(
    data: DataFile,
    loaded: LoadedModel,
    settings: MetricSettings,
    letterbox: bool | None,
    exif: bool,
    ranks: Ranks,
    on_progress: OnProgress | None = None,
) -> Evaluation:
    require_heads(loaded)
    model, faults = loaded.model, Faults()
    names = data.class_names(model.classes, loaded.cfg)
    validation = faults.unwrap(faults.attempt(ValidationSet, data, names, settings, faults))
    letterbox = model.letterbox if letterbox is None else bool(letterbox)
    return validation.score(
        loaded, ImageStore(model.channels, exif, loaded.threads), letterbox, ranks, on_progress
    )
