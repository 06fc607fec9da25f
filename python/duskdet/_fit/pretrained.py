"""Backbones that were trained on ImageNet, from Hugging Face's hub or from a local copy."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from duskdet._errors import FileError, WeightsError
from duskdet._fit import architectures
from duskdet._fit.conversion import Tensors


@dataclass(frozen=True)
class Pretrained:
    name: str
    tag: str
    """timm's name for the training run."""
    revision: str
    architecture: architectures.Architecture

    @property
    def repository(self) -> str:
        return f"timm/{self.name}.{self.tag}"


TERMS = "Apache-2.0, trained on ImageNet-1k"
PRETRAINED = (
    Pretrained(
        "mobilenetv4_conv_small",
        "e2400_r224_in1k",
        "331fb803779522b685cf942e15f914fb6741c1eb",
        architectures.mobilenet_v4_small,
    ),
    Pretrained("resnet18", "a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", architectures.resnet_18),
    Pretrained(
        "efficientnet_lite0",
        "ra_in1k",
        "29046ba6cc39eacfd5c7e6ffc1ae6188cfaa7609",
        architectures.efficientnet_lite_0,
    ),
    Pretrained(
        "mobilenetv2_100", "ra_in1k", "5afa12513b048c79b9147a5d210e9bdc50035481", architectures.mobilenet_v2
    ),
    Pretrained(
        "mobilenetv3_small_100",
        "lamb_in1k",
        "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
        architectures.mobilenet_v3_small,
    ),
)
_FILE = "model.safetensors"


def find_pretrained(name: str) -> Pretrained | None:
    """By the architecture's name, with or without timm's prefix and tag."""
    return next(
        (one for one in PRETRAINED if name.removeprefix("timm/") in (one.name, f"{one.name}.{one.tag}")), None
    )


def is_in_hub_cache(backbone: Pretrained) -> bool:
    from huggingface_hub import try_to_load_from_cache

    # A cache that cannot be read is for `download` to report.
    with contextlib.suppress(OSError):
        return isinstance(try_to_load_from_cache(backbone.repository, _FILE, revision=backbone.revision), str)
    return False


def download(backbone: Pretrained) -> Path:
    """The file in the hub's cache. As its revision is pinned, a cached one needs no network."""
    from huggingface_hub import hf_hub_download

    try:
        with _quiet_hub():
            return Path(hf_hub_download(backbone.repository, _FILE, revision=backbone.revision))
    except Exception as error:  # Which kinds it raises depends on its version, and on its HTTP library's.
        cause = str(error).partition("\n")[0].rstrip(". ")
        address = f"https://huggingface.co/{backbone.repository}/resolve/{backbone.revision}/{_FILE}"
        raise FileError(
            f"the backbone {backbone.name} is not in the cache, and cannot be downloaded from Hugging Face: "
            f"{cause}.\nChoose one of these:\n"
            f"  --backbone FILE  with a copy of {address}\n"
            "  --backbone face  the built-in face model's backbone, which needs no download\n"
            "  --backbone none  random weights, which need more images and time"
        ) from None


@contextlib.contextmanager
def _quiet_hub() -> Iterator[None]:
    """The hub's library draws a progress bar, and logs its retries, unasked."""
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    logger, had_bars = logging.getLogger("huggingface_hub"), not are_progress_bars_disabled()
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    disable_progress_bars()
    try:
        yield
    finally:
        logger.setLevel(level)
        if had_bars:
            enable_progress_bars()


def read_tensors(path: Path) -> Tensors:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(path)
    except (SafetensorError, OSError, TypeError) as error:
        raise WeightsError(
            f"{path} cannot be read as safetensors in fp32 or fp16: {error}. Download it again."
        ) from None
