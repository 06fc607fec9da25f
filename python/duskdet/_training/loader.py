"""Gets the trainer the images that each step needs."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

from duskdet import _core
from duskdet._data.image_store import ImageStore
from duskdet._image.pixels import Pixels
from duskdet._io.prefetch import ThreadPool

_MAX_STEPS_AHEAD = 4
_MAX_BYTES_AHEAD = 1 << 30


class ImageLoader:
    """An image lies on the GPU if there is room, else in the store, else it is decoded a few steps early.

    A CPU trainer reads the store's images where they lie, so each is held once and handed over once.
    """

    def __init__(self, trainer: _core.Trainer, paths: Sequence[Path], store: ImageStore) -> None:
        self._trainer, self._paths, self._store = trainer, paths, store
        self._pool = ThreadPool(store.workers)
        self._planned: deque[dict[int, Pixels | Future[Pixels]]] = deque()
        self._steps_ahead = 1
        self._cached: set[int] = set()
        self._has_room = True
        for index, path in enumerate(paths):
            if (pixels := store.kept(path)) is not None:
                self._try_to_cache(index, pixels)

    def next_images(self) -> dict[int, Pixels]:
        """Those for the trainer's next step. Call it once before each."""
        if len(self._cached) == len(self._paths):
            self._planned.clear()
            return {}
        while len(self._planned) <= self._steps_ahead:
            wanted = self._trainer.missing_images(self._trainer.iteration + len(self._planned))
            self._planned.append({index: self._request(self._paths[index]) for index in wanted})
        images = _awaited(self._planned.popleft())
        for index, pixels in images.items():
            self._try_to_cache(index, pixels)
        step_bytes = sum(pixels.nbytes for pixels in images.values())
        self._steps_ahead = min(_MAX_STEPS_AHEAD, max(1, _MAX_BYTES_AHEAD // max(step_bytes, 1)))
        return images

    def load(self, indices: Sequence[int]) -> dict[int, Pixels]:
        """Images that no step has planned for."""
        return _awaited({index: self._request(self._paths[index]) for index in indices})

    def close(self) -> None:
        for requests in self._planned:
            for request in requests.values():
                if isinstance(request, Future):
                    request.cancel()
        self._pool.close()

    def _request(self, path: Path) -> Pixels | Future[Pixels]:
        pixels = self._store.kept(path)
        return self._pool.submit(self._store.load, path) if pixels is None else pixels

    def _try_to_cache(self, index: int, pixels: Pixels) -> None:
        borrows, path = self._trainer.borrows_images, self._paths[index]
        if not self._has_room or index in self._cached or (borrows and self._store.kept(path) is not pixels):
            return
        self._has_room = self._trainer.cache_image(index, pixels)
        if self._has_room:
            self._cached.add(index)
            if not borrows:
                self._store.forget(path)


def _awaited(requests: dict[int, Pixels | Future[Pixels]]) -> dict[int, Pixels]:
    return {index: item.result() if isinstance(item, Future) else item for index, item in requests.items()}
