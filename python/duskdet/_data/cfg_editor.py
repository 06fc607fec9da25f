"""Fits a cfg to a data set. The text is edited line by line, so its comments and layout stay."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from duskdet._data.anchors import anchor_unit, fit_anchors, format_anchors
from duskdet._errors import CfgError, DataError, FileError
from duskdet._geometry import Floats
from duskdet._inference.model import load_model, parse_model
from duskdet._io.files import as_path, existing_file
from duskdet._io.text import read_text
from duskdet._warnings import warn

_TEMPLATES = Path(__file__).parents[1] / "_templates"
NET = -1
"""The layer number that stands for [net]."""
_USUAL_BATCH, _USUAL_SUBDIVISIONS = 64, 8
_USUAL_BURN_IN = 1000
# After a shorter warm-up, a deep network's large early gradients make its weights explode.
_SHORT_RUN_CLIP_NORM = 100


def template_names() -> list[str]:
    return sorted(path.stem for path in _TEMPLATES.glob("*.cfg"))


def find_cfg(name_or_path: str) -> Path:
    if name_or_path in template_names():
        return _TEMPLATES / f"{name_or_path}.cfg"
    try:
        return existing_file(as_path(name_or_path, "the model"))
    except FileError as error:
        raise FileError(f"{error} The built-in models are {', '.join(template_names())}.") from None


class CfgEditor:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = load_model(path)
        self.text = read_text(path)
        if not self.model.heads or any(head.is_flat for head in self.model.heads):
            raise CfgError(f"{path} cannot be trained: it needs [yolo], [region] or [Gaussian_yolo] heads.")

    def set_size(self, width: int, height: int) -> None:
        self.set_keys({NET: {"width": width, "height": height}})

    def set_batch(self, batch: int | None) -> None:
        """With None, only a cfg that was left at the testing value changes."""
        old_batch, old_subdivisions = (
            max(self.model.net.integer(key, 1), 1) for key in ("batch", "subdivisions")
        )
        if batch is not None:
            at_once = max(old_batch // old_subdivisions, _USUAL_BATCH // _USUAL_SUBDIVISIONS)
            parts = next(n for n in range(1, batch + 1) if batch % n == 0 and batch // n <= at_once)
            self.set_keys({NET: {"batch": batch, "subdivisions": parts}})
        elif old_batch == 1:
            self.set_keys({NET: {"batch": _USUAL_BATCH, "subdivisions": _USUAL_SUBDIVISIONS}})

    def set_schedule(self, iterations: int) -> None:
        """Warm up for a tenth of the run, at most 1,000 iterations, and let the rate fall by its end."""
        net, burn_in = self.model.net, min(_USUAL_BURN_IN, iterations // 10)
        settings: dict[str, object] = {"max_batches": iterations, "burn_in": burn_in}
        if burn_in < _USUAL_BURN_IN and "clip_norm" not in net:
            settings["clip_norm"] = _SHORT_RUN_CLIP_NORM
        if net.word("policy", "") not in ("sgdr", "poly"):
            steps = f"{iterations * 8 // 10},{iterations * 9 // 10}"
            settings |= {"policy": "steps", "steps": steps, "scales": "0.1,0.1"}
        elif "sgdr_cycle" in net:
            settings["sgdr_cycle"] = iterations
        if "augment_until" in net and (length := net.integer("max_batches", 0)):
            settings["augment_until"] = net.integer("augment_until", 0) * iterations // length
        self.set_keys({NET: settings})

    def set_classes(self, boxes_per_class: Sequence[int]) -> None:
        classes, edits = len(boxes_per_class), dict[int, dict[str, object]]()
        for head in self.model.heads:
            if (feeder := self.model.layers[head.input_layer]).kind != "convolutional":
                raise CfgError(
                    f"{self.path}:{feeder.line}: a [{feeder.kind}] layer feeds a head, so the cfg cannot be "
                    f"fitted to another class count. Set it up for {classes} classes yourself."
                )
            edits[head.input_layer] = {"filters": head.slots * (head.first_class_entry + classes)}
            edits[head.layer] = {"classes": classes}
            if "counters_per_class" in self.model.sections[head.layer + 1]:
                edits[head.layer]["counters_per_class"] = ",".join(map(str, boxes_per_class))
        self.set_keys(edits if classes != self.model.classes else {})

    def set_anchors(self, sizes: Floats) -> None:
        """Fit the anchors to `sizes`, in pixels. Each takes the place of the old one of the same rank."""
        old = {anchor for head in self.model.heads for anchor in head.anchors}
        try:
            fitted = fit_anchors(sizes, len(old))
        except DataError as error:
            warn(f"the anchors of {self.path} are kept, since {error}")
            return
        new = dict(zip(sorted(old, key=lambda anchor: (np.prod(anchor), anchor)), fitted, strict=True))
        edits: dict[int, dict[str, object]] = {}
        for head in self.model.heads:
            pixels = np.maximum([new[anchor] for anchor in head.anchors], 1)
            decimals = 2 if head.anchors_in_cells else 0
            edits[head.layer] = {"anchors": format_anchors(pixels / anchor_unit(self.model, head), decimals)}
        self.set_keys(edits)

    def set_keys(self, edits: dict[int, dict[str, object]]) -> None:
        """Set keys, given by layer number."""
        lines, sections = self.text.split("\n"), self.model.sections
        for layer, settings in edits.items():
            section = sections[layer + 1]
            for key, value in settings.items():
                if key in section:
                    lines[section.line_of(key) - 1] = f"{key}={value}"
                else:
                    lines[section.line - 1] += f"\n{key}={value}"
        self.text = "\n".join(lines)
        self.model = parse_model(self.text, self.path)
