"""From what a user calls a backbone to its layers and its weights."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from duskdet import _core
from duskdet._data.cfg_editor import find_cfg, template_names
from duskdet._errors import ArgumentError, CfgError, WeightsError
from duskdet._fit import flat_weights, recipe
from duskdet._fit.architectures import Features
from duskdet._fit.cfg_builder import CfgBuilder
from duskdet._fit.conversion import Converter, OtherArchitectureError
from duskdet._fit.designs import STRIDES
from duskdet._fit.pretrained import (
    PRETRAINED,
    TERMS,
    Pretrained,
    download,
    find_pretrained,
    is_in_hub_cache,
    read_tensors,
)
from duskdet._inference.model import load_model, weights_file
from duskdet._io.files import existing_file
from duskdet._models import catalog
from duskdet._models.download import fetch_backbone, is_cached
from duskdet._models.lookup import find_model, is_name

Tell = Callable[[str], None]
"""Shows the user a line. Where there is none, nothing is shown, not even a progress bar."""

NONE = "none"
_TRAINING_KEYS = {"stopbackward", "train_only_bn", "dont_update", "burnin_update", "onlyforward"}


@dataclass(frozen=True)
class Backbone:
    description: str
    cfg: CfgBuilder
    features: Features
    weights: bytes | None
    """The content of a Darknet weights file for these layers."""


def load_backbone(choice: str, default: str, tell: Tell | None = None) -> Backbone:
    """`choice` is a name or a path, as for `--backbone`. "none" gives the layers of `default`."""
    path = Path(choice)
    if pretrained := find_pretrained(default if choice == NONE else choice):
        if choice == NONE:
            converter = Converter(None)
            return Backbone(
                f"{pretrained.name}, with random weights",
                converter.cfg,
                pretrained.architecture(converter),
                None,
            )
        if not path.exists():
            if tell and not is_in_hub_cache(pretrained):
                tell(f"Fetching the backbone {pretrained.repository} from Hugging Face.")
            return _converted(download(pretrained), (pretrained,))
    if path.suffix == ".safetensors":
        return _converted(existing_file(path), PRETRAINED)
    return _cut_from_detector(*darknet_files(choice, tell))


def darknet_files(choice: str, tell: Tell | None) -> tuple[Path, Path | None]:
    """The weights that `choice` names, and the cfg that they are for, if it can be found."""
    path = Path(choice)
    if path.is_file():
        weights = weights_file(path)
    elif choice in catalog.BACKBONES:
        _announce_download(choice, tell)
        weights = fetch_backbone(choice, progress=tell is not None)
    elif path.is_dir() or choice in catalog.model_names():
        if choice in catalog.MODELS and is_name(choice):
            _announce_download(choice, tell)
        files = find_model(choice, progress=tell is not None)
        return files.weights, files.cfg
    else:
        names = [*(one.name for one in PRETRAINED), *catalog.model_names(), *catalog.BACKBONES, NONE]
        raise ArgumentError(
            f"the backbone {choice} is neither a file nor a name. The names are {', '.join(names)}."
        )
    # Darknet names weights after their cfg: yolov4-tiny.conv.29, yolov4-tiny_best.weights.
    stems = dict.fromkeys(
        [weights.stem, weights.name.partition(".conv.")[0], weights.stem.rpartition("_")[0]]
    )
    cfgs = [weights.parent / f"{stem}.cfg" for stem in stems]
    cfgs += [find_cfg(stem) for stem in stems if stem in template_names()]
    return weights, next((cfg for cfg in cfgs if cfg.is_file()), None)


def _announce_download(name: str, tell: Tell | None) -> None:
    if tell and not is_cached(name):
        tell(f"Fetching the backbone {name}.")


def _converted(path: Path, candidates: tuple[Pretrained, ...]) -> Backbone:
    tensors = read_tensors(path)
    for candidate in candidates:
        converter = Converter(tensors)
        with contextlib.suppress(OtherArchitectureError):
            features = candidate.architecture(converter)
            origin = (
                f"{candidate.repository} ({TERMS})"
                if len(candidates) == 1
                else f"{candidate.name}, from {path}"
            )
            for layer in converter.cfg.layers:
                if layer.kind == "convolutional":
                    layer.keys.setdefault("learning_rate", recipe.IMAGENET_RATE_SHARE)
            return Backbone(origin, converter.cfg, features, flat_weights.encode(converter.floats()))
    names = ", ".join(one.name for one in candidates)
    raise WeightsError(f"{path} holds none of the backbones that duskdet converts. Those are timm's {names}.")


def _cut_from_detector(weights: Path, cfg: Path | None) -> Backbone:
    """The layers of a Darknet model before it first upsamples or predicts, as far as the file holds them."""
    if cfg is None:
        raise ArgumentError(
            f"{weights} does not say which layers it is for. Put its cfg beside it as "
            f"{weights.with_suffix('.cfg').name}, or train that network itself with --model CFG."
        )
    model = load_model(cfg)
    loaded, _ = _core.inspect_weights(model, os.fsencode(weights))
    ends = [
        number
        for number, layer in enumerate(model.layers)
        if layer.kind in ("upsample", "reorg", "reorg3d", "avgpool")
    ]
    count = min([loaded, *ends, *(head.input_layer for head in model.heads)])
    shapes = model.layer_shapes(model.width, model.height)[:count]
    last_at_stride = {model.width / width: number for number, (_, _, width) in enumerate(shapes)}
    if missing := [stride for stride in STRIDES if stride not in last_at_stride]:
        raise CfgError(
            f"the {count} leading layers of {cfg} have no features at stride {missing[0]}, which the neck "
            "needs. Train that network itself, with --model CFG."
        )
    fine, middle, coarse = (last_at_stride[stride] for stride in STRIDES)
    builder = CfgBuilder(model.channels)
    for section, (channels, _, _) in zip(
        model.sections[1 : max(fine, middle, coarse) + 2], shapes, strict=False
    ):
        builder.append(
            section.name,
            {key: value for key, value in section.written.items() if key not in _TRAINING_KEYS},
            channels,
        )
    with tempfile.TemporaryDirectory() as folder:
        part = Path(folder, "backbone.weights")
        _core.write_partial_weights(model, os.fsencode(weights), os.fsencode(part), len(builder.layers))
        return Backbone(
            f"layers 0 to {builder.last} of {weights}", builder, (fine, middle, coarse), part.read_bytes()
        )
