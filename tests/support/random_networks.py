"""Seeded networks, each with its cfg, its weights and what NumPy computes for every layer.

The arithmetic here shares nothing with the engine: it is float64, in NCHW order, with no fusion or aliasing.
"""

import struct

import numpy as np


def logistic(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


ACTIVATIONS = {
    "linear": lambda x: x,
    "leaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "logistic": logistic,
    "swish": lambda x: x * logistic(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "tanh": np.tanh,
    "elu": lambda x: np.where(x >= 0, x, np.expm1(np.minimum(x, 0))),
}


def windows(x, size, strides, dilation, before, after, fill):
    """(n, c, y, x, u, v): the cells under each position of a window."""
    padded = np.pad(x, [(0, 0), (0, 0), (before, after), (before, after)], constant_values=fill)
    reach = (size - 1) * dilation + 1
    view = np.lib.stride_tricks.sliding_window_view(padded, (reach, reach), axis=(2, 3))
    return view[:, :, :: strides[0], :: strides[1], ::dilation, ::dilation]


class Network:
    """Built layer by layer. Each method appends a section, and returns its layer's number."""

    def __init__(self, seed, batch, channels, height, width):
        self.random = np.random.default_rng(seed)
        self.x = self.random.random((batch, channels, height, width), dtype=np.float32)
        self.cfg = f"[net]\nwidth={width}\nheight={height}\nchannels={channels}\n"
        self.floats = []
        self.outputs = []

    @property
    def last(self):
        return self.outputs[-1] if self.outputs else self.x.astype(np.float64)

    def save(self, folder):
        cfg, weights = folder / "random.cfg", folder / "random.weights"
        cfg.write_text(self.cfg)
        weights.write_bytes(
            struct.pack("<iiiq", 0, 2, 5, 0) + b"".join(part.tobytes() for part in self.floats)
        )
        return cfg, weights

    def _add(self, section, output, **keys):
        self.cfg += f"\n[{section}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items())
        self.outputs.append(output)
        return len(self.outputs) - 1

    def _parameters(self, low, high, *shape):
        self.floats.append(self.random.uniform(low, high, shape).astype("<f4"))
        return self.floats[-1].astype(np.float64)

    def convolution(
        self,
        filters,
        size=1,
        strides=(1, 1),
        groups=1,
        dilation=1,
        pad=True,
        activation="leaky",
        norm=True,
        gain=1,
    ):
        x, depth = self.last, self.last.shape[1] // groups
        bias = self._parameters(-0.2, 0.2, filters, 1, 1)
        if norm:
            scale, mean, variance = (
                self._parameters(*bounds, filters, 1, 1) for bounds in ((0.7, 1.3), (-0.2, 0.2), (0.7, 1.3))
            )
        bound = gain * np.sqrt(4.5 / (depth * size * size))
        weights = self._parameters(-bound, bound, groups, filters // groups, depth * size * size)
        border = size // 2 * dilation if pad else 0
        cells = windows(x, size, strides, dilation, border, border, 0)
        n, _, height, width = cells.shape[:4]
        columns = cells.transpose(0, 1, 4, 5, 2, 3).reshape(n, groups, -1, height * width)
        z = (weights @ columns).reshape(n, filters, height, width)
        if norm:
            z = scale * (z - mean) / np.sqrt(variance + 1e-5)
        return self._add(
            "convolutional",
            ACTIVATIONS[activation](z + bias),
            filters=filters,
            size=size,
            stride_y=strides[0],
            stride_x=strides[1],
            groups=groups,
            dilation=dilation,
            pad=int(pad),
            batch_normalize=int(norm),
            activation=activation,
        )

    def maxpool(self, size, stride):
        before = (size - 1) // 2
        cells = windows(self.last, size, (stride, stride), 1, before, size - 1 - before, -np.inf)
        return self._add("maxpool", cells.max(axis=(4, 5)), size=size, stride=stride)

    def upsample(self, stride):
        return self._add("upsample", self.last.repeat(stride, axis=2).repeat(stride, axis=3), stride=stride)

    def route(self, *layers, groups=1, group_id=0):
        parts = [np.split(self.outputs[layer], groups, axis=1)[group_id] for layer in layers]
        listed = ",".join(map(str, layers))
        return self._add(
            "route", np.concatenate(parts, axis=1), layers=listed, groups=groups, group_id=group_id
        )

    def shortcut(self, *layers, activation="linear"):
        total = self.last.copy()
        for layer in layers:
            channels = min(total.shape[1], self.outputs[layer].shape[1])
            total[:, :channels] += self.outputs[layer][:, :channels]
        keys = {"from": ",".join(map(str, layers)), "activation": activation}
        return self._add("shortcut", ACTIVATIONS[activation](total), **keys)

    def squeeze_and_excite(self):
        source, channels = len(self.outputs) - 1, self.last.shape[1]
        self._add("avgpool", self.last.mean(axis=(2, 3), keepdims=True))
        self.convolution(channels, activation="logistic", norm=False)
        return self._add("scale_channels", self.outputs[source] * self.last, **{"from": source})


def small_detector(seed=0, classes=3, nms_kind="default"):
    """Two heads at 96x64, with scores spread all over. Their layers' outputs are not computed."""
    net = Network(seed, 1, 3, 64, 96)

    def head(mask):
        net.convolution(3 * (5 + classes), activation="linear", norm=False, gain=2)
        keys = {"mask": mask, "anchors": "6,9,12,10,15,22,30,25,28,50,70,45", "num": 6}
        net._add("yolo", net.last, classes=classes, nms_kind=nms_kind, **keys)

    net.convolution(16, 3, (2, 2))
    fine = net.convolution(32, 3, (2, 2), activation="mish")
    net.maxpool(2, 2)
    coarse = net.convolution(64, 3)
    head("3,4,5")
    net.route(coarse)
    net.convolution(32)
    net.route(net.upsample(2), fine)
    net.convolution(48, 3)
    head("0,1,2")
    return net


class RandomMotifs:
    """Appends motifs that invite the engine's fusions and aliases, with sizes that do not suit them."""

    def __init__(self, network):
        self.net = network

    def pick(self, *options):
        return options[self.net.random.integers(len(options))]

    def width(self):
        return self.pick(1, 3, 7, 8, 12, 16, 21, 32, 32, 40, 64, 67, 96, 130)

    def activation(self):
        return self.pick("leaky", "leaky", "mish", *ACTIVATIONS)

    def last_index(self):
        return len(self.net.outputs) - 1

    def channels(self):
        return self.net.last.shape[1]

    def strides(self):
        small = min(self.net.last.shape[2:]) < 8
        return (1, 1) if small else self.pick((1, 1), (1, 1), (1, 1), (2, 2), (1, 2))

    def same_size_layers(self):
        """Layers of the last one's height and width."""
        return [i for i, y in enumerate(self.net.outputs) if y.shape[2:] == self.net.last.shape[2:]]

    def plain(self):
        size = self.pick(1, 1, 3, 3, 3, 5, 2)
        pad = min(self.net.last.shape[2:]) < 8 or self.pick(True, True, False)
        dilation = self.pick(1, 1, 2) if pad and size == 3 else 1
        self.net.convolution(
            self.width(), size, self.strides(), 1, dilation, pad, self.activation(), self.pick(0, 1)
        )

    def grouped(self):
        groups = self.pick(
            *[count for count in range(1, self.channels() + 1) if self.channels() % count == 0]
        )
        filters = groups * self.pick(1, 2, max(64 // groups, 1))
        self.net.convolution(
            filters, self.pick(1, 3, 5), self.strides(), groups, activation=self.activation()
        )

    def residual(self):
        source, channels = self.last_index(), self.channels()
        self.net.convolution(self.width(), activation=self.activation())
        self.net.convolution(channels, 3, activation=self.activation())
        self.net.shortcut(source, activation=self.pick("linear", "linear", "leaky", "tanh"))

    def inverted_residual(self):
        source, channels, strides = self.last_index(), self.channels(), self.strides()
        if self.pick(True, True, False):
            self.net.convolution(self.width(), activation=self.activation())
        self.net.convolution(
            self.channels(), self.pick(3, 3, 5), strides, self.channels(), activation=self.activation()
        )
        self.net.convolution(channels if strides == (1, 1) else self.width(), activation="linear")
        if strides == (1, 1):
            self.net.shortcut(source)

    def cross_stage(self):
        source, activation = self.last_index(), self.activation()
        left = self.net.convolution(self.pick(32, 64, 20), activation=activation)
        self.net.route(source)
        self.net.convolution(self.width(), activation=activation)
        self.residual()
        self.net.route(self.last_index(), left)

    def spp(self):
        source = self.net.convolution(self.pick(8, 13, 32))
        levels = []
        for size in self.pick((5, 9, 13), (3,), (2, 5)):
            self.net.route(source)
            levels.append(self.net.maxpool(size, 1))
        self.net.route(*reversed(levels), source)

    def resize(self):
        if min(self.net.last.shape[2:]) >= 12:
            self.net.maxpool(self.pick(2, 2, 3), 2)
        else:
            self.net.convolution(self.width(), activation=self.activation())
            self.net.upsample(self.pick(2, 2, 3))

    def concat(self):
        layers = [
            self.last_index(),
            *(self.pick(*self.same_size_layers()) for _ in range(self.pick(0, 1, 2))),
        ]
        halves = all(self.net.outputs[layer].shape[1] % 2 == 0 for layer in layers) and self.pick(True, False)
        self.net.route(*layers, groups=1 + halves, group_id=self.pick(0, int(halves)))
        if self.channels() > 200:
            self.net.convolution(self.width())

    def multi_shortcut(self):
        same = [
            layer for layer in self.same_size_layers() if self.net.outputs[layer].shape == self.net.last.shape
        ]
        self.net.shortcut(
            *(self.pick(*same) for _ in range(self.pick(1, 2, 5))), activation=self.pick("linear", "tanh")
        )

    def append(self, motifs):
        self.plain()
        for _ in range(motifs):
            self.pick(
                self.plain,
                self.grouped,
                self.residual,
                self.inverted_residual,
                self.cross_stage,
                self.spp,
                self.resize,
                self.concat,
                self.concat,
                self.multi_shortcut,
                self.net.squeeze_and_excite,
            )()


def random_network(seed):
    sizes = np.random.default_rng([seed, 1])
    height, width = sizes.integers(5, 40, 2)
    network = Network(seed, sizes.choice([1, 1, 2, 3]), sizes.choice([1, 3, 3, 4, 6]), height, width)
    RandomMotifs(network).append(8)
    return network
