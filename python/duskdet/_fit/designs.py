"""`nano` and `small`: a backbone, a feature pyramid, and a head at each of the strides 8, 16 and 32."""

from dataclasses import dataclass

from duskdet._fit.architectures import Features
from duskdet._fit.cfg_builder import CfgBuilder

STRIDES = 8, 16, 32
SCALE_XY = 4
"""A cell may predict a centre up to two cells from its own, so that many cells can learn one object."""


@dataclass(frozen=True)
class Design:
    backbone: str
    widths: tuple[int, int, int]
    """Of the pyramid, from stride 8 to 32."""


DESIGNS = {
    "nano": Design("mobilenetv4_conv_small", (64, 96, 128)),
    "small": Design("resnet18", (96, 128, 192)),
}


def add_neck_and_heads(
    cfg: CfgBuilder, features: Features, design: Design, classes: int, anchors: str
) -> None:
    def convolution(source: int, filters: int, size: int) -> int:
        return cfg.convolution(source, filters, size, "swish")

    cfg.heading("Spatial pyramid pooling, for objects that fill the image")
    pools = [convolution(features[2], design.widths[2], 1)]
    for _ in range(3):
        pools.append(cfg.max_pool(pools[-1], 5, 1))
    levels = [convolution(cfg.concatenate(*reversed(pools)), design.widths[2], 1)]
    for feature, width, stride in zip(features[1::-1], design.widths[1::-1], STRIDES[1::-1], strict=True):
        cfg.heading(f"The pyramid at stride {stride}")
        coarser = cfg.upsample(convolution(levels[0], width, 1))
        merged = cfg.add(convolution(feature, width, 1), coarser)
        levels.insert(0, convolution(merged, width, 3))
    for index, level in enumerate(levels):
        cfg.heading(f"The head at stride {STRIDES[index]}")
        hidden = convolution(level, design.widths[index], 3)
        output = cfg.convolution(hidden, 5 + classes, 1, "linear", batch_norm=False)
        keys = {
            "classes": classes,
            "num": len(levels),
            "mask": index,
            "anchors": anchors,
            "scale_x_y": SCALE_XY,
        }
        cfg.apply("yolo", output, keys)
