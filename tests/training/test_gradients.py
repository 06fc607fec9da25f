"""Every op's backward pass: the plain kernels against finite differences, and all others against those."""

import itertools

import numpy as np
import pytest

from backends import REFERENCE, assert_close
from duskdet import _core
from training_tools import against_plain_kernels, cfg_of, differentiate

ACTIVATIONS = [
    "linear",
    "leaky",
    "relu",
    "relu6",
    "relie",
    "ramp",
    "logistic",
    "loggy",
    "tanh",
    "swish",
    "mish",
    "hard_mish",
    "elu",
    "selu",
    "gelu",
    "hardtan",
    "lhtan",
    "plse",
    "stair",
]


def conv(filters, keys=""):
    return f"conv {keys} filters={filters} size=3 pad=1 activation=linear"


def normalised(filters, keys=""):
    return conv(filters, f"{keys} batch_normalize=1 activation=swish")


def weighted(keys):
    return [conv(16), conv(16), conv(16), f"shortcut from=-2,-3 {keys}"]


YOLO = "yolo classes=3 num=2 anchors=4,5,9,7"

# Each takes a 12x8 input with 16 channels.
NETWORKS = {
    "convolution": [conv(24)],
    "odd-channels": [conv(5), conv(3), conv(19)],
    "wide": [conv(72), conv(136), conv(40, "size=1")],
    "pointwise": [conv(32, "size=1"), conv(8, "size=1")],
    "strided": [conv(16, "stride=2"), conv(9, "stride=2")],
    "stride-xy": [conv(7), conv(8, "stride_x=3 stride_y=2 size=5")],
    "strided-pointwise": [conv(16, "size=1 stride=2")],
    "even-window": [conv(8, "size=2 pad=0"), conv(8, "size=4 stride=2 pad=0 padding=1")],
    "ample-padding": [conv(8, "size=1 pad=0 padding=2"), conv(8, "pad=0 padding=4 stride=2")],
    "dilated": [conv(16, "dilation=2"), conv(8, "dilation=3 stride=2")],
    "grouped": [
        conv(32, "groups=2"),
        conv(48, "groups=2 stride=2"),
        conv(18, "groups=6"),
        conv(36, "groups=18"),
    ],
    "depthwise": [
        conv(16, "groups=16"),
        conv(12),
        conv(12, "groups=12 size=5"),
        conv(12, "groups=12 stride=2"),
    ],
    "depthwise-strided": [conv(16, "groups=16 size=5 stride=2"), conv(16, "groups=16 size=2 stride=2")],
    "depthwise-rare": [conv(16, "groups=16 size=7"), conv(16, "groups=16 dilation=2 stride=3")],
    "antialiased": [conv(8, "stride=2 antialiasing=1"), "maxpool size=2 stride=2 antialiasing=2"],
    "shared-weights": [normalised(16), normalised(16, "share_index=0")],
    "connected": [conv(5, "stride=2"), "connected output=7 activation=tanh"],
    "batch-norm": [normalised(20), conv(8, "batch_normalize=1 activation=mish"), "batchnorm"],
    "batch-norm-rare": [conv(8, "batch_normalize=1 activation=tanh")],
    "batch-norm-leaky": [conv(8, "batch_normalize=1 activation=leaky")],
    "maxpool": ["maxpool size=2 stride=2", "maxpool size=2 stride=1"],
    "maxpool-overlapping": ["maxpool size=5 stride=1", "maxpool size=3 stride=2"],
    "maxpool-depth": ["maxpool maxpool_depth=1 out_channels=5"],
    "local-avgpool": ["local_avgpool size=3 stride=2"],
    "squeeze-excite": [conv(12), "avgpool", conv(12, "activation=logistic"), "scale_channels from=-3"],
    "scale-pixels": [conv(12), conv(1), "scale_channels from=-2 scale_wh=1 activation=tanh"],
    "sam": [conv(12), conv(12), "sam from=-2"],
    "upsample": ["upsample stride=3 scale=0.5", "upsample stride=-2"],
    "reorg": ["reorg stride=2", conv(16), "reorg stride=2 reverse=1"],
    "reorg3d": ["reorg3d stride=2", conv(16), "reorg3d stride=2 reverse=1"],
    "softmax": [conv(6), "softmax groups=8 temperature=2"],
    "dropout": [conv(12), "dropout probability=0.3", conv(12), "shortcut from=-3"],
    "cross-stage": [
        normalised(32),
        "route layers=-1 groups=2 group_id=1",
        normalised(16),
        normalised(16),
        "route layers=-1,-2",
        conv(32, "size=1"),
        "route layers=0,-1",
    ],
    "ragged-routes": [conv(12), "route layers=-1 groups=3", conv(5), "route layers=0,-1,0,1", conv(8)],
    "unused-slice": [conv(32), "route layers=-1 groups=4 group_id=2", conv(8)],
    "unaligned-slice": [conv(12), "route layers=-1 groups=2 group_id=1", conv(12), "shortcut from=0"],
    "shortcut": [conv(16), conv(16), conv(16), "shortcut from=-2,-3,-1 activation=swish"],
    "shortcut-other-shapes": [conv(6), conv(10, "stride=2"), "shortcut from=-2 alpha=0.5 beta=2"],
    "shortcut-spread": [conv(12, "stride=2"), "upsample", conv(5), "shortcut from=0"],
    "shortcut-weights": weighted("weights_type=per_feature"),
    "shortcut-relu": weighted("weights_type=per_channel weights_normalization=relu"),
    "shortcut-softmax": weighted("weights_type=per_feature weights_normalization=softmax"),
    **{
        f"normalize-channels{kind}": [conv(12, f"activation=normalize_channels{kind}")]
        for kind in ("", "_softmax", "_softmax_maxval")
    },
    **{
        f"activation-{name}": ["upsample stride=1 scale=3", f"activation activation={name}"]
        for name in ACTIVATIONS
    },
}

# Rounding a computed value to 16 bits can move it across a kink, which changes its gradient wholly.
KINKED = {"batch-norm-leaky", "antialiased", "normalize-channels"} | {
    f"activation-{name}" for name in ("relu6", "hardtan", "lhtan", "plse", "stair")
}


def random_parameters(model, random):
    """Weights that keep the tensors near 1, as do the scales of a batch norm and a shortcut's weights."""
    arrays, outputs = [], model.layer_shapes(model.width, model.height)
    for count, (channels, _, _), section in zip(
        model.layer_parameters(), outputs, model.sections[1:], strict=True
    ):
        values = random.uniform(0.5, 1.5, count)
        if count > 4 * channels:
            start = 4 * channels if "batch_normalize" in section else 0
            values[start:] = random.normal(0, np.sqrt(channels / count), count - start)
            values[:channels] = random.normal(0, 0.3, channels)
        arrays.append(values)
    return np.concatenate(arrays).astype(np.float32)


def exact_in_16_bits(values):
    return (np.round(values * 32) / 32).astype(np.float32)


def problem(layers, width=12, height=8, channels=16, images=3):
    """A cfg, its parameters, an input, and a gradient for its output."""
    text = cfg_of(f"net width={width} height={height} channels={channels}", *layers)
    model, random = _core.Model(text, "test.cfg"), np.random.default_rng(0)
    x = random.normal(size=(images, channels, height, width)).astype(np.float32)
    gradient = exact_in_16_bits(random.normal(size=(images, *model.layer_shapes(width, height)[-1])))
    return text, random_parameters(model, random), x, gradient


def layer_slices(text):
    ends = np.cumsum([0, *_core.Model(text, "").layer_parameters()])
    return [slice(start, end) for start, end in itertools.pairwise(ends) if end > start]


def assert_derivatives(values, gradients, objective, places):
    """Central differences. One that straddles a kink is tried again with a shorter step, and on each side."""

    def derivative(place, ahead, behind):
        moved = [values.copy(), values.copy()]
        moved[0].flat[place] += ahead
        moved[1].flat[place] -= behind
        return (objective(moved[0]) - objective(moved[1])) / (moved[0].flat[place] - moved[1].flat[place])

    steps = [(step, step) for step in (1e-2, 3e-3, 1e-3, 3e-4, 1e-4)] + [(3e-4, 0), (0, 3e-4)]
    allowed = 2e-3 * np.abs(gradients.flat[places]).max() + 1e-3
    for place in places:
        agrees = any(abs(derivative(place, *step) - gradients.flat[place]) < allowed for step in steps)
        assert agrees, f"at {place}: {gradients.flat[place]}, not {derivative(place, 1e-3, 1e-3)}"


def rolling_statistics(text, parameters, x, gradient):
    """Which entries hold statistics of the batch: those that the output's gradient does not move."""
    return differentiate(REFERENCE, text, parameters, x, gradient=0 * gradient)["parameter_gradients"] != 0


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "wide"])
def test_plain_kernels_agree_with_finite_differences(name):
    text, parameters, x, gradient = problem(NETWORKS[name], images=2)
    random = np.random.default_rng(1)

    def objective(parameters, x):
        output = differentiate(REFERENCE, text, parameters, x, gradient=gradient)["outputs"][0]
        return np.vdot(output.astype(np.float64), gradient)

    def some(gradients, candidates):
        """A few at random, and the one with the largest gradient."""
        return [*random.choice(candidates, 5), candidates[np.abs(gradients.flat[candidates]).argmax()]]

    found = differentiate(REFERENCE, text, parameters, x, gradient=gradient)
    gradients = found["input_gradient"]
    assert np.abs(gradients).max() > 0
    assert_derivatives(
        x, gradients, lambda moved: objective(parameters, moved), some(gradients, np.arange(x.size))
    )
    gradients, trainable = found["parameter_gradients"], ~rolling_statistics(text, parameters, x, gradient)
    for layer in layer_slices(text):
        places = layer.start + np.flatnonzero(trainable[layer])
        # The first entries are the biases, and then the scales of a batch norm.
        places = [*some(gradients, places), *places[:48:7]]
        assert_derivatives(parameters, gradients, lambda moved: objective(moved, x), places)


def assert_same_pass(backend, text, parameters, x, gradient, layers, **options):
    expected = differentiate(REFERENCE, text, parameters, x, gradient=gradient, **options)
    found = differentiate(backend, text, parameters, x, gradient=gradient, **options)
    assert_close(found["outputs"][0], expected["outputs"][0], backend.tolerance(layers))
    assert_close(found["input_gradient"], expected["input_gradient"], backend.tolerance(2 * layers))
    for layer in [slice(None)] if options else layer_slices(text):
        assert_close(
            found["parameter_gradients"][layer],
            expected["parameter_gradients"][layer],
            backend.tolerance(2 * layers),
        )


@against_plain_kernels
@pytest.mark.parametrize("name", NETWORKS)
def test_each_op_agrees_with_the_plain_kernels(backend, name):
    if name in KINKED and backend.precision != "fp32":
        pytest.skip("16 bits can round a value across a kink")
    text, parameters, x, gradient = problem(NETWORKS[name])
    assert_same_pass(backend, text, parameters, exact_in_16_bits(x), gradient, len(NETWORKS[name]))


@against_plain_kernels
@pytest.mark.parametrize(
    ("channels", "side", "layer"),
    [
        (3, 70, normalised(32, "stride=2")),
        (32, 37, normalised(64, "stride=2")),
        (32, 33, normalised(32)),
        (64, 21, conv(64)),
        (128, 13, conv(256)),
        (384, 13, conv(18, "size=1")),
        (64, 30, conv(64, "size=1")),
        (96, 31, normalised(96, "groups=96")),
        (72, 21, conv(104)),
        (136, 29, conv(72, "stride=2")),
        (56, 19, conv(48, "size=5")),
        (64, 17, conv(200, "dilation=2")),
        (32, 64, conv(32, "size=1")),
        (256, 40, conv(136)),
        (24, 37, conv(40, "pad=0")),
        (328, 14, conv(216, "size=1")),
        (200, 23, conv(200, "groups=200 size=5")),
        (72, 27, conv(72, "groups=72 size=5 stride=2")),
        (40, 26, conv(40, "groups=40 stride=2")),
    ],
)
def test_convolutions_of_real_sizes(backend, channels, side, layer):
    assert_same_pass(backend, *problem([layer], side, side - 2, channels, images=2), layers=2)


@against_plain_kernels
def test_oblong_window_with_uneven_padding(backend):
    """The convolution whose backward pass made an illegal access in MatConvNet."""
    text = cfg_of("net width=84 height=63 channels=512", "conv filters=2 size=1 activation=linear")
    random = np.random.default_rng(0)
    parameters = random.normal(0, 0.01, 2 + 2 * 512 * 4 * 7)
    x, gradient = random.normal(size=(1, 512, 63, 84)), random.normal(size=(1, 2, 63, 84))
    assert_same_pass(backend, text, parameters, x, gradient, layers=1, windows={0: (4, 7, 1, 2, 3, 3)})


def test_plain_kernel_pads_each_side_as_told():
    text = cfg_of("net width=9 height=6 channels=1", "conv filters=1 size=1 activation=linear")
    random = np.random.default_rng(0)
    window, x = random.normal(size=(4, 7)), random.normal(size=(1, 1, 6, 9))
    found = differentiate(REFERENCE, text, [0, *window.flat], x, gradient=x, windows={0: (4, 7, 1, 2, 3, 3)})
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(x[0, 0], ((1, 2), (3, 3))), (4, 7))
    assert_close(found["outputs"][0][0, 0], np.einsum("yxuv,uv->yx", patches, window), 1e-6)
    assert_close(found["parameter_gradients"][1:], np.einsum("yxuv,yx->uv", patches, x[0, 0]).ravel(), 1e-6)


@pytest.mark.parametrize(
    "head",
    [
        f"{YOLO} scale_x_y=1.2",
        f"{YOLO} new_coords=1 scale_x_y=2",
        "region classes=3 num=2 anchors=1,1,2,2 softmax=1",
    ],
)
def test_a_layer_that_reads_a_head_gets_its_true_derivative(head):
    """With no truths and a weight of 0, the first head adds no gradient of its own."""
    silent = "obj_normalizer=0 noobject_scale=0"
    text, parameters, x, _ = problem([conv(16), f"{head} {silent}", conv(16), YOLO])

    def trace(x):
        return differentiate(REFERENCE, text, parameters, x, seen=20_000)

    found = trace(x)
    gradient = found["output_gradients"][1]
    places = np.random.default_rng(1).choice(x.size, 8)
    assert_derivatives(
        x,
        found["input_gradient"],
        lambda moved: np.vdot(trace(moved)["outputs"][1].astype(float), gradient),
        places,
    )
