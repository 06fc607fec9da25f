"""Record what the original backbones compute, for tests/fit/test_backbones.py. It needs PyTorch and timm."""

import argparse
from pathlib import Path

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from duskdet._fit.pretrained import PRETRAINED, Pretrained, download

RECORDING = Path(__file__).resolve().parents[1] / "tests/recorded/backbones.npz"
CHANNEL_STEP = 4


def features(backbone: Pretrained, image: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """At strides 8, 16 and 32, with the first layer padded in black, as it is after conversion."""
    network = timm.create_model(f"{backbone.name}.{backbone.tag}", features_only=True).eval()
    missing, _ = network.load_state_dict(load_file(download(backbone)), strict=False)
    assert not missing
    stem = next(module for module in network.modules() if isinstance(module, torch.nn.Conv2d))
    padded = torch.nn.functional.pad(torch.from_numpy(image), [int(stem.padding[0])] * 4)
    stem.padding = 0, 0
    settings = timm.data.resolve_data_config(model=network)
    mean, deviation = (torch.tensor(settings[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        return [one.numpy() for one in network((padded - mean) / deviation)[-3:]]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    levels = np.random.default_rng(0).integers(0, 256, (1, 3, 16, 24), np.uint8)
    pixels = levels.repeat(4, axis=2).repeat(4, axis=3)
    arrays = {
        f"{backbone.name}_{level}": one[:, ::CHANNEL_STEP]
        for backbone in PRETRAINED
        for level, one in enumerate(features(backbone, pixels.astype(np.float32) / np.float32(255)))
    }
    np.savez_compressed(RECORDING, allow_pickle=False, pixels=pixels, channel_step=CHANNEL_STEP, **arrays)


if __name__ == "__main__":
    main()
