"""Runs a model over a list of images, in batches, keeping even its weakest boxes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from duskdet._data.faults import Faults
from duskdet._data.image_store import ImageStore
from duskdet._data.samples import UNREADABLE_IMAGE
from duskdet._errors import CfgError, DataError, Error
from duskdet._evaluation.metrics.boxes import Guesses
from duskdet._geometry import corners
from duskdet._image.loading import Pixels
from duskdet._inference.engine import LoadedModel
from duskdet._io.ranks import Ranks

_CPU_BATCH, GPU_BATCH = 1, 16
_MOST_BYTES_PER_BATCH = 256 << 20

OnProgress = Callable[[int, int], object]
"""Called with the number of images done, and their total."""


@dataclass(frozen=True)
class Search:
    score_floor: float
    nms: float
    nms_in_pixels: bool


MAP_SEARCH = Search(0.005, 0.45, nms_in_pixels=False)
VALID_SEARCH = Search(0.001, 0.6, nms_in_pixels=True)
"""Darknet's `map` and `valid` each have their own settings, and published figures depend on them."""


@dataclass(frozen=True)
class Searched:
    index: int
    """The image's place among those given."""
    size: tuple[int, int]
    guesses: Guesses

    def clipped(self) -> Guesses:
        return replace(self.guesses, xyxy=self.guesses.xyxy.clip(0, self.size * 2))


def require_heads(loaded: LoadedModel) -> None:
    if not loaded.model.heads:
        raise CfgError(f"{loaded.cfg} has no detection head, such as [yolo], so it finds no boxes.")


def search_images(
    loaded: LoadedModel,
    images: Sequence[Path],
    store: ImageStore,
    search: Search,
    letterbox: bool,
    ranks: Ranks,
    on_progress: OnProgress | None = None,
) -> list[Searched]:
    """Unreadable images are left out, with a warning. Each rank searches a share, and gets all results."""
    own = {index: images[index] for index in ranks.share(range(len(images)))}
    found, unreadable = list[Searched](), list[str]()
    for batch in _batches(own, store, _CPU_BATCH if loaded.gpu < 0 else GPU_BATCH, unreadable):
        found += search_batch(loaded, batch, search, letterbox)
        if on_progress:
            on_progress(found[-1].index + 1, len(images))
    results = sorted(chain(*ranks.gather(found)), key=lambda result: result.index)
    faults = Faults()
    for message in chain(*ranks.gather(unreadable)):
        faults.add(UNREADABLE_IMAGE, message)
    if not results:
        raise DataError("\n".join([f"none of the {len(images):,} images can be read.", *faults.warnings]))
    faults.settle()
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
            if len(batch) == size or sum(held.nbytes for held in batch.values()) > _MOST_BYTES_PER_BATCH:
                yield batch
                batch = {}
    if batch:
        yield batch


def search_batch(
    loaded: LoadedModel, batch: dict[int, Pixels], search: Search, letterbox: bool
) -> list[Searched]:
    found = loaded.run(
        lambda engine: engine.detect(
            list(batch.values()),
            width=loaded.model.width,
            height=loaded.model.height,
            letterbox=letterbox,
            bgr=False,
            threshold=search.score_floor,
            nms=search.nms,
            nms_in_pixels=search.nms_in_pixels,
        )
    )
    results = []
    for (index, pixels), rows in zip(batch.items(), found, strict=True):
        size = pixels.shape[1], pixels.shape[0]
        xyxy = corners(np.stack([rows[field] for field in "xywh"], axis=1, dtype=np.float64)) * (size * 2)
        guesses = Guesses(xyxy, rows["class_id"].astype(np.int64), rows["score"].astype(np.float64))
        results.append(Searched(index, size, guesses))
    return results
