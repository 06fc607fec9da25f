"""The batch runner, which is under `detect_batch`, `stream`, the commands and evaluation.

    sources -> frames (a thread for each video) -> pixels (a pool) -> batches -> engine -> results, in order

On a GPU this handles thousands of images a second, so the work for each under the GIL is kept small.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from duskdet._detections import Detections
from duskdet._errors import ArgumentError, Error, FileError, ImageError, LimitError
from duskdet._image.loading import is_pil_image, with_files_read
from duskdet._image.pixels import Pixels
from duskdet._inference.gpu_jpeg import GpuJpeg, leave_to_gpu
from duskdet._inference.predictor import Predictor
from duskdet._inference.results import Failure, Frame, Result, Success
from duskdet._inference.sources import ImageSource, LazyImage, VideoSource, snapshot
from duskdet._io.misplaced_addresses import shown_name
from duskdet._io.prefetch import prefetch
from duskdet._video.frames import Notice, VideoFrame, VideoReader, video_name
from duskdet._video.live import LiveGroup, SourceEnded, VideoOptions
from duskdet._video.opening import may_be_a_file, open_video

_MAX_DECODERS = 16
_MAX_BYTES_PER_BATCH = 256 << 20
# Handing a job to a thread takes as long as all the rest, so small images go several to a job.
_BYTES_PER_JOB, _MAX_IMAGES_PER_JOB = 4 << 20, 8
# While the engine runs one batch, the next already waits at its door.
_CALLS_AT_ONCE, _MIN_THREADS_TO_OVERLAP_CALLS = 2, 4
_DECODING_JOBS_AHEAD = 3
# A video's frames are of one size, so a job may hold more. One thread converts what four decode.
_BYTES_PER_VIDEO_JOB, _DECODERS_PER_CONVERTER = 20 << 20, 4
# The last frame of a batch ages while the others are detected and used.
_MAX_SECONDS_PER_LIVE_BATCH = 0.2
# After longer batches, a video would be seen to come in bursts.
_MAX_SECONDS_PER_CPU_BATCH = 0.04

Results: TypeAlias = Generator[Result | Notice, None, None]


class _Loaded(NamedTuple):
    source: str
    picture: Pixels
    network_input: Any
    origin: VideoFrame | None = None


class _Raised(NamedTuple):
    """An exception that ends the run. It keeps its place in line, so that the results before it come out."""

    error: Exception


_Ready: TypeAlias = _Loaded | Failure | Notice | _Raised
_Pending: TypeAlias = ImageSource | VideoFrame | _Ready
_Outcome: TypeAlias = Result | Notice | _Raised


@dataclass(frozen=True)
class BatchRunner:
    predictor: Predictor
    pictures: bool = True
    """Without it, a frame's image is only what the network needs: it may be grey, or lack rows."""
    nvjpeg: bool = False
    """With it, a frame's image may be a `GpuJpeg`."""
    video: VideoOptions = field(default_factory=VideoOptions)

    def __post_init__(self) -> None:
        predictor = self.predictor
        if self.nvjpeg and (predictor.loaded.gpu < 0 or predictor.channels != 3 or predictor.tile):
            raise ArgumentError(
                "nvjpeg needs a detector on a GPU and a network of three channels, "
                "and does not go with tiles. Leave it out."
            )

    def run(self, sources: Iterable[ImageSource | VideoSource]) -> Results:
        """One result for each image and each frame, in order. Live sources come last, side by side."""
        with contextlib.closing(self._outcomes(sources)) as outcomes:
            for outcome in outcomes:
                if type(outcome) is _Raised:
                    raise outcome.error
                yield outcome  # type: ignore[misc]

    @property
    def _decoders(self) -> int:
        return min(self.predictor.loaded.threads, _MAX_DECODERS)

    @property
    def _batch_size(self) -> int:
        """Pictures may come from a caller's camera, so a CPU waits for no more than keep its threads busy."""
        best, loaded = self.predictor.batch_size, self.predictor.loaded
        return min(best, max(1, loaded.threads // 2)) if self.pictures and loaded.gpu < 0 else best

    def _outcomes(self, sources: Iterable[ImageSource | VideoSource]) -> Generator[_Outcome, None, None]:
        groups: Iterator[tuple[bool, Iterator[Any]]] = itertools.groupby(
            _until_raised(map(self._owned, sources)), lambda source: type(source) is VideoSource
        )
        with contextlib.closing(LiveGroup(self.video, self._decoders)) as live:
            for is_video, group in groups:
                if not is_video:
                    with contextlib.closing(self._load_ahead(group)) as images:
                        yield from self._detect_ahead(images)
                    continue
                for video in group:
                    yield from self._run_or_defer(video, live)
            yield from self._run_live(live)

    def _owned(self, source: ImageSource | VideoSource) -> _Pending | VideoSource:
        if type(source) is not ImageSource or not source.is_borrowed:
            return source
        # A copy would lose what tells a PIL image's depth and way up.
        if is_pil_image(source.image):
            return self._load(source)
        return ImageSource(source.name, snapshot(source.image))

    def _run_or_defer(self, video: VideoSource, live: LiveGroup) -> Iterator[_Outcome]:
        location = video.location
        if not may_be_a_file(location) or (live and isinstance(location, str)):
            live.add(location)
            return
        try:
            reader = open_video(location, self._decoders)
        except ImageError as error:
            if isinstance(location, str) and math.isinf(self.video.reconnect):
                live.add(location)  # It may be a camera that is not up yet.
            else:
                yield Failure(video_name(location), error)
            return
        if reader.info.is_live:
            live.add(location, reader)
            return
        run = self._detect_in_short_batches if self.predictor.loaded.gpu < 0 else self._detect_ahead
        with (
            contextlib.closing(reader),
            contextlib.closing(self._decode_ahead(reader)) as jobs,
            contextlib.closing(self._convert_ahead(jobs)) as frames,
            contextlib.closing(run(frames)) as outcomes,
        ):
            for outcome in outcomes:
                yield outcome
                if not self.video.seconds_left:
                    return

    def _decode_ahead(self, reader: VideoReader) -> Generator[list[_Pending], None, None]:
        frames = _until_raised(self._frames_of(reader))
        decoding = prefetch(
            lambda _: _next_video_job(frames),
            itertools.count(),
            workers=1,
            ahead=_DECODING_JOBS_AHEAD,
            size=lambda job: sum(map(_bytes_to_come, job)),
        )
        with contextlib.closing(decoding):
            yield from itertools.takewhile(bool, decoding)

    def _convert_ahead(self, jobs: Iterator[list[_Pending]]) -> Generator[_Ready, None, None]:
        workers = math.ceil(self._decoders / _DECODERS_PER_CONVERTER)
        converting = prefetch(
            lambda job: list(map(self._load, job)),
            jobs,
            workers=workers,
            ahead=workers + 1,
            size=lambda loaded: sum(map(_bytes_held, loaded)),
        )
        with contextlib.closing(converting):
            yield from itertools.chain.from_iterable(converting)

    def _frames_of(self, reader: VideoReader) -> Iterator[_Pending]:
        try:
            for event in reader.frames():
                if isinstance(event, Notice):
                    yield event
                elif event.number % self.video.frame_step == 0:
                    yield VideoFrame(reader.info, event)
        except ImageError as error:
            yield Failure(reader.info.name, error)

    def _run_live(self, live: LiveGroup) -> Iterator[_Outcome]:
        """A batch is whatever waits: to read ahead, or to wait for more, would put the boxes behind."""
        live.start()
        limit = 1
        while events := live.take(limit):
            start = time.perf_counter()
            pending = [Failure(*event) if isinstance(event, SourceEnded) else event for event in events]
            yield from self._detect_batch(list(map(self._load, pending)))
            limit = self._affordable(_MAX_SECONDS_PER_LIVE_BATCH, len(events), start)

    def _detect_in_short_batches(self, items: Iterator[_Ready]) -> Generator[_Outcome, None, None]:
        limit = 1
        while batch := next(_batches(items, limit), None):
            start = time.perf_counter()
            outcomes = self._detect_batch(batch)
            limit = self._affordable(_MAX_SECONDS_PER_CPU_BATCH, len(batch), start)
            yield from outcomes

    def _affordable(self, seconds: float, count: int, start: float) -> int:
        """The size of a batch that takes `seconds`, if `count` frames have taken the time since `start`."""
        frames = seconds * count / (time.perf_counter() - start)
        return max(1, min(self.predictor.batch_size, int(frames)))

    def _detect_ahead(self, items: Iterator[_Ready]) -> Generator[_Outcome, None, None]:
        batch_size, loaded = self._batch_size, self.predictor.loaded
        batches = _batches(items, batch_size)
        if batch_size == 1 or (loaded.gpu < 0 and loaded.threads < _MIN_THREADS_TO_OVERLAP_CALLS):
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

    def _load_ahead(self, items: Iterator[_Pending]) -> Generator[_Ready, None, None]:
        per_job, max_per_job = 1, min(self._batch_size, _MAX_IMAGES_PER_JOB)
        loading = prefetch(
            self._load_job,
            iter(lambda: list(itertools.islice(items, per_job)), []),
            workers=self._decoders,
            ahead=2 * self._decoders,
            size=lambda loaded: sum(map(_bytes_held, loaded)),
        )
        with contextlib.closing(loading):
            for loaded in loading:
                if largest := max(map(_bytes_held, loaded)):
                    per_job = max(1, min(max_per_job, _BYTES_PER_JOB // largest))
                yield from loaded

    def _load_job(self, job: list[_Pending]) -> list[_Ready]:
        images = with_files_read([item.image if type(item) is ImageSource else None for item in job])
        return list(map(self._load, job, images))

    def _load(self, item: _Pending, image: Any = None) -> _Ready:
        """`image` takes the place of the item's own, such as a file's content that of its path."""
        origin = None
        if isinstance(item, ImageSource):
            name, image = item.name, item.image if image is None else image
        elif isinstance(item, VideoFrame):
            name, origin = item.video.name, item
            needed = None if self.pictures else self.predictor.rows_read
            image = LazyImage(functools.partial(item.decoded.pixels, self.predictor.channel_order, needed))
        else:
            return item
        if isinstance(image, Error):
            return Failure(name, image)
        try:
            return _Loaded(name, *self._picture_and_input(image), origin)
        except (FileError, ImageError, LimitError) as error:
            # The traceback would keep the file's content alive.
            return Failure(shown_name(name), error.with_traceback(None))
        except Exception as error:
            return _Raised(error)

    def _picture_and_input(self, image: Any) -> tuple[Any, Any]:
        predictor = self.predictor
        if type(image) is LazyImage:
            image = image.load()
        elif type(image) is GpuJpeg:
            image = image.file
        elif self.nvjpeg and type(image := leave_to_gpu(image, exif=predictor.exif)) is GpuJpeg:
            return image, image
        pixels = predictor.load(image)
        if not self.pictures or predictor.channels == 3:
            return pixels, pixels
        return predictor.pixels(image, 3), pixels

    def _detect_job(self, batch: list[_Ready]) -> Callable[[], list[_Outcome]]:
        if all(isinstance(image, np.ndarray | GpuJpeg) for image in _inputs(batch)):
            return functools.partial(self._detect_batch, batch)
        # An array on a GPU is ordered after the current stream of the thread that hands it over.
        outcomes = self._detect_batch(batch)
        return lambda: outcomes

    def _detect_batch(self, batch: list[_Ready]) -> list[_Outcome]:
        inputs = _inputs(batch)
        start = time.perf_counter()
        try:
            found = iter(self.predictor.detect(inputs))
        except ImageError:
            # A GPU does not say which JPEG it refused. The CPU decodes it, or words the error.
            if not any(isinstance(image, GpuJpeg) for image in inputs):
                raise
            return self._detect_batch(list(map(self._decode_on_cpu, batch)))
        seconds = (time.perf_counter() - start) / max(1, len(inputs))
        return [_success(item, next(found), seconds) if isinstance(item, _Loaded) else item for item in batch]

    def _decode_on_cpu(self, item: _Ready) -> _Ready:
        if isinstance(item, _Loaded) and isinstance(item.network_input, GpuJpeg):
            return self._load(ImageSource(item.source, item.network_input))  # type: ignore[arg-type]
        return item


def _success(item: _Loaded, detections: Detections, seconds: float) -> Success:
    if item.origin is None:
        return Success(Frame(item.picture, item.source, 0, detections), seconds)
    video, decoded, dropped = item.origin
    frame = Frame(item.picture, item.source, decoded.number, detections, decoded.time, dropped)
    return Success(frame, seconds, video, decoded.duration)


def _until_raised(items: Iterable[Any]) -> Iterator[Any]:
    try:
        yield from items
    except Exception as error:
        yield _Raised(error)


def _inputs(batch: list[_Ready]) -> list[Any]:
    return [item.network_input for item in batch if isinstance(item, _Loaded)]


def _bytes_held(item: _Ready) -> int:
    return getattr(item.picture, "nbytes", 0) if isinstance(item, _Loaded) else 0


def _bytes_to_come(item: _Pending) -> int:
    """Once it is converted: RGB is twice the size of the usual YUV."""
    return 2 * item.decoded.nbytes if type(item) is VideoFrame else 0


def _next_video_job(frames: Iterator[_Pending]) -> list[_Pending]:
    """Empty at the end."""
    job, size = [], 0
    for frame in frames:
        job.append(frame)
        size += _bytes_to_come(frame)
        if len(job) == _MAX_IMAGES_PER_JOB or size >= _BYTES_PER_VIDEO_JOB:
            break
    return job


def _batches(items: Iterable[_Ready], batch_size: int) -> Iterator[list[_Ready]]:
    """Only images count, so that a failure among them does not make a batch of another size."""
    batch: list[_Ready] = []
    images = held = 0
    for item in items:
        batch.append(item)
        images += type(item) is _Loaded
        held += _bytes_held(item)
        if images in (0, batch_size) or held > _MAX_BYTES_PER_BATCH:
            yield batch
            batch, images, held = [], 0, 0
    if batch:
        yield batch
