"""A mirror on loopback, and a catalogue in which every name stands for the toy model."""

import contextlib
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from duskdet._models import catalog


class Mirror(ThreadingHTTPServer):
    """`files` maps a name to its content, or to a function that answers the request itself."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.requests = {}, []
        self.url = f"http://127.0.0.1:{self.server_port}/models"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/models/")
        self.server.requests.append(name)
        content = self.server.files.get(name)
        with contextlib.suppress(ConnectionError):
            if content is None:
                self.send_error(404)
            elif callable(content):
                content(self)
            else:
                self.answer(content, stated_length=len(content))

    def answer(self, content, stated_length=None):
        self.send_response(200)
        if stated_length is not None:
            self.send_header("Content-Length", str(stated_length))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(monkeypatch, cache):
    """An empty mirror, which duskdet uses with an empty cache."""
    with Mirror() as mirror:
        threading.Thread(target=mirror.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("DUSKDET_MIRROR", mirror.url)
        monkeypatch.setenv("DUSKDET_CACHE", str(cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield mirror
        mirror.shutdown()


def publish(toy, mirror, monkeypatch):
    def in_place_of(file, path):
        content = mirror.files[file.name] = path.read_bytes()
        sha256 = file.sha256 and hashlib.sha256(content).hexdigest()
        return file._replace(sha256=sha256, size=file.size and len(content))

    for name, model in catalog.MODELS.items():
        monkeypatch.setitem(catalog.MODELS, name, catalog.PublishedModel(*map(in_place_of, model, toy.files)))
    for name, file in catalog.BACKBONES.items():
        monkeypatch.setitem(catalog.BACKBONES, name, in_place_of(file, toy.weights))
