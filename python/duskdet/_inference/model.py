"""Opening a model's cfg and weights, and refusing a file of another kind in the place of either."""

import os
from pathlib import Path

from duskdet import _core
from duskdet._errors import CfgError, WeightsError
from duskdet._io.filekind import FileKind, file_kind, wrong_kind
from duskdet._io.files import AnyPath, as_path, existing_file
from duskdet._io.text import read_text
from duskdet._warnings import warn


def load_model(cfg: AnyPath) -> _core.Model:
    """Parse a cfg, and pass on the parser's warnings."""
    path = as_path(cfg, "cfg")
    text = read_text(path, FileKind.CFG.value, CfgError)
    if (kind := file_kind(path)) is FileKind.DATA and "[" not in text:
        raise CfgError(wrong_kind(path, kind, FileKind.CFG.value))
    model = parse_model(text, path)
    for message in dict.fromkeys(model.warnings):
        warn(message)
    return model


def weights_file(weights: AnyPath) -> Path:
    path = existing_file(weights, "weights")
    if (kind := file_kind(path)) in (FileKind.CFG, FileKind.DATA, FileKind.IMAGE, FileKind.VIDEO):
        raise WeightsError(wrong_kind(path, kind, FileKind.WEIGHTS.value))
    if doubt := _core.doubt_about_weights(os.fsencode(path)):
        warn(doubt)
    return path


def parse_model(text: str, name: object) -> _core.Model:
    return _core.Model(_valid_unicode(text.replace("\xa0", " ")), _valid_unicode(str(name)))


def _valid_unicode(text: str) -> str:
    """`text` without the stand-ins for undecodable bytes, which the extension cannot take."""
    return text.encode("utf-8", "replace").decode()
