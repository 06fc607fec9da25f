"""Runs a model over a list of images, in batches, keeping even its weakest boxes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from duskdet._data.faults import Faults
from duskdet._data.image_lists import UNREADABLE_IMAGE
from duskdet._data.image_store import ImageStore
from duskdet._errors import CfgError, DataError, Error
from duskdet._evaluation.metrics.boxes import Predictions
from duskdet._geometry import corners
from duskdet._image.loading import Pixels
from duskdet._inference.engine import LoadedModel
from duskdet._io.ranks import Ranks

_CPU_BATCH, GPU_BATCH = 1, 16
_MAX_BYTES_PER_BATCH = 256 << 20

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
    own = {index: images[index] for index in ranks.share(range(len(images)))}
    found, unreadable = list[ImagePredictions](), list[str]()
    for batch in _batches(own, store, _CPU_BATCH if loaded.gpu < 0 else GPU_BATCH, unreadable):
        found += predict_batch(loaded, batch, postprocessing, letterbox)
        if on_progress:
            on_progress(found[-1].index + 1, len(images))
    results = sorted(chain(*ranks.gather(found)), key=lambda result: result.index)
    faults = Faults()
    for message in chain(*ranks.gather(unreadable)):
        faults.add(UNREADABLE_IMAGE, message)
    if not results:
        raise DataError("\n".join([f"none of the {len(images):,} images can be read.", *faults.warnings]))
    faults.report()
    return results


def _batches(
    images: dict[int, Path], store: ImageStore, size: int, unreadable: list[str]
) -> Iterator[dict[int, Pixels]]:
    batch: dict[int, Pixels] = {}
    with contextlib.closing(store.load_ahead(images.values(), 2 * size)) as loading:
        for index, pixels in zip(images, loading, strict=True):
            if isinstance(pixels, Error):
                unreadable.append(str(pixels))
                continue
            batch[index] = pixels
            if len(batch) == size or sum(held.nbytes for held in batch.values()) > _MAX_BYTES_PER_BATCH:
                yield batch
                batch = {}
    if batch:
        yield batch


def predict_batch(
    loaded: LoadedModel, batch: dict[int, Pixels], postprocessing: Postprocessing, letterbox: bool
) -> list[ImagePredictions]:
    found = loaded.run(
        lambda engine: engine.detect(
            list(batch.values()),
            width=loaded.model.width,
            height=loaded.model.height,
            letterbox=letterbox,
            bgr=False,
            threshold=postprocessing.score_threshold,
            nms=postprocessing.nms,
            nms_in_pixels=postprocessing.nms_in_pixels,
        )
    )
    results = []
    for (index, pixels), rows in zip(batch.items(), found, strict=True):
        size = pixels.shape[1], pixels.shape[0]
        xyxy = corners(np.stack([rows[field] for field in "xywh"], axis=1, dtype=np.float64)) * (size * 2)
        predictions = Predictions(xyxy, rows["class_id"].astype(np.int64), rows["score"].astype(np.float64))
        results.append(ImagePredictions(index, size, predictions))
    return results
