"""An address that is given where it cannot be opened must not put its password into the error."""

import os
import re

from duskdet._errors import FileError
from duskdet._io.addresses import without_secrets

# A path has lost one of the two slashes.
_SCHEME = re.compile(r"\w\w:/")
_ADDRESS_IN_TEXT = re.compile(r"\w\w:/\S+?(?=[`'\",.:]*(?:\s|$))")
_CREDENTIALS_WITHOUT_SCHEME = re.compile(r"^[^/\\:]{2,}:.+@(?=[\d.]+$|[\w.-]+[:/])")


def shown_name(name: str) -> str:
    """`name` without its secrets, unless it is a file's, or lies in a folder that exists."""
    if ":" not in name or os.path.lexists(name):
        return name
    if ":" in (folder := name.rpartition("/")[0]) and os.path.lexists(folder):
        return name
    return without_secrets(name) if _SCHEME.search(name) else _CREDENTIALS_WITHOUT_SCHEME.sub("", name)


def shown_text(message: str) -> str:
    """`message` without the secrets of any address in it."""
    return _ADDRESS_IN_TEXT.sub(lambda address: without_secrets(address[0]), message)


def refuse_secrets(name: str, what: str) -> None:
    """As a path, such an address would be shown in messages, or become the name of a new folder."""
    if (shown := shown_name(name)) != name:
        raise FileError(
            f"{shown} is an address, and {what} must be given as a path. Give a stream's "
            "address to Detector.stream as a str, or to `duskdet detect` as a source, with nothing before "
            "its scheme, such as rtsp://."
        )
