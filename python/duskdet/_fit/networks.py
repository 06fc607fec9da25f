"""The network that `fit` trains, as a cfg for a data set: one of our designs, or the user's own."""

import copy
import os
from pathlib import Path
from typing import Protocol

import numpy as np

from duskdet import _core
from duskdet._data.anchors import format_anchors, sizes_at_input
from duskdet._data.cfg_editor import NET, CfgEditor, find_cfg
from duskdet._errors import ArgumentError, FileError
from duskdet._fit import recipe
from duskdet._fit.backbones import NONE, Tell, darknet_files, load_backbone
from duskdet._fit.designs import DESIGNS, SCALE_XY, STRIDES, add_neck_and_heads
from duskdet._fit.pretrained import find_pretrained
from duskdet._fit.profile import DataProfile
from duskdet._fit.schedule import Schedule
from duskdet._io.files import read_bytes

# Only where each head's boxes start, in pixels. The assignment follows the predictions, not the anchors.
_ANCHOR_SIDES = 32, 96, 224


class NetworkTemplate(Protocol):
    description: str
    weights: bytes | None
    """The content of a weights file to start from."""

    def cfg_text(self, profile: DataProfile, schedule: Schedule) -> str: ...


def load_network(model: str, backbone: str | None, tell: Tell | None = None) -> NetworkTemplate:
    """The arguments are those of `fit`. A backbone is downloaded if need be."""
    return DesignedNetwork(model, backbone, tell) if model in DESIGNS else GivenNetwork(model, backbone, tell)


class DesignedNetwork:
    def __init__(self, name: str, backbone: str | None, tell: Tell | None) -> None:
        self.design = DESIGNS[name]
        self._backbone = load_backbone(backbone or self.design.backbone, self.design.backbone, tell)
        self.description = f"{name}, on {self._backbone.description}"
        self.weights = self._backbone.weights

    def cfg_text(self, profile: DataProfile, schedule: Schedule) -> str:
        cfg = copy.deepcopy(self._backbone.cfg)
        cfg.layers[0].heading = "The backbone"
        if schedule.freezes_stem and self.weights:
            cfg.layers[self._backbone.features[0]].keys |= {"stopbackward": 1, "learning_rate": 0}
        typical = profile.object_side(50) * np.sqrt(np.prod(schedule.size))
        sides = [np.clip(typical, STRIDES[0], _ANCHOR_SIDES[0]), *_ANCHOR_SIDES[1:]]
        anchors = format_anchors([(side, side) for side in sides], 0)
        add_neck_and_heads(cfg, self._backbone.features, self.design, profile.classes, anchors)
        cfg.layers[-1].keys |= recipe.last_head_keys(profile)
        return cfg.text(recipe.net_keys(schedule) | recipe.ASSIGNMENT_KEYS)


class GivenNetwork:
    """Its layers stay. Its classes, anchors, size and training keys are set."""

    def __init__(self, name_or_path: str, backbone: str | None, tell: Tell | None) -> None:
        try:
            self._cfg = CfgEditor(find_cfg(name_or_path))
        except FileError as error:
            raise FileError(f"{error} The designs of `fit` are {' and '.join(DESIGNS)}.") from None
        self.weights: bytes | None = None
        origin = "random weights"
        if backbone not in (None, NONE):
            origin = str(self._load(backbone, tell))
        self.description = f"{name_or_path}, from {origin}"

    def _load(self, backbone: str, tell: Tell | None) -> Path:
        if find_pretrained(backbone) or backbone.endswith(".safetensors"):
            raise ArgumentError(
                f"the backbone {backbone} brings its own layers, so it goes with --model "
                f"{' or '.join(DESIGNS)}. A cfg starts from Darknet weights that were made for it."
            )
        weights, _ = darknet_files(backbone, tell)
        self._weights_path, self.weights = weights, read_bytes(weights)
        return weights

    def cfg_text(self, profile: DataProfile, schedule: Schedule) -> str:
        cfg = copy.copy(self._cfg)
        cfg.set_size(*schedule.size)
        cfg.set_classes(np.bincount(profile.boxes[:, 0].astype(np.int64), minlength=profile.classes).tolist())
        heads = cfg.model.heads
        is_aligned = all(head.has_aligned_loss for head in heads)
        loaded = _core.inspect_weights(cfg.model, os.fsencode(self._weights_path))[0] if self.weights else 0
        # Trained heads are worth more than fitted anchors.
        if loaded <= heads[0].input_layer:
            cfg.set_anchors(sizes_at_input(profile.boxes, profile.image_size, cfg.model))
            cfg.set_keys({head.layer: {"scale_x_y": SCALE_XY} for head in heads if is_aligned})
        net = recipe.net_keys(schedule) | (recipe.ASSIGNMENT_KEYS if is_aligned else {})
        cfg.set_keys({NET: net, heads[-1].layer: recipe.last_head_keys(profile) | {"random": 0}})
        return cfg.text
