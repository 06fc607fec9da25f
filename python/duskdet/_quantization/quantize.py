"""From a model and some images to a calibration file."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from duskdet import _core
from duskdet._errors import ArgumentError, CfgError, DataError
from duskdet._inference.calibration import (
    LayerCalibration,
    calibration_path,
    is_calibration,
    write_calibration,
)
from duskdet._inference.devices import EngineArguments, device_name, engine_arguments
from duskdet._inference.engine import LoadedModel
from duskdet._inference.sources import Source
from duskdet._io.files import AnyPath, as_path, prepare_folder
from duskdet._io.guard import OutputGuard
from duskdet._models.catalog import BUILT_IN
from duskdet._quantization import harm
from duskdet._quantization.inputs import Inputs, choose_inputs
from duskdet._quantization.ranges import calibrate
from duskdet._quantization.result import Quantization
from duskdet._warnings import warn

_IMAGES_FOR_HARM = 12
_TIMING_ROUNDS, _TIMING_REPEATS = 3, 5
_MIN_AGREEMENT, _MIN_SPEEDUP = 0.9, 1.1


def quantize(
    cfg: AnyPath,
    weights: AnyPath,
    images: Source,
    out: AnyPath | None = None,
    *,
    device: str = "auto",
    threads: int | None = None,
) -> Quantization:
    """Calibrate a detector for `precision="int8"`, and measure what that costs and gains.

    `images` is a folder, a list file, a pattern or a list of at least 16 images like those that the model
    will see. They need no labels. `out` is the file to write; by default NAME.int8.json beside NAME.weights,
    where `Detector` looks for it. The file serves every device, and `device` is where the speed is measured.
    A `DuskdetWarning` says if int8 is not worth it.

    >>> print(quantize("yolov4-tiny.cfg", "yolov4-tiny.weights", "my-images"))
    """
    return run_quantization(cfg, weights, images, out, device, threads, "out", lambda _: None)


def run_quantization(
    cfg: AnyPath,
    weights: AnyPath,
    images: Source,
    out: AnyPath | None,
    device: str,
    threads: int | None,
    out_flag: str,
    on_stage: Callable[[str], None],
) -> Quantization:
    """Messages call `out` by `out_flag`. `on_stage` is told of each stage as it begins."""
    timed = engine_arguments(device, "int8", threads)
    fp32 = LoadedModel(cfg, weights, "cpu", "fp32", threads)
    model, weights = fp32.model, as_path(weights)
    if not model.heads or not any(layer.kind == "convolutional" for layer in model.layers):
        raise CfgError(
            f"{fp32.cfg} is not a convolutional detector, so what int8 does to its boxes cannot be measured."
        )
    if out is None and weights == BUILT_IN.weights:
        raise ArgumentError(
            f"the built-in model lies inside the installation. Name a file to write with {out_flag}."
        )
    if isinstance(out, str) and out.endswith(("/", os.sep)):
        raise ArgumentError(f"{out} names a folder. Give {out_flag} the name of a file.")
    guard = OutputGuard(fp32.cfg, weights)
    target = guard.check(calibration_path(weights, out), out_flag, is_own=is_calibration)
    kept, held_out = choose_inputs(images, model).split()
    prepare_folder(target.parent)

    probes = _with_boxes(fp32.engine, kept).spread(_IMAGES_FOR_HARM)
    if not probes:
        raise DataError(
            f"{weights} finds nothing in these images. Give images of what it was trained to find. If they "
            "are such, train it for longer."
        )
    on_stage(f"Measuring ranges on {len(kept)} images")
    layers = calibrate(fp32.engine, model, weights, kept)
    on_stage(f"Measuring the harm of each of {len(layers)} layers")
    flops = model.layer_flops(model.width, model.height)
    layers = harm.leave_worst_in_float(_with_harms(fp32, weights, layers, probes), flops)

    on_stage(f"Comparing with fp32 on {len(held_out)} other images")
    fp32_boxes, int8_boxes, shared_boxes = _count_boxes(
        fp32.engine, _int8_engine(fp32, weights, layers), held_out
    )
    timed_on, float_precision, float_seconds, int8_seconds, runs_integers = _time(
        model, weights, layers, timed
    )
    result = Quantization(
        target,
        tuple(layer.layer for layer in layers if layer.in_float),
        sum(flops[layer.layer] for layer in layers if not layer.in_float) / sum(flops),
        len(held_out),
        fp32_boxes,
        int8_boxes,
        shared_boxes,
        timed_on,
        float_precision,
        float_seconds,
        int8_seconds,
    )
    with guard.writing(target, out_flag, is_own=is_calibration):
        write_calibration(target, layers, weights)
    _warn_unless_worthwhile(result, runs_integers)
    return result


def _int8_engine(fp32: LoadedModel, weights: Path, layers: Sequence[LayerCalibration]) -> _core.Engine:
    """Every quantised layer runs in integers, so that the result holds for any device."""
    return _core.Engine(
        fp32.model,
        os.fsencode(weights),
        precision="int8",
        threads=fp32.threads,
        kernels=_core.forced_kernels(-1),
        calibration=[layer.for_core() for layer in layers],
        strict_int8=True,
    )


def _with_boxes(engine: _core.Engine, inputs: Inputs) -> Inputs:
    found = harm.candidates(engine, inputs)
    return Inputs(
        [image for image, rows in zip(inputs.images, found, strict=True) if len(rows)], inputs.model
    )


def _with_harms(
    fp32: LoadedModel, weights: Path, layers: list[LayerCalibration], probes: Inputs
) -> list[LayerCalibration]:
    tensors = list(probes)
    expected = harm.candidates(fp32.engine, tensors)

    def measure(trial: list[LayerCalibration]) -> float:
        return harm.harm(expected, harm.candidates(_int8_engine(fp32, weights, trial), tensors))

    return harm.with_harms(layers, measure)


def _count_boxes(first: _core.Engine, second: _core.Engine, inputs: Inputs) -> tuple[int, int, int]:
    """Those that each engine finds, and those that both do."""
    pairs = [
        [engine.boxes(x, threshold=harm.THRESHOLD, nms=harm.NMS)[0] for engine in (first, second)]
        for x in inputs
    ]
    shared = sum(harm.count_shared_boxes(*pair) for pair in pairs)
    return sum(len(pair[0]) for pair in pairs), sum(len(pair[1]) for pair in pairs), shared


def _time(
    model: _core.Model, weights: Path, layers: Sequence[LayerCalibration], int8: EngineArguments
) -> tuple[str, str, float, float, bool]:
    """The device, its usual precision, the seconds in that and in int8, and whether it uses integers."""
    gpu, usual = int8["gpu"], int8.copy()
    usual["precision"] = _core.choose_precision(b"auto", gpu)
    engines = (
        _core.Engine(model, os.fsencode(weights), **usual),
        _core.Engine(model, os.fsencode(weights), calibration=[layer.for_core() for layer in layers], **int8),
    )
    # They take turns, so that a busy machine slows both.
    rounds = [
        [engine.profile(1, model.width, model.height, _TIMING_REPEATS) for engine in engines]
        for _ in range(_TIMING_ROUNDS)
    ]
    in_float, in_int8 = (min(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True))
    runs_integers = any("int8" in step.kernel.lower() for step in in_int8.steps)
    return device_name(gpu), usual["precision"], in_float.seconds, in_int8.seconds, runs_integers


def _warn_unless_worthwhile(result: Quantization, runs_integers: bool) -> None:
    if not result.fp32_boxes + result.int8_boxes:
        warn(
            "the model finds nothing in the held-out images, so what int8 does to its boxes is unknown. "
            "Give more images of what it was trained to find."
        )
    if result.agreement < _MIN_AGREEMENT:
        warn(
            f"int8 changes many of this model's boxes: only {result.agreement:.0%} agree with fp32's. "
            "Score both with `duskdet detector map` before you rely on it."
        )
    if not runs_integers or result.float_seconds < _MIN_SPEEDUP * result.int8_seconds:
        needs = "a processor with VNNI or Arm's dot product" if result.device == "cpu" else "large batches"
        cause = (
            f"one image is hardly faster than in {result.float_precision}"
            if runs_integers
            else "even the quantised layers run in float there, as that is faster"
        )
        warn(
            f"int8 is not worth it for this model on {result.device}: {cause}. It gains on dense layers, and "
            f"with {needs}."
        )
