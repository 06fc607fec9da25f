"""With a calibration, an exported file gives in ONNX Runtime what our plain integer kernels give."""

import os
import struct

import numpy as np
import pytest

import duskdet
from duskdet import _core
from duskdet._inference.calibration import write_calibration
from duskdet._inference.engine import LoadedModel
from duskdet._quantization.ranges import calibrate
from labelled_sets import command
from toy_model import NAMES, board, save_board

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from duskdet._export import export_onnx  # noqa: E402


@pytest.fixture(autouse=True)
def plain_kernels(monkeypatch):
    monkeypatch.setenv("DUSKDET_KERNELS", "reference")


def run_onnx(path, x):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(os.fspath(path), options, providers=["CPUExecutionProvider"])
    return session.run(None, {"images": x})


def conv(filters, size, activation="leaky", groups=1):
    return (
        f"[convolutional]\nfilters={filters}\nsize={size}\npad=1\ngroups={groups}\nactivation={activation}\n"
    )


@pytest.mark.parametrize(
    "middle",
    [
        conv(8, 3, "mish") + "[shortcut]\nfrom=-2\nactivation=leaky\n",
        conv(8, 3) + "[maxpool]\nsize=2\nstride=2\n[upsample]\nstride=2\n[route]\nlayers=-1,0\n",
        conv(8, 3, groups=8),
    ],
    ids=["residual", "selections", "equalised"],
)
def test_the_file_rounds_where_the_engine_does(middle, tmp_path):
    cfg, weights, calibration, target = (
        tmp_path / f"net.{end}" for end in ("cfg", "weights", "json", "onnx")
    )
    cfg.write_text("[net]\nwidth=8\nheight=8\nchannels=3\n" + conv(8, 3) + middle + conv(5, 1, "linear"))
    random, count = np.random.default_rng(0), sum(_core.Model(cfg.read_text(), "net").layer_parameters())
    weights.write_bytes(
        struct.pack("<iiiq", 0, 2, 5, 0) + random.normal(0, 0.2, count).astype("<f4").tobytes()
    )
    fp32, x = LoadedModel(cfg, weights, "cpu", "fp32"), random.random((1, 3, 8, 8), np.float32)
    write_calibration(calibration, calibrate(fp32.engine, fp32.model, weights, [x]), weights)

    onnx.checker.check_model(export_onnx(cfg, weights, target, calibration=calibration), full_check=True)
    (ours,) = duskdet.Network(cfg, weights, precision="int8", calibration=calibration).forward(x).values()
    (exact,) = duskdet.Network(cfg, weights).forward(x).values()
    # A few values may round the other way. A missing or misplaced rounding would move nearly all.
    assert np.median(abs(run_onnx(target, x)[0] - ours)) < 0.05 * np.median(abs(exact - ours))


@pytest.mark.filterwarnings("ignore:int8 is not worth it")
def test_the_command_writes_8_bit_weights_that_find_our_boxes(toy):
    for number in range(16):
        save_board(f"images/{number}.png", (NAMES[number % 3], number % 8, number // 3))
    calibration = duskdet.quantize(toy.cfg, toy.weights, "images").path
    assert command("export", toy.cfg, toy.weights, "toy.onnx", "--calibration", calibration).status == 0
    assert onnx.TensorProto.INT8 in {tensor.data_type for tensor in onnx.load("toy.onnx").graph.initializer}

    planes = board(("red", 1, 2), ("blue", 6, 6))[..., ::-1].transpose(2, 0, 1) / np.float32(255)
    x = _core.resize(planes, 64, 64, False)[None]
    (ours,) = LoadedModel(toy.cfg, toy.weights, "cpu", "int8").engine.boxes(x, threshold=0.25, nms=0)
    (boxes,), (scores,) = run_onnx("toy.onnx", x)
    assert np.count_nonzero(scores > 0.25) == len(ours) == 2
    np.testing.assert_allclose(scores[ours["slot"], ours["class_id"]], ours["score"], atol=1e-4)
    np.testing.assert_allclose(boxes[ours["slot"]], np.stack([ours[key] for key in "xywh"], 1), atol=1e-4)
