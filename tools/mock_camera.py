"""A camera on loopback for the tests and the soak: H.264 over RTSP, or motion JPEG over HTTP.

Each picture shows the moment at which it was taken, so `age` measures the lag of the whole path.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import re
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Literal

import av
import numpy as np
import simplejpeg

from duskdet._image.pixels import Pixels

SIDE, _CELL, _BITS = 64, 8, 32
_RTP_CLOCK, _RTP_PAYLOAD, _KEYFRAME_INTERVAL = 90_000, 96, 10
_SDP = (
    f"v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=mock\r\nt=0 0\r\nm=video 0 RTP/AVP {_RTP_PAYLOAD}\r\n"
    f"a=rtpmap:{_RTP_PAYLOAD} H264/{_RTP_CLOCK}\r\na=fmtp:{_RTP_PAYLOAD} packetization-mode=1\r\n"
    "a=control:video\r\n"
)


def _milliseconds() -> int:
    return int(time.monotonic() * 1000) % (1 << _BITS)


def _clock_picture() -> Pixels:
    cells = np.zeros((SIDE // _CELL) ** 2, np.uint8)
    cells[:_BITS] = 255 * (_milliseconds() >> np.arange(_BITS) & 1)
    grey = cells.reshape(SIDE // _CELL, -1).repeat(_CELL, axis=0).repeat(_CELL, axis=1)
    return np.dstack([grey] * 3)


def age(picture: Pixels) -> float:
    """The seconds since a mock camera took `picture`."""
    bits = picture[_CELL // 2 :: _CELL, _CELL // 2 :: _CELL, 0].ravel()[:_BITS] > 127
    return (_milliseconds() - int(bits @ (1 << np.arange(_BITS)))) % (1 << _BITS) / 1000


class MockCamera:
    """Close it after use. `session_length` gives the number of frames after which a session breaks off."""

    def __init__(
        self,
        protocol: Literal["rtsp", "http"] = "rtsp",
        rate: int = 25,
        session_length: Callable[[], int | None] = lambda: None,
        outage: Callable[[], float] = lambda: 0,
    ) -> None:
        """`outage` gives the seconds after a session for which it hangs up on every caller."""
        self._protocol, self._rate = protocol, rate
        self._session_length, self._outage = session_length, outage
        self._server = socket.create_server(("127.0.0.1", 0))
        self._closed = threading.Event()
        self.back_at = 0.0
        """Until this time on the monotonic clock, it hangs up on every caller."""
        self.address = f"{protocol}://127.0.0.1:{self._server.getsockname()[1]}/camera"
        self.sessions = self.calls = 0
        self.falls_silent = False
        """Whether a session that breaks off leaves its connection open."""
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._server.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._server.close()

    def _serve(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._server.accept()
                self.calls += 1
                if time.monotonic() < self.back_at:
                    connection.close()
                else:
                    threading.Thread(target=self._session, args=(connection,), daemon=True).start()

    def _session(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as requests:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            send = self._send_rtsp if self._protocol == "rtsp" else self._send_jpegs
            send(connection, requests)
            self.back_at = time.monotonic() + self._outage()
            if self.falls_silent:
                self._closed.wait()

    def _pictures(self) -> Iterator[Pixels]:
        self.sessions += 1
        start = time.monotonic()
        for number in itertools.islice(itertools.count(), self._session_length()):
            if self._closed.wait(max(0, start + number / self._rate - time.monotonic())):
                return
            yield _clock_picture()

    def _send_jpegs(self, connection: socket.socket, requests: io.BufferedReader) -> None:
        _read_request(requests)
        connection.sendall(
            b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=frame\r\n\r\n"
        )
        for jpeg in map(simplejpeg.encode_jpeg, self._pictures()):
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            connection.sendall(head + jpeg + b"\r\n")

    def _send_rtsp(self, connection: socket.socket, requests: io.BufferedReader) -> None:
        while not (request := _read_request(requests)).startswith("PLAY"):
            connection.sendall(_rtsp_reply(request))
        connection.sendall(_rtsp_reply(request))
        codec = av.VideoCodecContext.create("libx264", "w")
        assert isinstance(codec, av.VideoCodecContext)
        codec.width = codec.height = SIDE
        codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, self._rate)
        codec.gop_size, codec.thread_count = _KEYFRAME_INTERVAL, 1
        codec.options = {"preset": "ultrafast", "tune": "zerolatency"}
        sequence = itertools.count()
        for number, picture in enumerate(self._pictures()):
            frame = av.VideoFrame.from_ndarray(picture, "bgr24")
            frame.pts, stamp = number, number * _RTP_CLOCK // self._rate % 2**32
            units = re.split(b"\0*\0\0\1", b"".join(map(bytes, codec.encode(frame))))[1:]
            for unit in units:
                marked_payload = _RTP_PAYLOAD | 0x80 * (unit is units[-1])
                packet = struct.pack(">BBHII", 0x80, marked_payload, next(sequence) % 2**16, stamp, 1) + unit
                connection.sendall(struct.pack(">cBH", b"$", 0, len(packet)) + packet)


def _read_request(requests: io.BufferedReader) -> str:
    if request := "\n".join(iter(lambda: requests.readline().decode().strip(), "")):
        return request
    raise ConnectionError


def _rtsp_reply(request: str) -> bytes:
    status, headers, body = "200 OK", re.findall(r"CSeq: *\d+", request), ""
    if request.startswith("DESCRIBE"):
        body = _SDP
        headers += ["Content-Type: application/sdp", f"Content-Length: {len(body)}"]
    elif request.startswith("SETUP") and "TCP" in request:
        headers += ["Transport: RTP/AVP/TCP;unicast;interleaved=0-1", "Session: 1"]
    elif request.startswith("SETUP"):
        status = "461 Unsupported Transport"
    return "\r\n".join([f"RTSP/1.0 {status}", *headers, "", body]).encode()
