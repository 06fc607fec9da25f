"""Fetch a published model or backbone, and print where its files are. Without a name, list the names.

The files go into the cache, where `--model NAME` finds them. With DIR they are also copied there, a model as
model.cfg, model.weights and model.names. DUSKDET_MIRROR names a server to use instead of the publishers'.

Examples:
  duskdet download
  duskdet download yolov4-tiny
  duskdet download yolov4-tiny my-model
"""

import argparse
import filecmp
import os
import tempfile
from pathlib import Path

from duskdet._cli.parser import Parser
from duskdet._errors import OverwriteError
from duskdet._io.cache import cache_folder
from duskdet._io.files import as_path, copy_file, prepare_folder
from duskdet._io.terminal import one_line
from duskdet._models import catalog
from duskdet._models.download import fetch_backbone, fetch_model
from duskdet._models.folder import files_in


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="a model or a backbone")
    parser.add_argument("dir", metavar="DIR", nargs="?", help="a folder to copy its files to")


def run(args: argparse.Namespace) -> int:
    if args.name is None:
        print(_table_of_names())
        return 0
    if args.name not in (known := [*catalog.model_names(), *catalog.BACKBONES]):
        raise catalog.unknown_name(args.name, known)
    files = _fetch(args.name) if args.dir is None else _fetch_into(args.name, as_path(args.dir, "DIR"))
    print("\n".join(one_line(str(file)) for file in files))
    return 0


def _fetch(name: str, folder: Path | None = None) -> list[Path]:
    if name in catalog.BACKBONES:
        return [fetch_backbone(name, progress=True, folder=folder)]
    return list(fetch_model(name, progress=True, folder=folder))


def _fetch_into(name: str, folder: Path) -> list[Path]:
    targets = [folder / name] if name in catalog.BACKBONES else list(files_in(folder))
    prepare_folder(folder)
    with tempfile.TemporaryDirectory(prefix="duskdet-") as scratch:
        sources = _fetch(name, None if cache_folder() else Path(scratch))
        missing = [pair for pair in zip(sources, targets, strict=True) if not _is_copy(*pair)]
        # A folder's own weights may be the result of days of training.
        if taken := [target for _, target in missing if os.path.lexists(target)]:
            raise OverwriteError(
                f"{taken[0]} is not {name}'s, and would be overwritten. Name another folder, or remove it."
            )
        for source, target in missing:
            copy_file(source, target)
    return targets


def _is_copy(source: Path, target: Path) -> bool:
    return target.is_file() and filecmp.cmp(source, target, shallow=False)


def _table_of_names() -> str:
    rows = [
        (catalog.BUILT_IN_NAME, catalog.BUILT_IN.weights.stat().st_size, "faces; built in"),
        *((name, model.weights.size, "COCO's 80 classes") for name, model in catalog.MODELS.items()),
        *((name, file.size, "a backbone to train from") for name, file in catalog.BACKBONES.items()),
    ]
    width = max(len(name) for name, *_ in rows)
    return "\n".join(f"{name:{width}} {(size or 0) / 1e6:4.0f} MB  {what}" for name, size, what in rows)
