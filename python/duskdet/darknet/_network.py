"""darknet.py's functions that load a network and tell its size."""

import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._errors import ArgumentError, CfgError
from duskdet._image.drawing import Colour
from duskdet._inference.devices import choose_gpu
from duskdet._inference.engine import LoadedModel
from duskdet._io.datafile import DataFile, read_names
from duskdet.darknet._c_types import CPath, store_int, to_path
from duskdet.darknet._image import IMAGE, checked_image
from duskdet.darknet._results import class_colors

_device = "auto"


@dataclass(frozen=True)
class METADATA:
    classes: int
    names: list[bytes]
    _as_text: list[str] | None = field(default=None, repr=False, compare=False)
    """Set by `performDetect`, after which AlexeyAB's functions give these instead of bytes."""


class NetworkHandle:
    """A loaded network. Each thread has its own last prediction."""

    def __init__(self, cfg: CPath, weights: CPath, *, follows_pjreddie: bool = False) -> None:
        cfg, weights = to_path(cfg, "cfg"), to_path(weights, "weights")
        self._loaded: LoadedModel | None = LoadedModel(cfg, weights, _device)
        self._load_arguments = (cfg.absolute(), weights.absolute(), self._loaded.device)
        self.cfg = cfg
        self.follows_pjreddie = follows_pjreddie
        self.model = self._loaded.model
        self.heads = self.model.heads
        self.size = self.model.width, self.model.height
        self.skipped_classes: set[int] = set()
        self.per_thread = threading.local()

    @property
    def loaded(self) -> LoadedModel:
        self._loaded = loaded = self._loaded or LoadedModel(*self._load_arguments)
        return loaded

    def release(self) -> None:
        self._loaded = None

    def forward(self, x: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        """The input of each head, else the last layer's output."""
        return self.loaded.run(lambda engine: engine.forward(x, self.model.default_outputs))

    def input_for(self, image: IMAGE, letterbox: bool) -> NDArray[np.float32]:
        return _core.resize(checked_image(image, self.model.channels)._planes(), *self.size, letterbox)[None]


def checked_network(net: object) -> NetworkHandle:
    if not isinstance(net, NetworkHandle):
        hint = " load_network returns (network, class_names, colors)." * isinstance(net, tuple)
        raise ArgumentError(
            f"expected a network from load_network or load_net, not {type(net).__name__}.{hint}"
        )
    return net


def checked_detector(net: object, name_count: int | None = None) -> NetworkHandle:
    network = checked_network(net)
    if not network.heads:
        raise CfgError(f"{network.cfg} has no [yolo] or [region] layer, so it finds no boxes.")
    if name_count is not None and name_count < network.model.classes:
        raise ArgumentError(
            f"there are {name_count} names, but {network.cfg} has {network.model.classes} classes."
        )
    return network


def set_gpu(i: int) -> None:
    """Choose the GPU of the networks that are loaded from now on; -1 is the CPU."""
    global _device
    # Scripts choose GPU 0 without looking, and Darknet's CPU build lets them.
    device = "cpu" if i < 0 else "auto" if i == 0 else f"cuda:{i}"
    choose_gpu(device)
    _device = device


def load_net(cfg: CPath, weights: CPath, clear: int = 0) -> NetworkHandle:
    """The only loader that pjreddie's darknet.py has. `clear` concerns training only."""
    return NetworkHandle(cfg, weights, follows_pjreddie=True)


def load_net_custom(cfg: CPath, weights: CPath, clear: int = 0, batch: int = 1) -> NetworkHandle:
    """The network runs on a batch of any size, whatever `batch` is."""
    return NetworkHandle(cfg, weights)


def load_meta(data: CPath) -> METADATA:
    return metadata_of(read_class_names(data))


def metadata_of(names: list[str], *, as_text: bool = False) -> METADATA:
    encoded = [name.encode("utf-8", "surrogateescape") for name in names]
    return METADATA(len(names), encoded, names if as_text else None)


def read_class_names(file: CPath, network: NetworkHandle | None = None) -> list[str]:
    """From a .data file, or from the .names file that hank-ai's scripts keep in its place."""
    path = to_path(file, "the .data file")
    if path.suffix.lower() == ".names":
        return read_names(path)
    data = DataFile(path)
    if network is None:
        classes, counted_in = data.integer("classes"), data.path
    else:
        classes, counted_in = network.model.classes, network.cfg
    return data.class_names(classes, counted_in) if classes else read_names(data.names_file())


def load_network(
    config_file: CPath, data_file: CPath, weights: CPath, batch_size: int = 1
) -> tuple[NetworkHandle, list[str], dict[str, Colour]]:
    """The network, the names of its classes, and a colour for each name."""
    network = NetworkHandle(config_file, weights)
    names = read_class_names(data_file, network)
    return network, names, class_colors(names)


def free_network_ptr(net: NetworkHandle) -> None:
    """Give the network's memory back at once. If it is used again, it is loaded again."""
    checked_network(net).release()


def network_width(net: NetworkHandle) -> int:
    return checked_network(net).size[0]


def network_height(net: NetworkHandle) -> int:
    return checked_network(net).size[1]


def network_dimensions(
    net: NetworkHandle, w: Any = None, h: Any = None, c: Any = None
) -> tuple[int, int, int]:
    """hank-ai's: the input's width, height and channels, also written to any pointers given."""
    dimensions = (*checked_network(net).size, net.model.channels)
    for target, value in zip((w, h, c), dimensions, strict=True):
        store_int(target, value)
    return dimensions


def add_skipped_class(net: NetworkHandle, class_id: int) -> None:
    """hank-ai's: leave a class out of this network's results."""
    classes = checked_detector(net).model.classes
    if class_id not in range(classes):
        raise ArgumentError(
            f"the classes of {net.cfg} are numbered from 0 to {classes - 1}, not {class_id!r}."
        )
    net.skipped_classes = net.skipped_classes | {int(class_id)}


def del_skipped_class(net: NetworkHandle, class_id: int) -> None:
    net.skipped_classes = checked_network(net).skipped_classes - {class_id}


def clear_skipped_classes(net: NetworkHandle) -> None:
    checked_network(net).skipped_classes = set()


def reset_rnn(net: NetworkHandle) -> None:
    """There is nothing to reset: a network that loads has no recurrent layer."""
    checked_network(net)
