"""Writes the layers of a cfg. Each method takes and returns layer numbers."""

from collections.abc import Mapping
from dataclasses import dataclass

IMAGE = -1


@dataclass
class Layer:
    kind: str
    keys: dict[str, object]
    channels: int
    heading: str = ""


class CfgBuilder:
    def __init__(self, image_channels: int = 3) -> None:
        self.image_channels = image_channels
        self.layers: list[Layer] = []
        self._heading = ""

    @property
    def last(self) -> int:
        return len(self.layers) - 1

    def channels(self, layer: int) -> int:
        return self.image_channels if layer == IMAGE else self.layers[layer].channels

    def heading(self, text: str) -> None:
        """A comment above the next layer."""
        self._heading = text

    def append(self, kind: str, keys: Mapping[str, object], channels: int) -> int:
        self.layers.append(Layer(kind, dict(keys), channels, self._heading))
        self._heading = ""
        return self.last

    def apply(self, kind: str, source: int, keys: Mapping[str, object], channels: int | None = None) -> int:
        """A layer reads the one before it, so any other source is routed to it first."""
        if source != self.last:
            self.concatenate(source)
        return self.append(kind, keys, channels or self.channels(source))

    def concatenate(self, *sources: int) -> int:
        return self.append("route", {"layers": ",".join(map(str, sources))}, sum(map(self.channels, sources)))

    def convolution(
        self,
        source: int,
        filters: int,
        size: int,
        activation: str,
        *,
        stride: int = 1,
        depthwise: bool = False,
        batch_norm: bool = True,
    ) -> int:
        keys: dict[str, object] = {"filters": filters, "size": size, "stride": stride, "pad": 1}
        if depthwise:
            keys["groups"] = filters
        if batch_norm:
            keys["batch_normalize"] = 1
        return self.apply("convolutional", source, keys | {"activation": activation}, filters)

    def add(self, source: int, other: int, activation: str = "linear") -> int:
        return self.apply("shortcut", source, {"from": other, "activation": activation})

    def max_pool(self, source: int, size: int, stride: int) -> int:
        return self.apply("maxpool", source, {"size": size, "stride": stride})

    def upsample(self, source: int) -> int:
        return self.apply("upsample", source, {"stride": 2})

    def text(self, net: Mapping[str, object]) -> str:
        layers = [Layer("net", {**net, "channels": self.image_channels}, 0), *self.layers]
        return "\n".join(
            f"# {layer.heading}\n" * bool(layer.heading)
            + f"[{layer.kind}]\n"
            + "".join(f"{key}={value}\n" for key, value in layer.keys.items())
            for layer in layers
        )
