"""From the path of a cfg to the extension's parsed model."""

from duskdet import _core
from duskdet._errors import CfgError
from duskdet._io.filekind import FileKind, file_kind, wrong_kind
from duskdet._io.files import AnyPath, as_path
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


def parse_model(text: str, name: object) -> _core.Model:
    return _core.Model(_valid_unicode(text.replace("\xa0", " ")), _valid_unicode(str(name)))


def _valid_unicode(text: str) -> str:
    """`text` without the stand-ins for undecodable bytes, which the extension cannot take."""
    return text.encode("utf-8", "replace").decode()
