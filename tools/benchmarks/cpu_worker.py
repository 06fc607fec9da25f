"""One engine with one model, in a process of its own, so that its load time and memory are its own too.

cpu_comparison.py starts it with a JSON object of settings, and asks for timings a line at a time.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[np.float32]
Settings = dict[str, Any]
Forward = Callable[[Tensor], list[Tensor]]


def duskdet_options(settings: Settings) -> Settings:
    keys = ["precision", "threads", *["calibration"] * (settings["precision"] == "int8")]
    return {key: settings[key] for key in keys}


def prepare_duskdet(settings: Settings) -> Callable[[], Forward]:
    from duskdet import Network

    def load() -> Forward:
        network = Network(settings["cfg"], settings["weights"], **duskdet_options(settings))
        return lambda x: list(network.forward(x).values())

    return load


def prepare_onnxruntime(settings: Settings) -> Callable[[], Forward]:
    import onnxruntime

    def load() -> Forward:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = settings["threads"]
        session = onnxruntime.InferenceSession(settings["onnx"], options, providers=["CPUExecutionProvider"])
        return lambda x: list(session.run(None, {"images": x}))

    return load


def prepare_openvino(settings: Settings) -> Callable[[], Forward]:
    # Its converter reports usage over the network when it is imported. The runtime does not need it.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    def load() -> Forward:
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": settings["threads"],
        }
        # In int8 it chooses the float type of the other layers itself.
        is_int8 = settings["precision"] == "int8"
        if not is_int8:
            options["INFERENCE_PRECISION_HINT"] = {"fp32": "f32", "bf16": "bf16"}[settings["precision"]]
        model = settings["nncf" if is_int8 else "onnx"]
        request = openvino.Core().compile_model(model, "CPU", options).create_infer_request()
        return lambda x: list(request.infer([x], share_inputs=True, share_outputs=True).values())

    return load


def prepare_opencv(settings: Settings) -> Callable[[], Forward]:
    import cv2

    def load() -> Forward:
        cv2.setNumThreads(settings["threads"])
        net = getattr(cv2.dnn, "readNetFromDarknet")(settings["cfg"], settings["weights"])  # noqa: B009 (OpenCV 4 only)
        layers = net.getLayerNames()
        # The last of OpenCV's layers that stands for each of ours.
        names = [[name for name in layers if name.endswith(f"_{layer}")][-1] for layer in settings["layers"]]

        def forward(x: Tensor) -> list[Tensor]:
            net.setInput(x)
            return list(net.forward(names))

        return forward

    return load


ENGINES = {
    "duskdet": prepare_duskdet,
    "onnxruntime": prepare_onnxruntime,
    "openvino": prepare_openvino,
    "opencv": prepare_opencv,
}


def peak_bytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def seconds_to_first_boxes(settings: Settings) -> float:
    from duskdet import Detector

    image = np.load(settings["image"])
    options = duskdet_options(settings) | {"size": settings["size"]}
    return seconds_of(
        lambda: Detector(settings["cfg"], settings["weights"], device="cpu", **options).detect(
            image, threshold=settings["threshold"]
        )
    )


def main() -> None:
    settings = json.loads(sys.argv[1])
    x = np.load(settings["input"]).repeat(settings["batch"], axis=0)
    load = ENGINES[settings["engine"]](settings)
    # A peer is timed to its first tensors, which leaves out its decoding.
    first_boxes = seconds_to_first_boxes(settings) if settings["engine"] == "duskdet" else None
    start = time.perf_counter()
    forward = load()
    outputs = forward(x)
    report = {"load": first_boxes or time.perf_counter() - start, "peak_bytes": peak_bytes()}
    np.savez(settings["output"], *outputs)
    print(json.dumps(report), flush=True)
    for line in sys.stdin:
        times = [seconds_of(lambda: forward(x))]
        while sum(times) < float(line):
            times.append(seconds_of(lambda: forward(x)))
        # The first call of a turn finds cold caches and sleeping threads.
        print(json.dumps(times[1:] or times), flush=True)


if __name__ == "__main__":
    main()
