"""The extension module: the C++ core, its back ends and their bindings, in one shared library."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

def build_info() -> dict[str, Any]:
    """How the library was built.

    The keys: `gpu`, `cudnn`, `cuda_version`, `cudnn_version`, `cuda_architectures`, `compiler` and
    `instruction_sets`.
    """

def usable_instruction_sets() -> list[str]:
    """Those of the build that this processor runs, best first."""

def default_threads() -> int: ...

class CgroupLimits:
    processors: int | None
    memory_bytes: int | None

def cgroup_limits(root: bytes) -> CgroupLimits:
    """Those of a container or a scheduler's job. `root` holds proc/ and sys/."""

class Gpu:
    name: str
    compute_capability: tuple[int, int]
    memory_bytes: int

class GpuSurvey:
    devices: list[Gpu]
    problem: str
    """Why there is no usable GPU; empty if there is one."""

def survey_gpus() -> GpuSurvey: ...
def code_capability(gpu: int) -> tuple[int, int]:
    """The compute capability of the code that the build has for this card. This opens the card."""

def usable_gpus() -> list[int]: ...
def choose_device(device: bytes) -> tuple[int, str]:
    """The GPU that "auto", "cpu", "cuda" or "cuda:N" stands for, -1 for the CPU, and a warning or ""."""

def choose_precision(name: bytes, gpu: int) -> Literal["fp32", "fp16", "bf16", "int8"]: ...
def forced_kernels(gpu: int) -> str:
    """What `DUSKDET_KERNELS` says for this device."""

class Section:
    """Numbers are read as Darknet reads them. One that it would misread raises `CfgError`."""

    name: str
    line: int
    written: dict[str, str]
    """Each key's value, with any comment that follows it and without blanks."""
    def __contains__(self, key: str) -> bool: ...
    def line_of(self, key: str) -> int:
        """The section's own line, if it lacks the key."""
    def flag(self, key: str, fallback: bool = False) -> bool: ...
    def integer(self, key: str, fallback: int) -> int: ...
    def real(self, key: str, fallback: float) -> float: ...
    def word(self, key: str, fallback: str) -> str: ...

class Layer:
    kind: str
    """The section's full name, without brackets."""
    line: int
    sources: list[int]
    """The layers that it reads; -1 is the image."""
    detail: str
    """Its main settings, in a few words."""

class Head:
    kind: Literal["yolo", "Gaussian_yolo", "region", "detection"]
    """The section's name. Code that depends on what a head does asks the fields below."""
    layer: int
    input_layer: int
    classes: int
    slots: int
    """Boxes per cell."""
    anchors: list[tuple[float, float]]
    mask: list[int]
    """Slot i uses `anchors[mask[i]]`."""
    scale_xy: float
    new_coords: bool
    class_activation: Literal["identity", "logistic", "softmax"]
    coordinate_step: int
    """2 if each of a box's four coordinates is followed by its uncertainty, else 1."""
    first_class_entry: int
    """How many of a slot's entries come before its classes."""
    anchors_in_cells: bool
    """Otherwise they are in pixels of the network's input."""
    is_flat: bool
    """Whether it reads one vector, as YOLOv1's does, and not a map with a pixel for each cell."""
    has_aligned_loss: bool
    """Whether `assignment=aligned` can train it."""
    point: Literal["center", "left_top", "right_bottom"]
    square_sizes: bool
    def grid(self, input_shape: Sequence[int]) -> tuple[int, int]:
        """Its rows and columns of cells, given the (channels, height, width) of its input."""

class Model:
    """A parsed cfg. Immutable, and without weights."""

    def __init__(self, cfg_text: str, cfg_name: str) -> None: ...
    width: int
    height: int
    channels: int
    letterbox: bool
    classes: int
    """The largest class count among the heads; 0 without heads."""
    nms_kind: Literal["iou", "distance"]
    nms_beta: float
    warnings: list[str]
    layers: list[Layer]
    heads: list[Head]
    default_outputs: list[int]
    """The layer that feeds each head, else the last layer."""
    sections: list[Section]
    """`[net]`, and then one for each layer."""
    net: Section
    def layer_shapes(self, width: int, height: int) -> list[tuple[int, int, int]]:
        """(channels, height, width) of each layer. Raises `CfgError` if the layers do not join."""
    def layer_flops(self, width: int, height: int) -> list[int]: ...
    def layer_parameters(self) -> list[int]:
        """How many floats a weights file holds for each layer."""

class Node(TypedDict):
    op: str
    inputs: list[int]
    """Indices of earlier nodes."""
    layer: int
    shape: tuple[int, int, int]
    byte_type: tuple[float, int] | None
    """The scale and the zero point, if its value is stored in 8 bits."""
    attributes: dict[str, Any]
    """As `csrc/bindings/graph.cpp` lists them; parameters are arrays."""

def inference_graph(
    model: Model,
    weights_path: bytes,
    layers: Sequence[int],
    width: int,
    height: int,
    calibration: Sequence[LayerCalibration] = (),
) -> tuple[list[Node], list[int]]:
    """The nodes that compute `layers`, batch norm folded, and each layer's node. Node 0 is the input.

    With a calibration, a convolution may have a second input, which it adds before its `final_activation`.
    """

BATCH_NORM_EPSILON: float

def weights_header(seen: int) -> bytes:
    """What precedes the floats in the weights files that we write. `seen` counts the training images."""

def doubt_about_weights(path: bytes) -> str:
    """A warning if the file ends in a long run of zeros, or else ""."""

def write_partial_weights(model: Model, source: bytes, target: bytes, layers: int) -> None: ...
def resize(planes: NDArray[np.float32], width: int, height: int, letterbox: bool) -> NDArray[np.float32]:
    """Darknet's resize of a C×H×W float image."""

def rows_read(image: tuple[int, int], network: tuple[int, int], letterbox: bool) -> list[int]:
    """The rows of an image that its resize reads, in rising order. Sizes are (width, height)."""

def edges(rows: NDArray[np.void], width: float, height: float, clip: bool) -> NDArray[np.float32]:
    """The N×4 left, top, right and bottom edges of an `Engine`'s boxes, in pixels."""

def read_files(paths: Sequence[bytes], max_bytes: int) -> list[bytes | None]:
    """The content of each file; None if it is larger, not a regular file, or cannot be read."""

FILE_KINDS: dict[str, tuple[str, str]]
"""The description of each kind of file, and the remedy if it is given in place of another."""
SNIFFED_BYTES: int

def sniff_file(head: bytes) -> str:
    """The description of a file that starts with `head`. UTF-16 counts as binary."""

class AtomicFile:
    def __init__(self, path: bytes) -> None: ...
    @property
    def draft(self) -> bytes: ...
    def commit(self, durable: bool) -> None: ...
    def discard(self) -> None: ...

def remove_stale_drafts(folder: bytes) -> None: ...
def non_max_suppression(
    xyxy: NDArray[Any], scores: NDArray[Any], threshold: float, model: Model | None = None
) -> list[int]:
    """The indices of the boxes that are kept, best first: by the model's kind of NMS, or else by IoU."""

def decode_head(
    head: Head, x: NDArray[np.float32], width: int, height: int, threshold: float
) -> NDArray[np.float32]:
    """N × slots × (5 + classes) from the tensor that feeds `head`, in a network of this input size.

    A row has centre and size as fractions of the input, objectness, and each class's score where that is
    above `threshold`, else 0. The slots of a cell lie together, and the cells row by row.
    """

def undo_letterbox(
    boxes: NDArray[np.float32], image_size: tuple[int, int], network_size: tuple[int, int]
) -> NDArray[np.float32]:
    """N×4 centres and sizes, from fractions of the network's input to fractions of the image fitted in it."""

def activate_head(head: Head, x: NDArray[np.float32]) -> NDArray[np.float32]:
    """The head's own output tensor."""

class Weights:
    """A model's parameters in host memory."""

class LayerCalibration:
    def __init__(
        self,
        layer: int,
        low: float,
        high: float,
        means: Sequence[float],
        factors: Sequence[float],
        in_float: bool,
    ) -> None: ...

class Engine:
    """A model with its weights, on one device. Calls from several threads take turns.

    Boxes come as a structured array per image, best first, one row per box and class: float32 `x`, `y`, `w`,
    `h` (centre and size as fractions of the image, not clipped), `score` and `objectness`; int32 `class_id`,
    and `slot`, the box's number in Darknet's order of visiting, which the classes of one box share.
    """

    def __init__(
        self,
        model: Model,
        weights: bytes | Weights,
        *,
        gpu: int = -1,
        precision: Literal["auto", "fp32", "fp16", "bf16", "int8"] = "fp32",
        threads: int = 0,
        kernels: str = "",
        tune: bool = False,
        cache_folder: bytes = b"",
        library_folders: Sequence[bytes] = (),
        calibration: Sequence[LayerCalibration] = (),
        strict_int8: bool = False,
    ) -> None:
        """`gpu` -1 is the CPU. `kernels` forces a family. Without `cache_folder` nothing is stored.

        With `strict_int8` every quantised layer runs in integers, even where float is faster.
        """
    description: str
    """The device, precision and kernels in use."""
    precision: Literal["fp32", "fp16", "bf16", "int8"]
    """With "auto", a GPU runs in fp16 until the model overflows, and from then on in fp32."""
    cached_programs: int
    def take_overflow(self) -> str | None:
        """The error that made the engine switch to fp32. Only one call gets it."""
    def batch_size(self, width: int, height: int) -> int:
        """How many images `detect` runs at once."""
    def forward(
        self, x: NDArray[np.float32], layers: Sequence[int], into: Sequence[NDArray[np.float32]] = ()
    ) -> list[NDArray[np.float32]]: ...
    def boxes(
        self,
        x: NDArray[np.float32],
        *,
        threshold: float,
        nms: float,
        plain_iou: bool = False,
        nms_across_classes: bool = False,
    ) -> list[NDArray[np.void]]: ...
    def detect(
        self,
        images: Sequence[Any],
        *,
        width: int,
        height: int,
        letterbox: bool,
        bgr: bool,
        threshold: float,
        nms: float,
        plain_iou: bool = False,
        nms_in_pixels: bool = False,
        nms_across_classes: bool = False,
    ) -> list[NDArray[np.void]]:
        """Run any number of H×W×C uint8 images of any sizes, C being the network's, with packed pixels.

        An image is a NumPy array or, on a GPU, any object with `__dlpack__` whose memory is on that GPU.
        `images` is a list of them, or one N×H×W×C array.
        """
    def profile(self, batch: int, width: int, height: int, repeats: int) -> Profile: ...

class KernelProfile:
    kernel: str
    layers: list[int]
    seconds: float
    flops: float
    bytes: float

class Profile:
    seconds: float
    """The median time of the whole network, with its input already on the device."""
    steps: list[KernelProfile]
    arena_bytes: int
    weight_bytes: int

class TrainingConfig:
    """The training keys of a cfg. Raises `CfgError` for a network that cannot be trained."""

    def __init__(self, model: Model) -> None: ...
    batch: int
    max_batches: int
    burn_in: int
    max_boxes: int
    """The last head's `max`."""
    is_affine: bool
    """Whether the cfg has `augment=affine`."""
    size_range: float
    """The input size varies by up to this factor."""
    warnings: list[str]

def inspect_weights(model: Model, path: bytes) -> tuple[int, int]:
    """How many leading layers a `Trainer` would take from the file, and the images that it has seen."""

class StepReport:
    has_exploded: bool
    """Whether a weight has grown beyond any that training could come back from."""
    iteration: int
    """The count of updates once this one is done."""
    loss: float
    """As Darknet prints it. NaN or infinite if training has diverged; the caller must then stop."""
    rate: float
    width: int
    height: int

class Trace(TypedDict):
    outputs: list[NDArray[np.float32]]
    """What feeds each head, else the last layer's output."""
    output_gradients: list[NDArray[np.float32]]
    input_gradient: NDArray[np.float32]
    parameter_gradients: NDArray[np.float32]
    """In the order of a weights file. A rolling statistic's entry is 0.01 times the batch's statistic."""
    cost: float
    """Summed over the heads."""

def differentiate(
    model: Model,
    parameters: NDArray[np.float32],
    x: NDArray[np.float32],
    *,
    boxes: NDArray[np.float32] = ...,
    gradient: NDArray[np.float32] = ...,
    seen: int = 0,
    windows: Mapping[int, tuple[int, int, int, int, int, int]] = ...,
    gpu: int = -1,
    precision: Literal["fp32", "fp16", "bf16"] = "fp32",
    kernels: str = "",
    library_folders: Sequence[bytes] = (),
) -> Trace:
    """One training pass without an update, to check kernels by. Gradients are negated.

    Heads make their gradients from `boxes`; without heads, `gradient` is the last layer's. `windows` gives a
    layer's convolution a window that no cfg can: height, width, and padding at top, bottom, left and right.
    """

def nccl_id(library_folders: Sequence[bytes]) -> bytes:
    """A fresh name for a group of GPUs. One rank makes it, and every rank gives it to its `Trainer`."""

class JobProfile:
    name: str
    layer: int
    """-1 for work that belongs to no layer."""
    shapes: str
    seconds: list[float]
    """For each of its kernels."""

class Trainer:
    """A model in training, on one device. Calls from several threads take turns.

    Every random choice is a function of the seed, the iteration and the place in the batch, so there is no
    generator to save, and neither the device nor the number of ranks changes which samples are drawn.
    """

    def __init__(
        self,
        model: Model,
        weights_path: bytes | None,
        *,
        clear: bool = False,
        seed: int = 0,
        gpu: int = -1,
        precision: str = "fp32",
        threads: int = 0,
        kernels: str = "",
        cache_folder: bytes = b"",
        library_folders: Sequence[bytes] = (),
        image_cache_bytes: int = -1,
        rank: int = 0,
        ranks: int = 1,
        all_reduce: Callable[[NDArray[np.float32]], None] | None = None,
        nccl_id: bytes = b"",
    ) -> None:
        """Start from the weights, which may be a backbone or for other classes; the rest starts at random.

        The iteration is the file's `seen` over `batch`, or 0 with `clear` or if the file lacks some layers.
        For mixed precision choose bf16 from compute capability 8.0, and fp16 (with loss scaling) below.
        `image_cache_bytes` -1 is half of the memory that a GPU has free, and no limit on a CPU.

        R ranks share the cfg's `batch` and give the result of one process with R times its `subdivisions`.
        On the CPU, each step calls `all_reduce` once, to sum an array over the ranks in place. On GPUs the
        ranks join by `nccl_id`, and this constructor waits for all of them.
        """
    description: str
    warnings: list[str]
    """About training keys of the cfg."""
    loaded_layers: int
    """How many leading layers came from the weights file."""
    batch: int
    """Images in one update, over all ranks."""
    subdivisions: int
    max_batches: int
    burn_in: int
    iteration: int
    """Updates begun so far."""
    has_average: bool
    """Whether the moving average of `ema_alpha` has begun."""
    peak_bytes: int
    """The most device memory held so far, cached images included."""
    borrows_images: bool
    """Whether the image cache refers to the arrays given to it, as on a CPU, instead of copying them."""
    def rate(self, iteration: int) -> float:
        """The learning rate of the update that makes the count `iteration`."""
    def step_on(self, x: NDArray[np.float32], boxes: NDArray[np.float32]) -> StepReport:
        """One update on this rank's NCHW images, unaugmented. `boxes`: rows of image, class, cx, cy, w, h."""
    def set_labels(self, images: int, boxes: NDArray[np.float64]) -> None:
        """Define the training set: its size, and rows as for `step_on`. This empties the image cache."""
    def cache_image(self, index: int, pixels: NDArray[np.uint8]) -> bool:
        """Keep an H×W×C image, RGB or grey, for the device. False if the cache is full."""
    def missing_images(self, iteration: int) -> list[int]:
        """The uncached images that this rank needs for the step taken when the count is `iteration`."""
    def step(self, images: Mapping[int, NDArray[np.uint8]]) -> list[StepReport]:
        """Begin one update on an augmented batch. `images` holds at least `missing_images(self.iteration)`.

        Returns the reports that have become ready, in order. A GPU's lag one step behind.
        """
    def finish(self) -> list[StepReport]:
        """Wait for the device, and return the remaining reports."""
    def samples(
        self, iteration: int, images: Mapping[int, NDArray[np.uint8]]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The augmented batch of that step, as `step_on` would take it. Trains nothing."""
    def snapshot(
        self,
        samples: int = 0,
        load: Callable[[list[int]], Mapping[int, NDArray[np.uint8]]] | None = None,
    ) -> Weights:
        """The weights to detect with: with `ema_ramp`, their average. The training itself is untouched.

        Batch norm's statistics are measured anew on at least `samples` augmented images, except in frozen
        layers. `load` gives those of them that are not cached. Every rank gets the same result.
        """
    def save_weights(self, path: bytes, weights: Weights | None = None, *, average: bool = False) -> None:
        """Write a snapshot, or else the weights as they stand, whole or not at all. NaN is never written."""
    def time_step(self) -> float:
        """The seconds that an iteration will take, judged by a few mini-batches. Trains nothing."""
    def profile(self) -> list[JobProfile]:
        """The time of each kernel of one mini-batch, without the update. Trains nothing."""
    def state(self) -> dict[str, NDArray[Any]]:
        """All that an exact resume needs but the seed, weights included, in a form that any device reads."""
    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Raises `WeightsError` if the state is for another network."""
