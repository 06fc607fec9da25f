"""Live sources, each read by a thread of its own, and connected again when it drops."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import math
import numbers
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from duskdet._errors import ArgumentError, Error, ImageError
from duskdet._io.prefetch import start_daemon
from duskdet._video.frames import (
    TIMEOUT_SECONDS,
    DecodedFrame,
    Location,
    Notice,
    VideoFrame,
    VideoInfo,
    VideoReader,
    video_name,
)
from duskdet._video.opening import is_for_opencv, open_video

RECONNECT_SECONDS = 30.0
_FIRST_DELAY, _MAX_DELAY = 0.1, 2.0
_MAX_LAG_SECONDS = 1.0
_SECONDS_TO_STOP = 1.0
# On Windows, Ctrl-C does not end a wait.
_MAX_SECONDS_PER_WAIT = 0.5
_SECONDS_BETWEEN_DAMAGE_NOTICES = 60
# Enough for the frames to show a lag by their age. The driver of a local camera drops frames by itself.
_MAX_WAITING_FRAMES, _MAX_WAITING_LOCAL_FRAMES, _MAX_WAITING_BYTES = 128, 2, 128 << 20

_open_groups: weakref.WeakSet[LiveGroup] = weakref.WeakSet()
_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


@dataclass(frozen=True)
class VideoOptions:
    latest: bool = False
    reconnect: float = RECONNECT_SECONDS
    """For how many seconds a live source that drops is tried again."""
    frame_step: int = 1
    deadline: float = math.inf
    """When to stop, on the clock of `time.monotonic`."""

    def __post_init__(self) -> None:
        seconds = self.reconnect
        if isinstance(seconds, bool) or not (isinstance(seconds, numbers.Real) and seconds >= 0):
            raise ArgumentError(f"reconnect must be a number of seconds from 0 to math.inf, not {seconds!r}.")

    @property
    def seconds_left(self) -> float:
        return max(0, self.deadline - time.monotonic())


class SourceEnded(NamedTuple):
    name: str
    error: Error
    was_live: bool


Event: TypeAlias = VideoFrame | Notice | SourceEnded


class _Source:
    """One source's connections, as one run of frames whose numbers and times go on rising."""

    def __init__(self, location: Location, reader: VideoReader | None, group: LiveGroup) -> None:
        self.name = group.unused_name(video_name(location))
        self.info: VideoInfo | None = None
        self.capacity = _MAX_WAITING_LOCAL_FRAMES if is_for_opencv(location) else _MAX_WAITING_FRAMES
        self.waiting: deque[tuple[DecodedFrame, float]] = deque()
        """Frames with their times of arrival."""
        self.dropped = 0
        self.held_up_seconds = 0.0
        """How long the reader has waited for room since the consumer last caught up."""
        self.has_ended = self.has_given_frames = self.has_warned_of_lag = False
        self.error: Exception | None = None
        self.location, self._reader = location, reader
        self._options, self._threads, self._stop = group.options, group.threads, group.stop
        self.events = self._events()

    def is_full(self, frame: DecodedFrame) -> bool:
        return len(self.waiting) >= min(self.capacity, max(2, _MAX_WAITING_BYTES // frame.nbytes))

    def _events(self) -> Generator[DecodedFrame | Notice, None, None]:
        last: DecodedFrame | None = None
        patience = self._options.reconnect
        first_arrival, last_notice, deadline, delay = 0.0, -math.inf, None, _FIRST_DELAY
        while True:
            try:
                reader, self._reader = self._reader or open_video(self.location, self._threads), None
                with contextlib.closing(reader):
                    self.info, offsets = self.info or reader.info, None
                    self.info.name, self.info.is_interleaved = self.name, True
                    for event in reader.frames():
                        now = time.monotonic()
                        if isinstance(event, DecodedFrame):
                            first_arrival = first_arrival or now
                            if offsets is None:
                                resumed_at = (
                                    max(now - first_arrival, last.time + last.duration) if last else 0
                                )
                                offsets = (last.number + 1 if last else 0), resumed_at
                            last = event._replace(
                                number=event.number + offsets[0], time=event.time + offsets[1]
                            )
                            deadline, delay = None, _FIRST_DELAY
                            yield last
                        elif event.is_loss or (
                            offsets and now - last_notice > _SECONDS_BETWEEN_DAMAGE_NOTICES
                        ):
                            last_notice = now
                            yield event
                if not self.info.is_live:
                    return
                raise ImageError(f"{self.name} gave no more frames.")
            except ImageError as error:
                fault = str(error)
                # A source that has never answered most likely has a wrong address.
                is_expected_back = bool(last and patience) or math.isinf(patience)
                if not is_expected_back or (self.info and not self.info.is_live):
                    raise
            if deadline is None:
                deadline = time.monotonic() + patience
                limit = "" if math.isinf(patience) else f" for {patience:g} s"
                place = f", after frame {last.number}" if last else ""
                yield Notice(f"{fault} Trying to reconnect{limit}{place}.", is_loss=False)
            elif time.monotonic() >= deadline:
                raise ImageError(f"{self.name} dropped, and did not come back within {patience:g} s. {fault}")
            if self._stop.wait(min(delay, max(0, deadline - time.monotonic()))):
                return
            delay = min(2 * delay, _MAX_DELAY)


class LiveGroup:
    """Several live sources, read side by side for one consumer."""

    def __init__(self, options: VideoOptions, threads: int) -> None:
        self.options, self.threads, self.stop = options, threads, threading.Event()
        self._sources: deque[_Source] = deque()
        self._unstarted: list[_Source] = []
        self._sources_without_thread: list[_Source] = []
        self._readers: list[threading.Thread] = []
        self._notices: deque[Notice] = deque()
        self._changed = threading.Condition()
        _open_groups.add(self)

    def __len__(self) -> int:
        """The number of sources that have not ended."""
        return len(self._sources)

    def unused_name(self, name: str) -> str:
        """Two addresses may differ in their secrets alone."""
        copies = sum(video_name(source.location) == name for source in self._sources)
        return f"{name} ({copies + 1})" if copies else name

    def add(self, location: Location, reader: VideoReader | None = None) -> None:
        """A source that is open already is read from now on, and any other from `start` on."""
        source = _Source(location, reader, self)
        self._sources.append(source)
        if reader:
            self._start(source)
        else:
            self._unstarted.append(source)

    def start(self) -> None:
        while self._unstarted:
            self._start(self._unstarted.pop(0))

    def _start(self, source: _Source) -> None:
        if thread := start_daemon(functools.partial(self._read, source)):
            self._readers.append(thread)
            _threads.add(thread)
            return
        self._sources_without_thread.append(source)
        message = (
            f"no thread can be started to read {source.name}, so its results may lag. "
            "If the program's main thread has ended, let it wait for the others."
        )
        self._notices.append(Notice(message, is_loss=False))

    def take(self, limit: int) -> list[Event]:
        """Wait for something to happen. The sources take turns to give up to `limit` frames that wait."""
        while self.options.seconds_left:
            for source in self._sources_without_thread:
                if not (source.waiting or source.has_ended):
                    self._read(source, events=1)
            with self._changed:
                events: list[Event] = [*self._notices, *self._ended_sources(), *self._take_frames(limit)]
                self._notices.clear()
                if events or not self._sources:
                    self._changed.notify_all()
                    return events
                if not self._sources_without_thread:
                    self._changed.wait(min(self.options.seconds_left, _MAX_SECONDS_PER_WAIT))
        unheard = [source.name for source in self._sources if not source.has_given_frames]
        self._sources.clear()
        return [
            SourceEnded(name, ImageError(f"{name} gave no frame within the time limit."), False)
            for name in unheard
        ]

    def close(self) -> None:
        """A thread that waits for a silent source cannot be woken. It ends by itself, when it times out."""
        if sys.is_finalizing():
            return
        with self._changed:
            self.stop.set()
            self._changed.notify_all()
        for source in self._sources_without_thread:
            source.events.close()
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for thread in self._readers:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def _read(self, source: _Source, events: int | None = None) -> None:
        """Pass on a number of the source's events, or all of them."""
        count = 0
        try:
            for event in itertools.islice(source.events, events):
                count += 1
                with self._changed:
                    if isinstance(event, Notice):
                        self._notices.append(event)
                    elif event.number % self.options.frame_step == 0:
                        self._offer(source, event)
                    self._changed.notify_all()
                if self.stop.is_set():
                    break
        except Exception as error:
            source.error = error
        if count != events or source.error:
            source.events.close()
            with self._changed:
                # When `stop` is set at exit, a daemon thread that still consumes is left waiting.
                source.has_ended = not self.stop.is_set()
                self._changed.notify_all()

    def _offer(self, source: _Source, frame: DecodedFrame) -> None:
        arrival = time.monotonic()
        if self.options.latest and source.info and source.info.is_live:
            source.dropped += len(source.waiting)
            source.waiting.clear()
        elif source.is_full(frame):
            self._changed.wait_for(lambda: not source.is_full(frame) or self.stop.is_set())
            source.held_up_seconds += time.monotonic() - arrival
        source.waiting.append((frame, arrival))

    def _ended_sources(self) -> Iterator[SourceEnded]:
        for source in [source for source in self._sources if source.has_ended and not source.waiting]:
            self._sources.remove(source)
            if isinstance(source.error, Error):
                yield SourceEnded(source.name, source.error, bool(source.info and source.info.is_live))
            elif source.error:
                raise source.error

    def _take_frames(self, limit: int) -> Iterator[VideoFrame | Notice]:
        for _ in range(limit):
            source = next((source for source in self._sources if source.waiting), None)
            if source is None or source.info is None:
                return
            self._sources.remove(source)
            self._sources.append(source)
            frame, arrival = source.waiting.popleft()
            source.has_given_frames = True
            lag = time.monotonic() - arrival + source.held_up_seconds
            if not source.waiting:
                source.held_up_seconds = 0
            elif lag > _MAX_LAG_SECONDS and source.info.is_live and not source.has_warned_of_lag:
                source.has_warned_of_lag = True
                yield Notice(
                    f"the results lag more than {_MAX_LAG_SECONDS:g} s behind {source.name}, as its frames "
                    "come faster than they are used. For only the newest frame, pass latest=True (--latest).",
                    is_loss=False,
                )
            yield VideoFrame(source.info, frame, source.dropped)
            source.dropped = 0


def has_waiting_readers() -> bool:
    """Whether a silent source holds a thread, for which the interpreter's exit would have to wait."""
    return any(thread.is_alive() for thread in list(_threads))


@atexit.register
def _stop_reading() -> None:
    """OpenCV aborts the process, and PyAV can crash it, if their threads outlive the interpreter."""
    for group in list(_open_groups):
        group.close()
    for thread in list(_threads):
        thread.join(2 * TIMEOUT_SECONDS)
