"""A model's errors as one self-contained HTML page, and the same figures as JSON."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from duskdet._data.image_store import ImageStore
from duskdet._evaluation.predictions import MAP_POSTPROCESSING, predict_images
from duskdet._evaluation.report.analysis import analyse
from duskdet._evaluation.report.content import FORMAT, VERSION, Conditions
from duskdet._evaluation.report.gallery import thumbnails
from duskdet._evaluation.report.page import render_page
from duskdet._evaluation.report.training_curves import find_history, read_training_curves
from duskdet._evaluation.result import Evaluation
from duskdet._evaluation.validation import ValidationRun
from duskdet._inference.engine import LoadedModel
from duskdet._io.datafile import DataFile
from duskdet._io.files import prepare_folder, read_bytes, write_file
from duskdet._io.guard import OutputGuard
from duskdet._io.ranks import Ranks

REPORT_FILES = _PAGE, _JSON = "report.html", "report.json"


@dataclass(frozen=True)
class Report:
    evaluation: Evaluation
    best_threshold: float | None
    """The score threshold with the highest F1. None if nothing is found at any."""
    page: Path


def prepare_report_folder(folder: Path, guard: OutputGuard, flag: str) -> None:
    """Refuse a folder that cannot be written to, or whose files of a report's names are not reports."""

    def is_report(file: Path) -> bool:
        return f'"{FORMAT}"'.encode() in read_bytes(file, 200)

    prepare_folder(folder)
    for name in REPORT_FILES:
        guard.check(folder / name, flag, is_own=is_report)


def write_report(
    folder: Path,
    run: ValidationRun,
    data: DataFile,
    loaded: LoadedModel,
    store: ImageStore,
    ranks: Ranks,
    history: Path | None = None,
) -> Report:
    """Every rank calls this, and the first writes. Without `history`, the run's own is looked for."""
    run = _with_default_nms(run, loaded, store, ranks)
    conditions = Conditions(
        data=str(data.path),
        cfg=str(loaded.cfg),
        weights=str(loaded.weights or ""),
        width=loaded.model.width,
        height=loaded.model.height,
        letterbox=run.letterbox,
        precision=loaded.precision,
        metric=run.settings.metric,
        match_iou=float(run.settings.iou),
        score_floor=run.postprocessing.score_threshold,
        nms=run.postprocessing.nms,
    )
    if history is None and loaded.weights is not None:
        history = find_history(data, loaded.cfg, loaded.weights)
    content = analyse(run, conditions, read_training_curves(history) if history and ranks.is_first else None)
    page = folder / _PAGE
    if ranks.is_first:
        document = {"format": FORMAT, "version": VERSION, **asdict(content)}
        write_file(folder / _JSON, json.dumps(document, indent=1, allow_nan=False) + "\n")
        pictures = thumbnails([run.images[image.index] for image in content.worst_images], store)
        write_file(page, render_page(content, pictures))
    return Report(run.evaluation, content.best_threshold, page)


def _with_default_nms(
    run: ValidationRun, loaded: LoadedModel, store: ImageStore, ranks: Ranks
) -> ValidationRun:
    """The run's scores, with the boxes that `detect` gives. COCO's looser NMS would show false duplicates."""
    if run.postprocessing == MAP_POSTPROCESSING:
        return run
    results = predict_images(loaded, run.images, store, MAP_POSTPROCESSING, run.letterbox, ranks)
    return replace(
        run,
        postprocessing=MAP_POSTPROCESSING,
        images=[run.images[result.index] for result in results],
        results=results,
        truths=[run.truths[result.index] for result in results],
        predictions=[result.clipped() for result in results],
    )
