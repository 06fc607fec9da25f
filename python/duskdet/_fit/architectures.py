"""The classifiers that serve as backbones, without their last pooling, under the names of timm's tensors.

Each returns its features at strides 8, 16 and 32.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from duskdet._fit.cfg_builder import IMAGE
from duskdet._fit.conversion import Converter

Features = tuple[int, int, int]
Architecture = Callable[[Converter], Features]


def mobilenet_v4_small(net: Converter) -> Features:
    """Qin et al., 2024: MobileNetV4-Conv-S."""

    def plain(source: int, block: str, filters: int, size: int, stride: int = 1) -> int:
        names = f"blocks.{block}.conv", f"blocks.{block}.bn1"
        return net.convolution(source, names, filters, size, "relu", stride=stride)

    def universal_bottleneck(
        source: int, block: str, before: int, expanded: int, middle: int, filters: int, stride: int
    ) -> int:
        def names(part: str) -> tuple[str, str]:
            return f"blocks.{block}.{part}.conv", f"blocks.{block}.{part}.bn"

        x = source
        if before:
            x = net.convolution(x, names("dw_start"), net.cfg.channels(x), before, "linear", depthwise=True)
        x = net.convolution(x, names("pw_exp"), expanded, 1, "relu")
        if middle:
            x = net.convolution(x, names("dw_mid"), expanded, middle, "relu", stride=stride, depthwise=True)
        x = net.convolution(x, names("pw_proj"), filters, 1, "linear")
        return net.cfg.add(x, source) if stride == 1 else x

    x = net.convolution(IMAGE, ("conv_stem", "bn1"), 32, 3, "relu", stride=2)
    x = plain(plain(x, "0.0", 32, 3, 2), "0.1", 32, 1)
    features = [plain(plain(x, "1.0", 96, 3, 2), "1.1", 64, 1)]
    # For each block: the size of the depthwise filter before the expansion, its width, and the size after it.
    stages = {
        96: [(5, 192, 5), (0, 192, 3), (0, 192, 3), (0, 192, 3), (0, 192, 3), (3, 384, 0)],
        128: [(3, 576, 3), (5, 512, 5), (0, 512, 5), (0, 384, 5), (0, 512, 3), (0, 512, 3)],
    }
    for stage, (filters, blocks) in enumerate(stages.items(), start=2):
        x = features[-1]
        for index, block in enumerate(blocks):
            x = universal_bottleneck(x, f"{stage}.{index}", *block, filters, 1 if index else 2)
        features.append(x)
    return features[0], features[1], plain(x, "4.0", 960, 1)


def resnet_18(net: Converter) -> Features:
    """He et al., 2016."""
    x = net.cfg.max_pool(net.convolution(IMAGE, ("conv1", "bn1"), 64, 7, "relu", stride=2), 3, 2)
    features = []
    for stage, filters in enumerate((64, 128, 256, 512), start=1):
        for index in range(2):
            block, stride = f"layer{stage}.{index}", 1 if index or stage == 1 else 2
            branch = net.convolution(x, (f"{block}.conv1", f"{block}.bn1"), filters, 3, "relu", stride=stride)
            branch = net.convolution(branch, (f"{block}.conv2", f"{block}.bn2"), filters, 3, "linear")
            if stride == 1:
                x = net.cfg.add(branch, x, "relu")
            else:
                names = f"{block}.downsample.0", f"{block}.downsample.1"
                x = net.cfg.add(net.convolution(x, names, filters, 1, "linear", stride=2), branch, "relu")
        features.append(x)
    return features[1], features[2], features[3]


class _Block(NamedTuple):
    """An inverted residual block."""

    expanded: int
    """0: it starts with its depthwise layer."""
    size: int
    filters: int
    stride: int = 1
    activation: str = "relu6"
    squeezed: int = 0


def _inverted_residuals(net: Converter, stem: int, stages: Sequence[Sequence[_Block]]) -> Features:
    x, last_at_stride = stem, []
    for stage, blocks in enumerate(stages):
        for index, block in enumerate(blocks):
            if block.stride == 2:
                last_at_stride.append(x)
            x = _inverted_residual(net, x, f"blocks.{stage}.{index}", block)
    return last_at_stride[-2], last_at_stride[-1], x


def _inverted_residual(net: Converter, source: int, name: str, block: _Block) -> int:
    parts = ("conv_pw", "conv_dw", "conv_pwl") if block.expanded else ("conv_dw", "conv_pw")
    names = [(f"{name}.{part}", f"{name}.bn{number}") for number, part in enumerate(parts, start=1)]
    x = net.convolution(source, names[0], block.expanded, 1, block.activation) if block.expanded else source
    x = net.convolution(
        x, names[-2], net.cfg.channels(x), block.size, block.activation, stride=block.stride, depthwise=True
    )
    if block.squeezed:
        x = net.squeeze_and_excite(x, f"{name}.se", block.squeezed)
    x = net.convolution(x, names[-1], block.filters, 1, "linear", input_scale=1 / 6 if block.squeezed else 1)
    return net.cfg.add(x, source) if block.stride == 1 and block.filters == net.cfg.channels(source) else x


def _sixfold_expansions(net: Converter, table: Sequence[tuple[int, int, int, int]]) -> Features:
    """`table` has a row for each stage: its blocks, their filter size, its width, and its stride."""
    stages, width = [[_Block(0, 3, 16)]], 16
    for count, size, filters, stride in table:
        stages.append(
            [_Block(6 * width, size, filters, stride), *[_Block(6 * filters, size, filters)] * (count - 1)]
        )
        width = filters
    return _inverted_residuals(
        net, net.convolution(IMAGE, ("conv_stem", "bn1"), 32, 3, "relu6", stride=2), stages
    )


def mobilenet_v2(net: Converter) -> Features:
    """Sandler et al., 2018."""
    table = [(2, 3, 24, 2), (3, 3, 32, 2), (4, 3, 64, 2), (3, 3, 96, 1), (3, 3, 160, 2), (1, 3, 320, 1)]
    return _sixfold_expansions(net, table)


def efficientnet_lite_0(net: Converter) -> Features:
    """Tan and Le's EfficientNet-B0 of 2019, with relu6 and without squeeze and excitation."""
    table = [(2, 3, 24, 2), (2, 5, 40, 2), (3, 3, 80, 2), (3, 5, 112, 1), (4, 5, 192, 2), (1, 3, 320, 1)]
    return _sixfold_expansions(net, table)


def mobilenet_v3_small(net: Converter) -> Features:
    """Howard et al., 2019."""
    hard = "hard_swish"
    stages = [
        [_Block(0, 3, 16, 2, "relu", 8)],
        [_Block(72, 3, 24, 2, "relu"), _Block(88, 3, 24, 1, "relu")],
        [_Block(96, 5, 40, 2, hard, 24), *[_Block(240, 5, 40, 1, hard, 64)] * 2],
        [_Block(120, 5, 48, 1, hard, 32), _Block(144, 5, 48, 1, hard, 40)],
        [_Block(288, 5, 96, 2, hard, 72), *[_Block(576, 5, 96, 1, hard, 144)] * 2],
    ]
    stem = net.convolution(IMAGE, ("conv_stem", "bn1"), 16, 3, hard, stride=2)
    fine, middle, coarse = _inverted_residuals(net, stem, stages)
    return fine, middle, net.convolution(coarse, ("blocks.5.0.conv", "blocks.5.0.bn1"), 576, 1, hard)
