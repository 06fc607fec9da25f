"""The addresses of streams and cameras, and how they are shown without their secrets."""

import re

_ADDRESS = re.compile(r"[a-z][a-z0-9+]+://|/dev/(video|v4l/)|.* ! *appsink", re.IGNORECASE)
# People paste passwords that hold "/" or "@" as they are. So unless a bare host follows the scheme, all is
# taken for a password up to the last "@". A path has lost one of the two slashes. In "admin:12/34@", what
# looks like a port starts a password, so only what cannot be a user's name may have one.
_HOST = r"[^/:@\s]+|(?:localhost|[^/:@\s]+\.[^/:@\s]+|\[[\w:]+\])(?::\d+)?"
_CREDENTIALS = re.compile(rf"(\w\w:/{{1,2}})(?!/|(?:{_HOST})(?:[/\s]|$)).*@")
_SECRET_PARAMETER = re.compile(
    r"((?:pas[a-z]*(?:[_-]word)?|ps?wd?|token|secret|key|auth|sig(?:nature)?)=).*?(?=_[a-z]+=|[&;\s]|$)",
    re.IGNORECASE,
)


def is_stream_address(source: str) -> bool:
    """A URL, a camera's device file or a GStreamer pipeline."""
    return _ADDRESS.match(source) is not None


def without_secrets(address: str) -> str:
    """`address` without its user and password, and with `***` for parameters such as `password=`."""
    return _SECRET_PARAMETER.sub(r"\1***", _CREDENTIALS.sub(r"\1", address))
