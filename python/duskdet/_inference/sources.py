"""From what a user names (files, folders, lists, patterns, streams, cameras) to single images and videos."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from duskdet._errors import ArgumentError, DataError, Error, FileError
from duskdet._image.loading import ImageLike, content_of, is_on_gpu, is_pil_image, with_files_read
from duskdet._image.pixels import Pixels
from duskdet._io.addresses import is_stream_address
from duskdet._io.filekind import IMAGE_SUFFIXES, VIDEO_SUFFIXES, FileKind, file_kind
from duskdet._io.files import as_path, existing_file, walk
from duskdet._io.misplaced_addresses import shown_name
from duskdet._io.paths import read_image_list
from duskdet._video.frames import Location
from duskdet._warnings import warn

Source: TypeAlias = "int | ImageLike | Iterable[int | ImageLike]"

_LEFT_OUT_OF_FOLDERS = {
    "videos": (VIDEO_SUFFIXES, "Name them, or give a pattern such as 'FOLDER/*.mp4'."),
    "HEIC photographs": (frozenset({".heic", ".heif"}), "Convert them to JPEG."),
}


class LazyImage(NamedTuple):
    """An image that is loaded by other means, such as a cache."""

    load: Callable[[], Pixels]


class ImageSource(NamedTuple):
    name: str
    """The path, as the user would write it; empty for an image in memory."""
    image: ImageLike | LazyImage | Error
    """An error stands for an entry of a list that has no file."""
    is_borrowed: bool = False
    """Whether its iterable may change it, or close or remove its file, when asked for the next image."""


@dataclass(frozen=True)
class VideoSource:
    location: Location


def expand(
    source: Source, *, excluding: Path | None = None, borrowed: bool = False
) -> Iterator[ImageSource | VideoSource]:
    """The images and videos of `source`, in a stable order. Folders are listed apart from `excluding`."""
    if isinstance(source, int):
        if isinstance(source, bool) or not 0 <= source < 1000:
            raise ArgumentError(f"a camera's number must be from 0 to 999, not {source!r}.")
        yield VideoSource(source)
    elif isinstance(source, str | os.PathLike):
        yield from _expand_name(source, excluding, borrowed)
    elif _is_one_image(source):
        yield ImageSource("", source, borrowed)  # type: ignore[arg-type]
    elif isinstance(source, Iterable):
        borrowed = borrowed or may_reuse_items(source)
        for part in source:
            try:
                yield from expand(part, excluding=excluding, borrowed=borrowed)
            except FileError as error:
                yield ImageSource(shown_name(str(part)), error)
    else:
        raise ArgumentError(
            "the source must be an image, a folder, a list, a pattern, a video or a camera's number, "
            f"not {source!r}."
        )


def may_reuse_items(images: Iterable[Any]) -> bool:
    """Other iterables run code between their items, such as a camera's that fills one array again."""
    return type(images) not in (list, tuple) and not hasattr(images, "shape")


def snapshot(image: Any) -> Any:
    """`image` as it is now, safe to load later."""
    if isinstance(image, np.ndarray):
        return image.copy()
    if is_on_gpu(image):
        return image.clone() if hasattr(image, "clone") else image.copy()
    if hasattr(image, "__array__"):
        return np.asarray(image).copy()
    try:
        return content_of(with_files_read([image])[0]) or image
    except Error:
        return image  # Loading it meets the same fault, and reports it in its place.


def _is_one_image(source: object) -> bool:
    if hasattr(source, "shape"):
        return len(source.shape) != 4
    return isinstance(source, bytes | bytearray | memoryview) or is_pil_image(source)


def _expand_name(
    source: str | os.PathLike[str], excluding: Path | None, borrowed: bool
) -> Iterator[ImageSource | VideoSource]:
    if isinstance(source, str) and is_stream_address(source) and not _is_file_or_folder(source):
        yield VideoSource(source)
        return
    path = as_path(source, "the source")
    if os.path.isdir(path):
        yield from (ImageSource(file, file) for file in _images_beneath(path, excluding))
    elif os.path.isfile(path):
        yield from _expand_file(path, os.fsdecode(source), borrowed)
    elif os.path.exists(path):
        yield ImageSource(str(path), path)
    elif re.search(r"[*?]|\[.+\]", str(path)):
        yield from _matches(str(path))
    else:
        existing_file(path)


def _is_file_or_folder(name: str) -> bool:
    return os.path.isfile(name) or os.path.isdir(name)


def _expand_file(path: Path, name: str, borrowed: bool) -> Iterator[ImageSource | VideoSource]:
    suffix = path.suffix.lower()
    kind = FileKind.IMAGE if suffix in IMAGE_SUFFIXES else file_kind(path)
    if kind is FileKind.VIDEO or suffix in VIDEO_SUFFIXES:
        yield VideoSource(path)
    elif kind in (FileKind.TEXT, FileKind.EMPTY):
        entries = read_image_list(path)
        if not entries:
            raise DataError(f"{path} is empty. A list has one image's path on each line.")
        for entry in entries:
            if entry.path is None:
                yield ImageSource(
                    entry.written, FileError(f"{path}:{entry.line}: {entry.written} does not exist.")
                )
            else:
                yield _image_or_video(str(entry.path))
    else:
        yield ImageSource(name, path, borrowed)


def _image_or_video(file: str) -> ImageSource | VideoSource:
    return VideoSource(Path(file)) if _suffix(file) in VIDEO_SUFFIXES else ImageSource(file, file)


def _suffix(file: str) -> str:
    return os.path.splitext(file)[1].lower()


def _matches(pattern: str) -> Iterator[ImageSource | VideoSource]:
    known = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    files = sorted(file for file in glob.glob(pattern, recursive=True) if _suffix(file) in known)
    if not files:
        raise FileError(f"{pattern} matches no image or video (the working folder is {Path.cwd()}).")
    return map(_image_or_video, files)


def _images_beneath(top: Path, excluding: Path | None) -> list[str]:
    found = [(os.path.join(folder, name), _suffix(name)) for folder, name in walk(top, excluding=excluding)]
    files = [file for file, suffix in found if suffix in IMAGE_SUFFIXES]
    for what, (suffixes, remedy) in _LEFT_OUT_OF_FOLDERS.items():
        if others := [file for file, suffix in found if suffix in suffixes]:
            message = (
                f"{top} holds {what} ({len(others):,}), such as {others[0]}, which are left out. {remedy}"
            )
            if not files:
                raise FileError(message)
            warn(message)
    if not files:
        raise FileError(
            f"{top} holds no images (names ending in .jpg, .png, .bmp, .tif, .webp and the like)."
        )
    return files
