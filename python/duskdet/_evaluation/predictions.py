"""Runs a model over a list of images, in batches, keeping even its weakest boxes."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from duskdet._data.faults import Faults
from duskdet._data.image_lists import UNREADABLE_IMAGE
from duskdet._data.image_store import ImageStore
from duskdet._detections import Detections
from duskdet._errors import CfgError, DataError
from duskdet._evaluation.metrics.boxes import Predictions
from duskdet._geometry import corners
from duskdet._inference.engine import LoadedModel
from duskdet._inference.predictor import Predictor
from duskdet._inference.results import Failure, Success
from duskdet._inference.runner import BatchRunner
from duskdet._inference.sources import ImageSource, LazyImage
from duskdet._io.ranks import Ranks

OnProgress = Callable[[int, int], object]
"""Called with the number of images done, and their total."""


@dataclass(frozen=True)
class Postprocessing:
    score_threshold: float
    nms: float
    nms_in_pixels: bool


MAP_POSTPROCESSING = Postprocessing(0.005, 0.45, nms_in_pixels=False)
VALID_POSTPROCESSING = Postprocessing(0.001, 0.6, nms_in_pixels=True)
"""Darknet's `map` and `valid` each have their own settings, and published figures depend on them."""


@dataclass(frozen=True)
class ImagePredictions:
    index: int
    """The image's place among those given."""
    size: tuple[int, int]
    predictions: Predictions

    def clipped(self) -> Predictions:
        return replace(self.predictions, xyxy=self.predictions.xyxy.clip(0, self.size * 2))


def require_heads(loaded: LoadedModel) -> None:
    if not loaded.model.heads:
        raise CfgError(f"{loaded.cfg} has no detection head, such as [yolo], so it finds no boxes.")


def predict_images(
    loaded: LoadedModel,
    images: Sequence[Path],
    store: ImageStore,
    postprocessing: Postprocessing,
    letterbox: bool,
    ranks: Ranks,
    on_progress: OnProgress | None = None,
) -> list[ImagePredictions]:
    """Unreadable images are left out, with a warning. Each rank predicts a shard, and gets all results."""
    own = ranks.share(range(len(images)))
    runner = BatchRunner(_predictor(loaded, postprocessing, letterbox), pictures=False)
    sources = (ImageSource("", LazyImage(partial(store.load, images[index]))) for index in own)
    found, unreadable = list[ImagePredictions](), list[str]()
    with contextlib.closing(runner.run(sources)) as outcomes:
        for index, outcome in zip(own, outcomes, strict=True):
            if isinstance(outcome, Success):
                found.append(_image_predictions(index, outcome.frame.detections))
            elif isinstance(outcome, Failure):
                unreadable.append(str(outcome.error))
            if on_progress:
                on_progress(index + 1, len(images))
    results = sorted(chain(*ranks.gather(found)), key=lambda result: result.index)
    faults = Faults()
    for message in chain(*ranks.gather(unreadable)):
        faults.add(UNREADABLE_IMAGE, message)
    if not results:
        raise DataError("\n".join([f"none of the {len(images):,} images can be read.", *faults.warnings]))
    faults.report()
    return results


def warm_up(loaded: LoadedModel) -> None:
    """Run one full batch of blank images, which takes as much of the device's memory as evaluation will."""
    model = loaded.model
    predictor = _predictor(loaded, MAP_POSTPROCESSING, model.letterbox)
    predictor.detect([np.zeros((model.height, model.width, model.channels), np.uint8)] * predictor.batch_size)


def _predictor(loaded: LoadedModel, postprocessing: Postprocessing, letterbox: bool) -> Predictor:
    model = loaded.model
    return Predictor(
        loaded,
        (model.width, model.height),
        model.channels,
        letterbox,
        names=(),
        threshold=postprocessing.score_threshold,
        nms=postprocessing.nms,
        channel_order="rgb",
        nms_in_pixels=postprocessing.nms_in_pixels,
    )


def _image_predictions(index: int, found: Detections) -> ImagePredictions:
    """Not clipped, and in double precision."""
    rows, size = found._rows, found.image_size
    xyxy = corners(np.stack([rows[field] for field in "xywh"], axis=1, dtype=np.float64)) * (size * 2)
    return ImagePredictions(index, size, Predictions(xyxy, found.class_id, rows["score"].astype(np.float64)))
