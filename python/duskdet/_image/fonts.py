"""Rendering a label in any script.

DejaVu Sans, which matplotlib ships, has Latin, Greek, Cyrillic, Arabic and Hebrew. Any other character is
looked for in the system's fonts.
"""

import importlib.util
import os
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from duskdet._warnings import warn

_WINDOWS_FONTS_UNDER_WSL = "/mnt/c/Windows/Fonts"
_BASELINE, _LINE_HEIGHT = 1.02, 1.35
_PROBE_SIZE = 24
_NOT_A_CHARACTER = "\U0010ffff"
_MAX_LABEL_LENGTH = 80


def text_mask(phrases: Sequence[str], size: int) -> NDArray[np.uint8]:
    """The coverage, 0 to 255, of `phrases` set in a row at `size` pixels, with a small margin.

    Each is set by itself, so that a name written from right to left does not take in the score beside it.
    """
    margin = np.zeros((round(size * _LINE_HEIGHT), max(2, size // 3)), np.uint8)
    return np.hstack([margin, *(part for text in phrases for part in (_phrase_mask(text, size), margin))])


@lru_cache(maxsize=1024)
def _phrase_mask(text: str, size: int) -> NDArray[np.uint8]:
    text = "".join(c if c.isprintable() or c in "\u200c\u200d" else " " for c in text)
    if len(text) > _MAX_LABEL_LENGTH:
        text = f"{text[: _MAX_LABEL_LENGTH // 2]}…{text[-_MAX_LABEL_LENGTH // 2 :]}"
    runs = [(_font(path, size), run) for path, run in _runs(text)]
    width = sum(font.getlength(run) for font, run in runs)
    mask = Image.new("L", (int(width) + 1, round(size * _LINE_HEIGHT)))
    pen, left = ImageDraw.Draw(mask), 0.0
    for font, run in runs:
        pen.text((left, round(size * _BASELINE)), run, fill=255, font=font, anchor="ls")
        left += font.getlength(run)
    return np.asarray(mask)


def _runs(text: str) -> list[tuple[Path | None, str]]:
    """`text` cut where it needs another font. A font is kept as long as possible, so that words join up."""
    runs: list[tuple[Path | None, str]] = []
    for character in text:
        if runs and not character.isascii() and _covers(runs[-1][0], character):
            path = runs[-1][0]
        else:
            path = _font_for(character)
        if runs and runs[-1][0] == path:
            runs[-1] = (path, runs[-1][1] + character)
        else:
            runs.append((path, character))
    return runs


@cache
def _font_for(character: str) -> Path | None:
    if character.isascii() or _covers(_shipped_font(), character):
        return _shipped_font()
    path = next((path for path in _system_fonts() if _covers(path, character)), None)
    if path is None:
        warn(
            "some characters of the class names are in no installed font, and are drawn as boxes. "
            "Install a font for their script, such as the package fonts-noto or fonts-noto-cjk."
        )
    return path or _shipped_font()


@cache
def _covers(path: Path | None, character: str) -> bool:
    """A font draws the same stand-in for every character that it lacks."""
    try:
        font = _font(path, _PROBE_SIZE)
        drawn, stand_in = (bytes(font.getmask(c)) for c in (character, _NOT_A_CHARACTER))
    except (OSError, ValueError):  # A damaged font, or one of fixed-size bitmaps.
        return False
    return drawn != stand_in and (any(drawn) or not character.isalnum())


@lru_cache(maxsize=32)
def _font(path: Path | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size) if path is None else ImageFont.truetype(os.fspath(path), size)


@cache
def _shipped_font() -> Path | None:
    """None stands for Pillow's own font, which is Latin only."""
    # Importing matplotlib would take longer than a whole detection.
    spec = importlib.util.find_spec("matplotlib")
    path = Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf" if spec and spec.origin else None
    return path if path and path.is_file() else None


@cache
def _system_fonts() -> list[Path]:
    """Upright sans-serif faces first."""
    from matplotlib.font_manager import findSystemFonts

    paths = map(Path, {*findSystemFonts(), *findSystemFonts([_WINDOWS_FONTS_UNDER_WSL])})
    styles = ("bold", "italic", "oblique", "light", "thin", "mono", "serif", "lastresort")
    return sorted(paths, key=lambda path: (sum(style in path.name.lower() for style in styles), path))
