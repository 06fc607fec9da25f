"""An exported file gives, in ONNX Runtime, the tensors and boxes of Darknet and of our engine."""

import json

import numpy as np
import pytest

import duskdet
from backends import assert_close, unmatched
from duskdet._cli import main
from reference_cases import inference_cases, load_case
from toy_model import NAMES, write_model

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from duskdet._export import export_onnx  # noqa: E402
from duskdet._export.ops import ACTIVATIONS  # noqa: E402


def run_onnx(path, x):
    options = onnxruntime.SessionOptions()
    # Optimising a large network takes far longer than running it on a small input.
    if path.stat().st_size > 1 << 20:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return {
        output.name: value
        for output, value in zip(session.get_outputs(), session.run(None, {"images": x}), strict=True)
    }


def assert_same_candidates(outputs, expected, threshold):
    boxes, scores = outputs["boxes"][0], outputs["scores"][0]
    slots, classes = np.nonzero(scores > threshold)
    found = np.column_stack([classes, scores[slots, classes], boxes[slots]])
    assert len(found) == len(expected) > 0
    assert not unmatched(expected, found, 1e-4 * np.maximum(np.abs(expected).max(axis=0), 1))


@pytest.mark.parametrize("cfg", inference_cases())
def test_reference_case(cfg, tmp_path):
    case, target = load_case(cfg, tmp_path), tmp_path / "model.onnx"
    options = {"size": case.x.shape[:1:-1], "batch": None}
    # The published networks are large, and their boxes depend on every tensor.
    if "candidates" not in case.arrays or cfg.parent.name == "layers":
        export_onnx(cfg, case.weights, target, raw=True, layers=list(case.tensors), **options)
        outputs = run_onnx(target, np.concatenate([case.x / 2, case.x]))
        for layer, expected in case.tensors.items():
            assert_close(outputs[f"layer_{layer}"][len(case.x) :], expected, 1e-4)
    if "candidates" in case.arrays:
        export_onnx(cfg, case.weights, target, **options)
        assert_same_candidates(
            run_onnx(target, case.x), case.arrays["candidates"], float(case.arrays["threshold"])
        )
    case.weights.unlink()
    target.unlink()


def conv(filters, activation="linear", size=1, stride=1):
    return (
        f"[convolutional]\nfilters={filters}\nsize={size}\nstride={stride}\npad=1\nactivation={activation}\n"
    )


CHANNEL_ACTIVATIONS = [
    "normalize_channels",
    "normalize_channels_softmax",
    "normalize_channels_softmax_maxval",
]
YOLO = "anchors=3,4,6,5\nnum=2\nclasses=2\n"
BODIES = {
    **{name: conv(5, name) for name in [*ACTIVATIONS, *CHANNEL_ACTIVATIONS]},
    "activation layer": conv(4) + "[activation]\nactivation=swish\n",
    "batch norm alone": "[maxpool]\nsize=2\n[batchnorm]\n",
    "dropout": conv(4) + "[dropout]\n" + conv(3),
    "global mean": conv(4) + "[avgpool]\n[softmax]\ngroups=2\ntemperature=2\n",
    "uneven channel max": conv(7) + "[maxpool]\nmaxpool_depth=1\nout_channels=3\n",
    "narrow pool": conv(3) + "[maxpool]\nsize=2\nstride=3\npadding=2\n",
    "mean pool": conv(3) + "[local_avgpool]\nsize=4\nstride=3\n",
    "scaled upsample": conv(3) + "[upsample]\nstride=3\nscale=0.5\n",
    "shrinking upsample": conv(3) + "[upsample]\nstride=-2\n",
    **{
        f"{kind} {reverse}": conv(16) + f"[{kind}]\nstride=2\nreverse={reverse}\n"
        for kind in ("reorg", "reorg3d")
        for reverse in (0, 1)
    },
    "larger source": conv(3) + conv(5, size=3, stride=2) + "[shortcut]\nfrom=0\nalpha=0.5\nbeta=2\n",
    "smaller source": conv(6, size=3, stride=2)
    + "[upsample]\n"
    + conv(4)
    + "[shortcut]\nfrom=0\nalpha=0.5\n",
    "weighted": conv(4)
    + conv(4)
    + "[shortcut]\nfrom=0\nweights_type=per_channel\nweights_normalization=softmax\n",
    "yolo": conv(14) + "[yolo]\nscale_x_y=1.2\n" + YOLO,
    "new coordinates": conv(14, "logistic") + "[yolo]\nnew_coords=1\nscale_x_y=2\n" + YOLO,
    "gaussian": conv(22) + "[Gaussian_yolo]\nyolo_point=left_top\n" + YOLO,
    "region": conv(14) + "[region]\nsoftmax=1\n" + YOLO,
    "yolov1": "[connected]\noutput=48\n[detection]\nside=2\nnum=2\nclasses=2\ncoords=4\nsqrt=1\nsoftmax=1\n",
    "heads of unequal classes": conv(14)
    + "[yolo]\n"
    + YOLO
    + conv(6)
    + "[yolo]\nanchors=2,3\nnum=1\nclasses=1\n",
}


@pytest.mark.parametrize("name", BODIES)
def test_agrees_with_the_engine(name, tmp_path):
    cfg, weights, target = (tmp_path / file for file in ("a.cfg", "a.weights", "a.onnx"))
    cfg.write_text("[net]\nwidth=32\nheight=32\nchannels=3\n" + BODIES[name])
    model = duskdet._inference.model.load_model(cfg)
    random = np.random.default_rng(0)
    values = random.uniform(0.1 if "batch norm" in name else -1, 1, sum(model.layer_parameters()))
    values /= 40 if name == "yolov1" else 1
    weights.write_bytes(np.array([0, 2, 0, 0, 0], "<i4").tobytes() + values.astype("<f4").tobytes())
    x = random.normal(0, 3, (1, 3, 32, 32)).astype(np.float32)
    network, last = duskdet.Network(cfg, weights), len(model.layers) - 1

    onnx.checker.check_model(export_onnx(cfg, weights, target, raw=True, layers=[last]), full_check=True)
    assert_close(run_onnx(target, x)[f"layer_{last}"], network.forward(x, layers=[last])[last], 1e-4)
    if model.heads:
        onnx.checker.check_model(export_onnx(cfg, weights, target), full_check=True)
        threshold = 0.2 if name == "yolov1" else 0.6
        assert_same_candidates(
            run_onnx(target, x), network.boxes(x, threshold=threshold, nms=0)[0], threshold
        )


def test_command_writes_names_and_preprocessing(tmp_path, capsys):
    toy, target = write_model(tmp_path, net="letter_box=1"), tmp_path / "out" / "toy.onnx"
    assert main(["export", str(toy.cfg), str(toy.weights), str(target), "--names", str(toy.names)]) == 0
    assert "boxes: 1 x 64 x 4" in capsys.readouterr().out
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(target).metadata_props}
    assert metadata["duskdet_format"] == 1
    assert metadata["names"] == NAMES
    assert metadata["preprocessing"]["resize"] == "letterbox"
    assert metadata["preprocessing"]["channels"] == "RGB"


def test_command_names_the_file_that_it_wrote(tmp_path, capsys):
    toy, target = write_model(tmp_path), tmp_path / "out"
    assert main(["export", str(toy.cfg), str(toy.weights), f"{target}/"]) == 0
    assert target.is_file() and f"Wrote {target}\n" in capsys.readouterr().out


def test_raw_outputs_with_a_dynamic_batch_and_another_size(tmp_path):
    toy, target = write_model(tmp_path), tmp_path / "toy.onnx"
    flags = ["--raw", "--batch", "dynamic", "--size", "96x32"]
    assert main(["export", str(toy.cfg), str(toy.weights), str(target), *flags]) == 0
    outputs = run_onnx(target, np.zeros((3, 3, 32, 96), np.float32))
    assert {name: value.shape for name, value in outputs.items()} == {"layer_0": (3, 8, 4, 12)}


def test_a_model_file_is_not_overwritten(tmp_path, capsys):
    toy = write_model(tmp_path)
    assert main(["export", str(toy.cfg), str(toy.weights), str(toy.names)]) == 2
    assert "would be overwritten" in capsys.readouterr().err
    assert toy.names.read_text().split() == NAMES
