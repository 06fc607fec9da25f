"""Whole random networks against PyTorch's autograd in float64. Routes, slices and shortcuts share memory in
both directions, so this tests the plan of the backward pass more than its kernels."""

import numpy as np
import pytest

from backends import assert_close
from duskdet import _core
from random_networks import random_network
from training_tools import differentiate, on_each_device, stored_floats

torch = pytest.importorskip("torch")
functional = torch.nn.functional

ACTIVATIONS = {
    "linear": lambda x: x,
    "logistic": torch.sigmoid,
    "swish": functional.silu,
    "mish": functional.mish,
    "tanh": torch.tanh,
    "elu": functional.elu,
}


def without_kinks(text):
    """A value within rounding of a kink may fall on either side, and change its gradient wholly."""
    return text.replace("=leaky", "=swish").replace("=relu6", "=tanh").replace("=relu", "=elu")


def convolve(x, keys, parameters):
    filters, size, groups, dilation = (
        int(keys.get(key, 1)) for key in ("filters", "size", "groups", "dilation")
    )
    normalised, strides = keys["batch_normalize"] == "1", (int(keys["stride_y"]), int(keys["stride_x"]))
    weights = parameters[(4 if normalised else 1) * filters :].view(filters, -1, size, size)
    z = functional.conv2d(
        x, weights, None, strides, size // 2 * dilation * int(keys["pad"]), dilation, groups
    )
    if normalised:
        z = z - z.mean((0, 2, 3), keepdim=True)
        z = (
            z
            * (z.square().mean((0, 2, 3), keepdim=True) + 1e-5).rsqrt()
            * parameters[filters : 2 * filters, None, None]
        )
    return z + parameters[:filters, None, None]


def run_layer(kind, keys, inputs, parameters):
    x, *others = inputs
    size, stride = int(keys.get("size", 1)), int(keys.get("stride", 1))
    if kind == "convolutional":
        return convolve(x, keys, parameters)
    if kind == "maxpool":
        return functional.max_pool2d(
            functional.pad(x, [(size - 1) // 2, size // 2] * 2, value=-np.inf), size, stride
        )
    if kind == "route":
        return torch.cat([part.chunk(int(keys["groups"]), 1)[int(keys["group_id"])] for part in inputs], 1)
    if kind == "shortcut":
        return sum(
            (functional.pad(other, (0, 0, 0, 0, 0, x.shape[1] - other.shape[1])) for other in others), x
        )
    if kind == "upsample":
        return functional.interpolate(x, scale_factor=stride)
    return x * others[0] if kind == "scale_channels" else x.mean((2, 3), keepdim=True)


def autograd(model, stored, x, gradient, dtype):
    """The output, and the gradients of the input and of the parameters."""
    parameters, x = (torch.tensor(array, dtype=dtype, requires_grad=True) for array in (stored, x))
    values = {-1: x}
    parts = zip(model.layers, model.sections[1:], parameters.split(model.layer_parameters()), strict=True)
    for number, (layer, section, own) in enumerate(parts):
        keys = section.written
        result = run_layer(section.name, keys, [values[source] for source in layer.sources], own)
        values[number] = ACTIVATIONS[keys.get("activation", "linear")](result)
    values[number].backward(torch.tensor(gradient, dtype=dtype))
    return values[number].detach().numpy(), x.grad.numpy(), parameters.grad.numpy()


@on_each_device
@pytest.mark.parametrize("seed", range(30))
def test_gradients_match_autograd(backend, seed, tmp_path):
    network = random_network(seed)
    cfg, weights = network.save(tmp_path)
    text, stored = without_kinks(cfg.read_text()), stored_floats(weights)
    gradient = np.random.default_rng(seed).normal(size=network.outputs[-1].shape).astype(np.float32)
    exact, rounded = (
        autograd(_core.Model(text, ""), stored, network.x, gradient, dtype)
        for dtype in (torch.float64, torch.float32)
    )

    found, idle = (
        differentiate(backend, text, stored, network.x, gradient=one) for one in (gradient, 0 * gradient)
    )
    ours = (
        found["outputs"][0],
        found["input_gradient"],
        found["parameter_gradients"] - idle["parameter_gradients"],
    )
    for actual, expected, theirs in zip(ours, exact, rounded, strict=True):
        # Batch norm over a few pixels magnifies rounding. PyTorch's own error in fp32 shows by how much.
        assert_close(actual, expected, 1e-4 + 20 * np.abs(theirs - expected).max() / np.abs(expected).max())
