"""`Net`: the calls that OpenCV's YOLO scripts make of `cv2.dnn.Net`."""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from duskdet import _core
from duskdet._errors import ArgumentError
from duskdet._image.opencv import opencv
from duskdet._inference.network import Network, as_input
from duskdet._io.filekind import FileKind, file_kind
from duskdet._io.files import as_path, existing_file, write_file
from duskdet._warnings import warn
from duskdet.dnn._layers import INPUT_LAYER, Layer, flat_layers, head_rows, opencv_layers, output_layers

ModelFile: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | NDArray[np.uint8]
"""A path, or the content of the file."""
Blob: TypeAlias = NDArray[np.float32]

# The values of OpenCV's DNN_TARGET_CPU and _CPU_FP16, and of _OPENCL_FP16 and _CUDA_FP16.
_CPU_TARGETS = (0, 10)
_HALF_PRECISION_GPU_TARGETS = (2, 7)
_OTHER_FORMATS = (".onnx", ".pb", ".caffemodel", ".prototxt", ".tflite", ".xml", ".t7")


class Net:
    """A Darknet model. It runs in fp32 on the best device until `setPreferableTarget` names another."""

    def __init__(self, cfg: ModelFile, weights: ModelFile) -> None:
        self._buffers: tempfile.TemporaryDirectory[str] | None = None
        files = self._as_file(cfg, "model.cfg"), self._as_file(weights, "model.weights")
        self._network = Network(*files, device="auto")
        self._files = [file.absolute() for file in files]
        self._model = self._network._loaded.model
        self._layers = opencv_layers(self._model)
        self._ids = {layer.name: number for number, layer in enumerate([INPUT_LAYER, *self._layers])}
        self._heads = {head.layer: head for head in self._model.heads}
        self._output_names = {layer.cfg_index: layer.name for layer in self._layers}
        self._outputs = tuple(self._output_names[number] for number in output_layers(self._model))
        self._flat = flat_layers(self._model)
        self._input: Blob | None = None
        self._nms_in_heads = True
        self._seconds = 0.0

    def _as_file(self, given: ModelFile, name: str) -> Path:
        if not isinstance(given, bytes | bytearray | memoryview | np.ndarray):
            return as_path(given, name.partition(".")[2])
        # The file outlives the first load, since another target loads it again.
        self._buffers = self._buffers or tempfile.TemporaryDirectory(prefix="duskdet-")
        write_file(path := Path(self._buffers.name, name), bytes(given))
        return path

    def empty(self) -> bool:
        return False

    def setPreferableBackend(self, backendId: int) -> None:
        """Accepted for every back end: the target alone chooses the device."""

    def setPreferableTarget(self, targetId: int) -> None:
        """A CPU target is the CPU. Any other is the GPU or, as in OpenCV, the CPU if there is none."""
        if not isinstance(targetId, int | np.integer):
            raise ArgumentError(
                f"the target must be a constant such as dnn.DNN_TARGET_CUDA, not {targetId!r}."
            )
        on_gpu = targetId not in _CPU_TARGETS
        if on_gpu and (problem := _core.survey_gpus().problem):
            warn(f"the target is a GPU, but the CPU is used: {problem.rstrip('.')}.")
            on_gpu = False
        half = on_gpu and targetId in _HALF_PRECISION_GPU_TARGETS
        loaded = self._network._loaded
        if (on_gpu, half) != (loaded.gpu >= 0, loaded.precision != "fp32"):
            device, precision = "cuda" if on_gpu else "cpu", "auto" if half else "fp32"
            self._network = Network(*self._files, device=device, precision=precision)

    def enableWinograd(self, useWinograd: bool) -> None:
        """Accepted. The engine chooses its own kernels."""

    def enableFusion(self, fusion: bool) -> None:
        """Accepted. The engine always fuses layers."""

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._layers)

    def getLayerId(self, layer: str) -> int:
        """Layers count from 1, after the input. An unknown name gives -1."""
        return self._ids.get(layer, -1)

    def getLayer(self, layerId: int | str) -> Layer:
        """An object with the layer's `name`, `type` and `outputNameToIndex`."""
        number = self.getLayerId(layerId) if isinstance(layerId, str) else int(layerId)
        if not 0 <= number <= len(self._layers):
            outputs = ", ".join(self.getUnconnectedOutLayersNames())
            raise ArgumentError(f"the network has no layer {layerId!r}. Its outputs are {outputs}.")
        return self._layers[number - 1] if number else INPUT_LAYER

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({"__NetInputLayer__", *(layer.type for layer in self._layers)}))

    def getLayersCount(self, layerType: str) -> int:
        return sum(layer.type == layerType for layer in self._layers)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        """The heads, and any other layer that nothing reads."""
        return self._outputs

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        return np.array([self._ids[name] for name in self.getUnconnectedOutLayersNames()], np.int32)

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """The last `forward`'s time in OpenCV's ticks. Fused layers have no times of their own: all are 0."""
        return round(self._seconds * opencv().getTickFrequency()), np.zeros(len(self._layers))

    def setInput(
        self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: ArrayLike = 0
    ) -> None:
        """The input becomes `(blob - mean) * scalefactor`. `blob` is N×C×H×W, as from `blobFromImage`."""
        values = np.asarray(blob)
        values = values.astype(np.float32) if values.dtype.kind in "uif" else values
        tensor = as_input(values, self._network._loaded.model.channels)
        means = np.ravel(mean)[: tensor.shape[1]]
        tensor[:, : len(means)] -= means.astype(np.float32)[:, None, None]
        tensor *= scalefactor
        self._input = tensor

    @overload
    def forward(self, outputName: str = "") -> Blob: ...
    @overload
    def forward(self, outputName: list[str] | tuple[str, ...]) -> tuple[Blob, ...]: ...
    @overload
    def forward(self, *, outBlobNames: Sequence[str]) -> tuple[Blob, ...]: ...
    def forward(self, outputName: Any = "", *, outBlobNames: Any = None) -> Blob | tuple[Blob, ...]:
        """The output of the named layer, by default the last; for a list of names, a tuple of outputs."""
        names = outputName if outBlobNames is None else outBlobNames
        if isinstance(names, str):
            return self._forward([names or self._layers[-1].name])[0]
        return self._forward(list(names))

    def _forward(self, names: list[str]) -> tuple[Blob, ...]:
        if (x := self._input) is None:
            raise ArgumentError("the network has no input. Call setInput before forward.")
        start = time.perf_counter()
        numbers = [self._cfg_layer(name) for name in names]
        computed = [self._heads[n].input_layer if n in self._heads else n for n in numbers]
        tensors, size = self._network.forward(x, layers=computed), (x.shape[3], x.shape[2])
        outputs = tuple(
            self._as_opencv_output(number, tensors[source], size)
            for number, source in zip(numbers, computed, strict=True)
        )
        self._seconds = time.perf_counter() - start
        return outputs

    def _as_opencv_output(self, number: int, tensor: Blob, size: tuple[int, int]) -> Blob:
        if number in self._heads:
            return head_rows(self._model, self._heads[number], tensor, size, nms_in_head=self._nms_in_heads)
        return tensor.reshape(len(tensor), -1) if number in self._flat else tensor

    def _cfg_layer(self, name: str) -> int:
        number = self.getLayer(name).cfg_index
        if number < 0:
            raise ArgumentError(f"{name} is the input. Ask for one of {', '.join(self._outputs)}.")
        if name != self._output_names[number]:
            raise ArgumentError(
                f"{name} is fused into {self._output_names[number]}. Ask for that layer's output."
            )
        return number


def readNetFromDarknet(
    cfgFile: ModelFile | None = None,
    darknetModel: ModelFile | None = None,
    *,
    bufferCfg: ModelFile | None = None,
    bufferModel: ModelFile | None = None,
) -> Net:
    """Load a cfg and its weights, given as paths or as their contents."""
    cfg, weights = (
        bufferCfg if cfgFile is None else cfgFile,
        bufferModel if darknetModel is None else darknetModel,
    )
    if cfg is None or weights is None:
        raise ArgumentError("readNetFromDarknet needs both a cfg and its weights.")
    return Net(cfg, weights)


def readNet(
    model: str | os.PathLike[str] = "",
    config: ModelFile | None = "",
    framework: ModelFile | None = "",
    engine: int = 0,
    *,
    bufferModel: ModelFile | None = None,
    bufferConfig: ModelFile | None = None,
) -> Net:
    """Load a cfg and its weights, in either order; or `readNet("darknet", weights_bytes, cfg_bytes)`.

    `engine` is OpenCV 5's choice among its own engines, and has no effect.
    """
    if bufferModel is not None:
        _require_darknet(str(model or framework).lower() == "darknet", model or framework)
        return readNetFromDarknet(bufferConfig, bufferModel)
    if not isinstance(config, str | os.PathLike | None):
        _require_darknet(str(model).lower() == "darknet", model)
        return readNetFromDarknet(None if isinstance(framework, str) and not framework else framework, config)
    _require_darknet(as_path(model).suffix.lower() not in _OTHER_FORMATS, model)
    _require_darknet(str(framework or "darknet").lower() == "darknet", framework)
    if not config:
        raise ArgumentError("readNet needs both a cfg and its weights.")
    first, second = existing_file(model), existing_file(config)
    cfg_comes_first = file_kind(first) is FileKind.CFG or file_kind(second) is FileKind.WEIGHTS
    return Net(first, second) if cfg_comes_first else Net(second, first)


def _require_darknet(is_darknet: bool, what: object) -> None:
    if not is_darknet:
        raise ArgumentError(f"duskdet.dnn reads Darknet models only. For {what}, use cv2.dnn.readNet.")
