"""Saving matplotlib figures. pyplot is never imported, so no window or global state is involved."""

from pathlib import Path

from matplotlib.figure import Figure

from duskdet._errors import ArgumentError
from duskdet._io.files import replacing

_FORMATS = (".png", ".jpg", ".svg", ".pdf")


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise ArgumentError(f"{path}: the name of a plot must end in one of {', '.join(_FORMATS)}.")


def save_figure(figure: Figure, path: Path) -> None:
    check_figure_path(path)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=100)


def literal(text: str) -> str:
    """A user's text in a form that matplotlib draws as it is, not as a formula."""
    return text.encode("utf-8", "replace").decode().replace("$", r"\$")
