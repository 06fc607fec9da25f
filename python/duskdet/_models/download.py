"""Fetching published files into the cache. A file takes its name only after it has been checked."""

import os
import sys
from pathlib import Path
from typing import BinaryIO

from duskdet import _core
from duskdet._errors import FileError, WeightsError
from duskdet._io.addresses import without_secrets
from duskdet._io.cache import cache_folder
from duskdet._io.filekind import FileKind, file_kind
from duskdet._io.files import file_digest, prepare_folder, replacing
from duskdet._models import catalog
from duskdet._models.catalog import RemoteFile
from duskdet._models.folder import ModelFiles

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 16
# Room for any cfg, and for a web page that is sent in place of a file.
_MAX_UNSTATED_BYTES = 1 << 22


def fetch_model(name: str, *, progress: bool = False, folder: Path | None = None) -> ModelFiles:
    """The files of a model with a name. Those that `folder`, by default the cache, lacks are downloaded."""
    if name == catalog.BUILT_IN_NAME:
        return catalog.BUILT_IN
    if name not in catalog.MODELS:
        raise catalog.unknown_name(name, catalog.model_names())
    published, folder = catalog.MODELS[name], folder or downloads_folder()
    cfg, names = (_fetch(file, folder, progress) for file in (published.cfg, published.names))
    return ModelFiles(cfg, _fetch(published.weights, folder, progress, cfg=cfg), names)


def fetch_backbone(name: str, *, progress: bool = False, folder: Path | None = None) -> Path:
    """As `fetch_model`, for the weights of a network's first layers."""
    if name not in catalog.BACKBONES:
        raise catalog.unknown_name(name, list(catalog.BACKBONES))
    return _fetch(catalog.BACKBONES[name], folder or downloads_folder(), progress)


def is_cached(name: str) -> bool:
    """Whether the cache has every file of a published model or backbone. Fetching checks their content."""
    files = catalog.MODELS.get(name) or [catalog.BACKBONES[name]]
    return all(os.path.isfile(downloads_folder() / file.name) for file in files)  # noqa: PTH113 (never raises)


def downloads_folder() -> Path:
    if (cache := cache_folder()) is None:
        raise FileError(
            "there is no cache to download to. Set DUSKDET_CACHE to a folder, or run "
            "`duskdet download NAME DIR` and use that folder."
        )
    return cache / "models"


def _fetch(file: RemoteFile, folder: Path, progress: bool, cfg: Path | None = None) -> Path:
    target = folder / file.name
    cached_fault = _fault(file, target) if os.path.isfile(target) else ""  # noqa: PTH113
    if cached_fault is None:
        return target
    url = _address(file)
    try:
        prepare_folder(folder)
    except FileError as error:
        raise FileError(f"{error} DUSKDET_CACHE names the cache.") from None
    with replacing(target, durable=True) as draft:
        if fault := _transfer(file, url, draft, progress) or _fault(file, draft, cfg):
            earlier = f" The file that is there now will not do either: {cached_fault}." * bool(cached_fault)
            raise FileError(
                f"{without_secrets(url)} could not be downloaded: {fault}. Try again, set DUSKDET_MIRROR to "
                f"a server that has {file.name}, or fetch it by hand and save it as {target}.{earlier}"
            )
    return target


def _address(file: RemoteFile) -> str:
    if not (mirror := os.environ.get("DUSKDET_MIRROR", "").strip()):
        return file.url
    if not mirror.lower().startswith(("http://", "https://")):
        raise FileError(
            f"DUSKDET_MIRROR must start with http:// or https://, but it is {without_secrets(mirror)!r}."
        )
    return f"{mirror.rstrip('/')}/{file.name}"


class _TooLongError(Exception):
    pass


class _BoundedWriter:
    """Keeps a server that never ends from filling the disk."""

    def __init__(self, file: BinaryIO, max_bytes: int) -> None:
        self._file, self._max_bytes, self.flush = file, max_bytes, file.flush

    def write(self, chunk: bytes) -> None:
        if self._file.tell() + len(chunk) > self._max_bytes:
            raise _TooLongError
        self._file.write(chunk)


def _transfer(file: RemoteFile, url: str, draft: Path, progress: bool) -> str | None:
    """Why the transfer failed, if it did. A failure to write is left to the caller."""
    import pooch
    import requests
    from tqdm import tqdm

    max_bytes, shown = max(file.size or 0, _MAX_UNSTATED_BYTES), progress and sys.stderr.isatty()
    with (
        draft.open("wb") as output,
        tqdm(desc=file.name, total=1, unit="B", unit_scale=True, leave=False, disable=not shown) as bar,
    ):
        download = pooch.HTTPDownloader(progressbar=bar, chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_SECONDS)
        try:
            download(url, _BoundedWriter(output, max_bytes), None)
        except _TooLongError:
            return f"it is longer than {max_bytes:,} bytes, so it is another file"
        except requests.RequestException as error:
            if isinstance(error, requests.HTTPError) and error.response is not None:
                return f"the server answers {error.response.status_code} {error.response.reason}"
            return f"it broke off after {output.tell():,} bytes" if output.tell() else _root_cause(error)
        except ValueError:
            return "the address or the server's answer is malformed"
    return None


def _root_cause(error: BaseException) -> str:
    """The system's own few words. The errors that wrap them repeat the address, with any password."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return f"the connection failed ({without_secrets(reason).rstrip('.')})"


def _fault(file: RemoteFile, path: Path, cfg: Path | None = None) -> str | None:
    """Why `path` is not the published `file`, if it is not. With their `cfg`, weights are read in full."""
    kind, size = file_kind(path), path.stat().st_size
    if kind in (FileKind.HTML, FileKind.LFS_POINTER, FileKind.EMPTY):
        return f"it is {kind.value}"
    if file.sha256 is not None:
        return None if file_digest(path) == file.sha256 else "its SHA-256 is not that of the published file"
    if kind is not FileKind.WEIGHTS:
        return f"it is {kind.value}, and not weights"
    if size != file.size:
        return f"it has {size:,} bytes, and the network needs {file.size:,}"
    if _core.doubt_about_weights(os.fsencode(path)):
        return "it ends in nothing but zeros"
    if cfg is not None:
        model = _core.Model(cfg.read_text("utf-8"), cfg.name)
        try:
            _core.inference_graph(model, os.fsencode(path), [0], model.width, model.height)
        except WeightsError as error:
            return str(error).replace(str(path), file.name).rstrip(".")
    return None
