"""Many images or frames through one detector: decoded ahead on other threads, and run in bounded batches.

On a GPU this handles thousands of images a second, so the work for each under the GIL is kept small.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from duskdet._detections import Detections
from duskdet._errors import Error, FileError, ImageError, LimitError
from duskdet._image.loading import Pixels, with_files_read
from duskdet._image.video import VideoReader, video_name
from duskdet._inference.gpu_jpeg import GpuJpeg
from duskdet._inference.sources import ImageSource, VideoSource
from duskdet._io.prefetch import prefetch

_MAX_BYTES_PER_BATCH = 256 << 20
# Handing a job to a thread takes as long as all the rest, so small images go several to a job.
_BYTES_PER_JOB, _MAX_IMAGES_PER_JOB = 4 << 20, 8
# While the engine runs one batch, the next already waits at its door.
_CALLS_AT_ONCE = 2


@dataclass(frozen=True, slots=True)
class Frame:
    """One image of a stream, with its own detections."""

    image: Pixels
    """H×W×3, upright, in the stream's channel order."""
    source: str
    """The image's or video's path, or the camera; empty for an image that was given in memory."""
    index: int
    """The frame's number in its video, from 0; always 0 for a still image."""
    detections: Detections


class Failure(NamedTuple):
    """An image or video that could not be read."""

    source: str
    error: Error


class Success(NamedTuple):
    frame: Frame
    seconds: float
    """The frame's share of its batch's time in the engine."""
    video: VideoReader | None


class _Loaded(NamedTuple):
    source: str
    picture: Pixels
    network_input: Any
    number: int = 0
    video: VideoReader | None = None


_Batch: TypeAlias = list[_Loaded | Failure]


def _bytes_held(item: _Loaded | Failure | None) -> int:
    return getattr(item.picture, "nbytes", 0) if isinstance(item, _Loaded) else 0


@dataclass(frozen=True)
class BatchRunner:
    load: Callable[[Any], tuple[Pixels, Any]]
    """From an image in any form to its picture and the detector's input. It decodes a `GpuJpeg`."""
    detect: Callable[[list[Any]], list[Detections]]
    batch_size: int
    """For still images."""
    frames_at_once: int
    decoders: int
    rgb: bool
    frame_step: int = 1

    def run(self, items: Iterable[ImageSource | VideoSource]) -> Generator[Success | Failure, None, None]:
        """One result for each image and each frame, in order."""
        groups: Iterator[tuple[type, Iterator[Any]]] = itertools.groupby(items, type)
        for kind, group in groups:
            if kind is VideoSource:
                for video in group:
                    yield from self._run_video(video)
            else:
                with contextlib.closing(self._load_images(group)) as loading:
                    yield from self._detect_all(loading, self.batch_size)

    def _load_images(self, sources: Iterator[ImageSource]) -> Generator[_Loaded | Failure, None, None]:
        per_job, max_per_job = 1, min(self.batch_size, _MAX_IMAGES_PER_JOB)
        loading = prefetch(
            self._load_job,
            iter(lambda: list(itertools.islice(sources, per_job)), []),
            workers=self.decoders,
            ahead=2 * self.decoders,
            size=lambda loaded: sum(map(_bytes_held, loaded)),
        )
        with contextlib.closing(loading):
            for loaded in loading:
                if largest := max(map(_bytes_held, loaded)):
                    per_job = max(1, min(max_per_job, _BYTES_PER_JOB // largest))
                yield from loaded

    def _load_job(self, job: list[ImageSource]) -> _Batch:
        names, images = zip(*job, strict=True)
        return list(map(self._load_image, names, with_files_read(images)))

    def _load_image(self, name: str, image: object) -> _Loaded | Failure:
        if isinstance(image, Error):
            return Failure(name, image)
        try:
            return _Loaded(name, *self.load(image))
        except (FileError, ImageError, LimitError) as error:
            # The traceback would keep the file's content alive.
            return Failure(name, error.with_traceback(None))

    def _run_video(self, video: VideoSource) -> Iterator[Success | Failure]:
        try:
            with contextlib.closing(VideoReader(video.source)) as reader:
                # Waiting for a batch to fill would put a camera's boxes behind what it sees.
                batch_size = 1 if reader.is_live else self.frames_at_once
                loading = prefetch(
                    lambda index: self._load_frame(reader, index),
                    itertools.count(0, self.frame_step),
                    workers=1,
                    ahead=2 * batch_size,
                    size=_bytes_held,
                )
                with contextlib.closing(loading):
                    yield from self._detect_all(iter(lambda: next(loading), None), batch_size)
                reader.check_complete()
        except ImageError as error:
            yield Failure(video_name(video.source), error)

    def _load_frame(self, reader: VideoReader, index: int) -> _Loaded | None:
        for _ in range(self.frame_step - 1 if index else 0):
            reader.read()
        if (frame := reader.read()) is None:
            return None
        return _Loaded(reader.name, *self.load(frame[:, :, ::-1] if self.rgb else frame), index, reader)

    def _detect_all(self, items: Iterable[_Loaded | Failure], batch_size: int) -> Iterator[Success | Failure]:
        batches = _batches(items, batch_size)
        if batch_size == 1:
            yield from itertools.chain.from_iterable(map(self._detect_batch, batches))
            return
        detecting = prefetch(
            operator.methodcaller("__call__"),
            map(self._detect_job, batches),
            workers=_CALLS_AT_ONCE,
            ahead=_CALLS_AT_ONCE + 1,
            size=lambda _: 0,
        )
        with contextlib.closing(detecting):
            yield from itertools.chain.from_iterable(detecting)

    def _detect_job(self, batch: _Batch) -> Callable[[], list[Success | Failure]]:
        if all(
            isinstance(item, Failure) or isinstance(item.network_input, np.ndarray | GpuJpeg)
            for item in batch
        ):
            return functools.partial(self._detect_batch, batch)
        # An array on a GPU is ordered after the current stream of the thread that hands it over.
        results = self._detect_batch(batch)
        return lambda: results

    def _detect_batch(self, batch: _Batch) -> list[Success | Failure]:
        inputs = [item.network_input for item in batch if isinstance(item, _Loaded)]
        start = time.perf_counter()
        try:
            found = iter(self.detect(inputs))
        except ImageError:
            # A GPU does not say which JPEG it refused. The CPU decodes it, or words the error.
            if not any(isinstance(one, GpuJpeg) for one in inputs):
                raise
            return self._detect_batch(list(map(self._decode_on_cpu, batch)))
        seconds = (time.perf_counter() - start) / max(1, len(inputs))
        return [
            Success(Frame(item.picture, item.source, item.number, next(found)), seconds, item.video)
            if isinstance(item, _Loaded)
            else item
            for item in batch
        ]

    def _decode_on_cpu(self, item: _Loaded | Failure) -> _Loaded | Failure:
        if isinstance(item, Failure) or not isinstance(item.network_input, GpuJpeg):
            return item
        return self._load_image(item.source, item.network_input)


def _batches(items: Iterable[_Loaded | Failure], batch_size: int) -> Iterator[_Batch]:
    batch: _Batch = []
    held = 0
    for item in items:
        batch.append(item)
        held += _bytes_held(item)
        if len(batch) == batch_size or held > _MAX_BYTES_PER_BATCH:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch
