"""`duskdet.evaluate`, and the same scoring for the commands."""

from pathlib import Path

from duskdet._data.faults import Faults
from duskdet._data.image_store import ImageStore
from duskdet._evaluation.predictions import OnProgress, require_heads
from duskdet._evaluation.report import Report, write_report
from duskdet._evaluation.result import Evaluation
from duskdet._evaluation.scoring import Metric, MetricSettings
from duskdet._evaluation.validation import ValidationRun, ValidationSet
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
    calibration: AnyPath | None = None,
) -> Evaluation:
    """Score a model on the `valid` list of a .data file, as `detector map` does.

    `metric` is "darknet" for Darknet's mAP, "coco" for COCO's twelve figures, or "fddb" for Darknet's mAP and
    FDDB's discrete ROC. `points` is 0 for the area under each curve, 11 as in VOC 2007, or 101.

    >>> evaluate("obj.data", "yolov4-tiny.cfg", "backup/yolov4-tiny_best.weights").map50
    """
    settings = MetricSettings(metric, iou, points)
    data_file = DataFile(data)
    loaded = LoadedModel(cfg, weights, device, precision, threads, calibration=calibration)
    store = ImageStore(loaded.model.channels, exif, loaded.threads)
    return run_validation(data_file, loaded, settings, letterbox, store, Ranks()).evaluation


def score_and_report(
    data: DataFile,
    loaded: LoadedModel,
    out: Path,
    *,
    history: Path | None = None,
    ranks: Ranks | None = None,
) -> Report:
    """Score a model by COCO's metric, and write its report into the folder `out`. Every rank calls this."""
    ranks = ranks or Ranks()
    store = ImageStore(loaded.model.channels, True, loaded.threads)
    run = run_validation(data, loaded, MetricSettings("coco"), None, store, ranks)
    return write_report(out, run, data, loaded, store, ranks, history)


def run_validation(
    data: DataFile,
    loaded: LoadedModel,
    settings: MetricSettings,
    letterbox: bool | None,
    store: ImageStore,
    ranks: Ranks,
    on_progress: OnProgress | None = None,
) -> ValidationRun:
    require_heads(loaded)
    model, faults = loaded.model, Faults()
    names = data.class_names(model.classes, loaded.cfg)
    validation = faults.unwrap(faults.attempt(ValidationSet, data, names, settings, faults))
    letterbox = model.letterbox if letterbox is None else bool(letterbox)
    return validation.run(loaded, store, letterbox, ranks, on_progress)
