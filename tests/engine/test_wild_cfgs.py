"""Every cfg that was collected from users runs, or is refused for the fault that it really has."""

import struct
import warnings

import numpy as np
import pytest

import duskdet
from backends import assert_close
from duskdet._inference.model import load_model
from reference_cases import files

# By the end of the file's name.
REFUSED = {
    "+yolov3-asff": "255 channels, but gets 258",
    "+yolov3-mobilenet-UAV": "unknown activation `h_swish`",
    "+yolov3tiny-mobilenet-small-UAV": "unknown activation `h_swish`",
    "+csresnet50-elastic-panet-spp": "joins maps of different sizes, 13x13 and 14x14",
    "+yolov3-spp-matrix": "cannot share its weights",
    "+PyTorch_YOLOv4+yolov4-tiny": r"unknown section `\[route_lhalf\]`",
    "+weeds-yolo4+yolov4-tiny-custom": "needs `height`",
    "+yolov4.pre": "-16, which is not a layer before this one",
}


def smallest_side(model):
    for side in (64, 128, 256):
        try:
            model.layer_shapes(side, side)
            return side, side
        except duskdet.Error:
            pass
    return model.height, model.width


@pytest.mark.parametrize("cfg", files("wild/*.cfg"))
def test_runs_or_is_refused(cfg, device, tmp_path):
    warnings.simplefilter("ignore", duskdet.DuskdetWarning)
    if reason := next((reason for end, reason in REFUSED.items() if cfg.stem.endswith(end)), None):
        with pytest.raises(duskdet.Error, match=rf"\.cfg:\d+: .*{reason}"):
            load_model(cfg)
        return

    # Tiny positive parameters are valid in every role, and keep the values from growing.
    model, weights = load_model(cfg), tmp_path / "wild.weights"
    values = np.resize(np.linspace(1e-5, 2e-4, 1009, dtype="<f4"), sum(model.layer_parameters()))
    weights.write_bytes(struct.pack("<iiiq", 0, 2, 5, 0) + values.tobytes())
    height, width = smallest_side(model)
    x = np.random.default_rng(0).random((1, model.channels, height, width), dtype=np.float32)
    outputs = duskdet.Network(cfg, weights, device=device).forward(x)
    shapes = model.layer_shapes(width, height)
    assert {layer: y.shape[1:] for layer, y in outputs.items()} == {
        i: shapes[i] for i in model.default_outputs
    }
    assert all(np.isfinite(y).all() and y.any() for y in outputs.values())
    if device != "cpu":
        for layer, expected in duskdet.Network(cfg, weights, device="cpu").forward(x).items():
            assert_close(outputs[layer], expected, 1e-4)
    weights.unlink()
