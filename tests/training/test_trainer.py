"""The core's trainer: updates, schedules, frozen layers, resuming, ranks and threads."""

import itertools
import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from backends import Backend, assert_close
from duskdet import _core
from duskdet._errors import ArgumentError, CfgError, LimitError, WeightsError
from training_tools import (
    BEST_CPU,
    cfg_of,
    device_options,
    differentiate,
    make_trainer,
    on_each_device,
    on_each_device_and_precision,
    stored_floats,
)

BATCH, SIDE = 8, 32
RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(size=(BATCH, 3, SIDE, SIDE)).astype(np.float32)
BOXES = np.array([[i, i % 2, 0.2 + i / 13, 0.7 - i / 17, 0.3, 0.4] for i in range(BATCH)], np.float32)
IMAGES = [RANDOM.integers(0, 256, (30 + i, 50 - i, 3), np.uint8) for i in range(BATCH)]

# Where the arrays of `small_cfg` lie in its weights file.
NAMES = [f"{array}{layer}" for layer in (0, 1) for array in ("bias", "scale", "mean", "variance", "weights")]
ENDS = np.cumsum([0, 8, 8, 8, 8, 8 * 27, 16, 16, 16, 16, 16 * 72, 7, 7 * 16])
AT = dict(zip([*NAMES, "bias2", "weights2"], itertools.starmap(slice, itertools.pairwise(ENDS)), strict=True))


def small_cfg(net="", first="", second="", head="", classes=2, between=()):
    block = "size=3 stride=2 pad=1 batch_normalize=1 activation=swish"
    return cfg_of(
        f"net {net} width={SIDE} height={SIDE} channels=3 batch={BATCH} learning_rate=0.01 max_batches=1000",
        f"conv filters=8 {block} {first}",
        f"conv filters=16 {block} {second}",
        *between,
        f"conv filters={5 + classes} size=1 activation=linear",
        f"yolo classes={classes} num=1 anchors=10,12 {head}",
    )


def values_of(trainer):
    return trainer.state()["values"]


def changed_arrays(trainer):
    """The names of the arrays that one more step changes."""
    before = values_of(trainer)
    trainer.step_on(X, BOXES)
    return {name for name, place in AT.items() if (values_of(trainer) != before)[place].any()}


def with_images(trainer):
    trainer.set_labels(BATCH, BOXES)
    return trainer


def run_steps(trainer, count):
    reports = []
    for _ in range(count):
        reports += trainer.step({index: IMAGES[index] for index in trainer.missing_images(trainer.iteration)})
    return reports + trainer.finish()


def only(*names):
    chosen = np.zeros(ENDS[-1], bool)
    for name, place in AT.items():
        chosen[place] = name.startswith(names)
    return chosen


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ("policy=constant burn_in=10 power=2", {1: 0.01, 5: 0.25, 10: 1, 900: 1}),
        ("policy=step step=100 scale=0.5", {99: 1, 100: 0.5, 350: 0.125}),
        ("policy=steps steps=100,300,200 scales=0.1,2,5", {99: 1, 100: 0.1, 250: 0.1, 300: 1}),
        ("policy=exp gamma=0.99", {100: 0.99**100}),
        ("policy=poly power=2", {500: 0.25, 1000: 0, 1100: 0}),
        ("policy=sigmoid gamma=0.1 step=500", {500: 0.5, 510: 1 / (1 + math.e)}),
        ("policy=sgdr learning_rate_min=0.001", {500: 0.55, 1000: 0.1}),
        ("policy=sgdr learning_rate_min=0 sgdr_cycle=100", {50: 0.5, 100: 0, 200: 0.5, 300: 0, 500: 0.5}),
        ("policy=sgdr learning_rate_min=0 sgdr_cycle=100 sgdr_mult=1", {150: 0.5, 200: 0, 950: 0.5}),
    ],
)
def test_rate_policies(keys, rates):
    trainer = make_trainer(BEST_CPU, small_cfg(keys))
    assert {n: trainer.rate(n) / 0.01 for n in rates} == pytest.approx(rates, abs=1e-5)


def test_the_random_policy_is_a_power_of_a_uniform_draw():
    trainer = make_trainer(BEST_CPU, small_cfg("policy=random power=2"))
    assert np.mean([trainer.rate(n) / 0.01 for n in range(1, 3000)]) == pytest.approx(1 / 3, abs=0.02)


@on_each_device
def test_adam(backend):
    text = small_cfg("adam=1 B1=0.8 B2=0.95 eps=0.001 decay=0.01", second="learning_rate=0.5")
    trainer, trainable = make_trainer(backend, text), only("bias", "scale", "weights")
    rate = np.where(only("bias1", "scale1", "weights1"), 0.005, 0.01)
    mean = square = 0
    for n in (1, 2, 3):
        before = values_of(trainer)
        gradient = (
            differentiate(backend, text, before, X, boxes=BOXES)["parameter_gradients"]
            - 0.01 * BATCH * before
        )
        mean, square = 0.8 * mean + 0.2 * gradient, 0.95 * square + 0.05 * gradient**2
        expected = rate * mean / (1 - 0.8**n) / (np.sqrt(square / (1 - 0.95**n)) + 0.001)
        trainer.step_on(X, BOXES)
        assert_close((values_of(trainer) - before)[trainable], expected[trainable], 1e-3)


@on_each_device
def test_the_moving_average_follows_and_then_replaces_the_weights(backend, tmp_path):
    trainer = make_trainer(backend, small_cfg("max_batches=2008 ema_alpha=0.75"))
    trainer.restore(trainer.state() | {"counts": np.array([1002, 1002 * BATCH])})
    trainer.step_on(X, BOXES)
    assert not trainer.has_average

    average, trainable = None, only("bias", "scale", "weights")
    for _ in range(1004, 1008):
        trainer.step_on(X, BOXES)
        average = values_of(trainer) if average is None else 0.75 * average + 0.25 * values_of(trainer)
    trainer.save_weights(bytes(tmp_path / "average.weights"), average=True)
    assert_close(
        stored_floats(tmp_path / "average.weights"), np.where(trainable, average, values_of(trainer)), 1e-6
    )
    assert trainer.step_on(X, BOXES).iteration == 1008
    assert_close(values_of(trainer)[trainable], average[trainable], 1e-6)


HEAD = {"bias2", "weights2"}
STATISTICS = {"mean0", "variance0", "mean1", "variance1"}
SECOND = {"bias1", "scale1", "weights1"}


@on_each_device
@pytest.mark.parametrize(
    ("keys", "first_step", "third_step"),
    [
        ("stopbackward=1", HEAD | {"mean1", "variance1"}, None),
        ("stopbackward=2", HEAD | STATISTICS, set(AT)),
        ("onlyforward=1", HEAD | STATISTICS, None),
        ("train_only_bn=1", HEAD | STATISTICS, None),
        ("dont_update=2", set(AT) - SECOND, set(AT)),
        ("burnin_update=3", set(AT) - SECOND, set(AT)),
    ],
)
def test_frozen_layers(backend, keys, first_step, third_step):
    trainer = make_trainer(backend, small_cfg("decay=0 burn_in=1", second=keys))
    trainer.restore(trainer.state() | {"values": np.where(only("mean", "variance"), 1, values_of(trainer))})
    assert [changed_arrays(trainer) for _ in range(3)] == [first_step, first_step, third_step or first_step]


def test_clip_bounds_the_weights_of_its_layer():
    trainer = make_trainer(BEST_CPU, small_cfg(first="clip=0.05"))
    trainer.step_on(X, BOXES)
    assert np.abs(values_of(trainer)[AT["weights0"]]).max() == np.float32(0.05)
    assert np.abs(values_of(trainer)[AT["weights1"]]).max() > 0.1


@on_each_device
def test_fresh_statistics_start_from_the_first_batch(backend):
    trainer, statistics = make_trainer(backend, small_cfg()), only("mean", "variance")
    shares = differentiate(backend, small_cfg(), values_of(trainer), X, boxes=BOXES)["parameter_gradients"]
    trainer.step_on(X, BOXES)
    assert_close(values_of(trainer)[statistics], 100 * shares[statistics], 1e-4)


def test_fresh_weights_are_darknets_and_a_file_gives_what_fits(tmp_path):
    fresh = make_trainer(BEST_CPU, small_cfg())
    values = values_of(fresh)
    assert np.abs(values[AT["weights1"]]).max() == pytest.approx(math.sqrt(2 / 72), rel=0.01)
    assert (values[only("scale")] == 1).all() and not values[only("bias", "mean", "variance")].any()

    path = tmp_path / "trained.weights"
    fresh.step_on(X, BOXES)
    fresh.save_weights(bytes(path))
    assert make_trainer(BEST_CPU, small_cfg(), path).iteration == 1
    assert make_trainer(BEST_CPU, small_cfg(), path, clear=True).iteration == 0

    other, body = make_trainer(BEST_CPU, small_cfg(classes=5), path), AT["bias2"].start
    assert (other.loaded_layers, other.iteration) == (2, 0)
    assert (values_of(other)[:body] == values_of(fresh)[:body]).all() and values_of(other)[body + 10 :].all()


EVERYTHING = {
    "net": "mosaic=1 blur=5 gaussian_noise=9 hue=0.1 ema_alpha=0.9 max_batches=8 resize_step=8",
    "head": "random=1 resize=1.5",
    "between": ["dropout probability=0.2"],
}


@on_each_device_and_precision
@pytest.mark.parametrize("optimizer", ["subdivisions=2", "adam=1"])
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(backend, optimizer):
    text = small_cfg(**EVERYTHING | {"net": f"{EVERYTHING['net']} {optimizer}"})
    unbroken = with_images(make_trainer(backend, text, seed=3))
    losses = [report.loss for report in run_steps(unbroken, 9)]

    first = with_images(make_trainer(backend, text, seed=3, image_cache_bytes=15_000, threads=1))
    cached = [first.cache_image(index, image) for index, image in enumerate(IMAGES)]
    assert any(cached) and not all(cached)
    reports = run_steps(first, 5)
    second = with_images(make_trainer(backend, text, seed=3, threads=3))
    second.restore(first.state())
    reports += run_steps(second, 4)

    assert [(report.iteration, report.loss) for report in reports] == list(enumerate(losses, 1))
    assert unbroken.state().keys() == second.state().keys()
    assert all((second.state()[name] == array).all() for name, array in unbroken.state().items())


def test_the_state_of_another_network_is_refused():
    trainer = make_trainer(BEST_CPU, small_cfg())
    with pytest.raises(WeightsError, match="another network"):
        trainer.restore(make_trainer(BEST_CPU, small_cfg(classes=3)).state())
    with pytest.raises(WeightsError, match="damaged"):
        trainer.restore({})


@on_each_device
def test_random_sizes_change_every_ten_iterations(backend):
    trainer = with_images(make_trainer(backend, small_cfg("max_batches=220 resize_step=4", head="random=1")))
    sizes = np.array([(report.width, report.height) for report in run_steps(trainer, 130)]).reshape(13, 20)
    assert (sizes == sizes[:, :1]).all() and (sizes % 4 == 0).all()
    assert sizes[0, 0] == sizes[-1, 0] == sizes.max() == 48
    assert sizes.min() >= 28 and len(np.unique(sizes)) > 3


@on_each_device_and_precision
def test_steps_lower_the_loss_as_on_the_cpu(backend):
    ours, plain = (make_trainer(one, small_cfg(head="iou_loss=ciou")) for one in (backend, BEST_CPU))
    losses = np.array([[one.step_on(X, BOXES).loss for one in (ours, plain)] for _ in range(30)])
    assert losses[-1, 0] < losses[0, 0] / 5
    assert_close(losses[:, 0], losses[:, 1], 0.02)


@on_each_device
def test_a_step_whose_loss_is_not_finite_changes_nothing(backend):
    trainer = make_trainer(backend, small_cfg())
    before = values_of(trainer)
    assert not math.isfinite(trainer.step_on(X * np.nan, BOXES).loss)
    assert (values_of(trainer) == before).all()
    assert trainer.step_on(X, BOXES).loss == make_trainer(backend, small_cfg()).step_on(X, BOXES).loss


@pytest.mark.gpu
def test_gradients_that_overflow_fp16_lower_the_loss_scale_and_harm_nothing():
    trainer = make_trainer(
        Backend("cuda", "own", "fp16"), small_cfg("learning_rate=1e-6", head="delta_normalizer=500")
    )
    assert changed_arrays(trainer) == set()
    assert set(AT) in [changed_arrays(trainer) for _ in range(12)]
    assert trainer.state()["loss_scale"] < 256 and np.isfinite(values_of(trainer)).all()


def test_two_ranks_equal_two_subdivisions():
    barrier, arrays = threading.Barrier(2, timeout=30), [None, None]

    def train(rank):
        def all_reduce(array):
            arrays[rank] = array.copy()
            barrier.wait()
            array[:] = arrays[0] + arrays[1]
            barrier.wait()

        options = {"rank": rank, "ranks": 2, "all_reduce": all_reduce, "threads": 1}
        trainer = with_images(make_trainer(BEST_CPU, small_cfg(**EVERYTHING), **options))
        return [report.loss for report in run_steps(trainer, 5)], values_of(trainer)

    with ThreadPoolExecutor(2) as pool:
        (losses, values), (_, others) = pool.map(train, (0, 1))
    text = small_cfg(**EVERYTHING | {"net": f"{EVERYTHING['net']} subdivisions=2"})
    alone = with_images(make_trainer(BEST_CPU, text))
    assert losses == pytest.approx([report.loss for report in run_steps(alone, 5)], rel=1e-5)
    assert (values == others).all()
    assert_close(values, values_of(alone), 1e-5)


def test_a_failed_exchange_leaves_no_gradients_behind():
    faults = [OSError("the link is down")]

    def all_reduce(_):
        if faults:
            raise faults.pop()

    trainer, unharmed = (
        make_trainer(BEST_CPU, small_cfg(), all_reduce=all_reduce),
        make_trainer(BEST_CPU, small_cfg()),
    )
    with pytest.raises(OSError, match="the link is down"):
        trainer.step_on(X, BOXES)
    assert trainer.step_on(X, BOXES).loss == unharmed.step_on(X, BOXES).loss
    assert (values_of(trainer) == values_of(unharmed)).all()


@pytest.mark.gpu
def test_one_rank_through_nccl_equals_none():
    """The network is large enough for several buckets."""
    backend = Backend("cuda", "own", "fp16")
    folders = device_options(backend)["library_folders"]
    if not any(b"nccl" in folder for folder in folders):
        pytest.skip("NCCL is not installed")
    wide = "conv filters=384 size=3 pad=1 batch_normalize=1 activation=leaky"
    text = small_cfg("subdivisions=2 learning_rate=0.001", between=[wide] * 4)
    alone, joined = make_trainer(backend, text), make_trainer(backend, text, nccl_id=_core.nccl_id(folders))
    losses = [[report.loss for report in run_steps(with_images(trainer), 6)] for trainer in (alone, joined)]
    assert losses[0] == losses[1]
    assert (values_of(alone) == values_of(joined)).all()


def keep_pytorch_busy(device):
    """Each round waits for the whole GPU, which would break a stream capture in another thread."""
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    ones = torch.ones(64, 64, device=device)

    def rounds():
        for _ in range(300):
            assert (ones + ones).sum().item() == 2 * 64 * 64
            if device == "cuda":
                torch.cuda.synchronize()

    return rounds


@on_each_device
@pytest.mark.parametrize("beside_pytorch", [False, True])
def test_a_trainer_and_two_detectors_interleave_across_threads(backend, beside_pytorch, tmp_path):
    def train(_=None):
        trainer = with_images(
            make_trainer(backend, small_cfg("max_batches=200 resize_step=4", head="random=1"))
        )
        run_steps(trainer, 40)
        return trainer

    alone, path = train(), tmp_path / "trained.weights"
    alone.save_weights(os.fsencode(path))

    def detect(side):
        engine = _core.Engine(_core.Model(small_cfg(), ""), os.fsencode(path), **device_options(backend))
        return [engine.forward(X[: 1 + i % 5, :, :side, :side], [2])[0] for i in range(100)]

    expected = [detect(32), detect(24)]
    neighbour = keep_pytorch_busy(backend.device) if beside_pytorch else list
    with ThreadPoolExecutor(4) as pool:
        trained, found = pool.submit(train), pool.map(detect, (32, 24))
        pool.submit(neighbour).result()
    assert (values_of(trained.result()) == values_of(alone)).all()
    assert all(map(np.array_equal, itertools.chain(*found), itertools.chain(*expected)))


@pytest.mark.gpu
def test_a_batch_too_large_for_the_gpu_is_found_at_the_start():
    backend = Backend("cuda", "own", "fp32")
    deep = ["upsample stride=4", *["conv filters=480 size=1 batch_normalize=1 activation=leaky"] * 40]
    trainer = make_trainer(backend, small_cfg("batch=64 width=256 height=256", between=deep))
    with pytest.raises(LimitError, match=r"a mini-batch of 64 does not fit\. Set subdivisions=2"):
        trainer.set_labels(BATCH, BOXES)
    assert math.isfinite(trainer.step_on(X, BOXES).loss)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (small_cfg("policy=steps steps=10,20 scales=0.1"), r":4: .*2 steps and 1 scales"),
        (small_cfg("policy=cosine"), r":2: .*cosine"),
        (small_cfg("subdivisions=9"), r":2: .*subdivisions"),
        (small_cfg("momentum=9"), r":2: `momentum` is 9, but must be from 0 to 1"),
        (small_cfg(head="counters_per_class=1,2,3"), "3 numbers for 2 classes"),
        (small_cfg(between=["dropout probability=1"]), "`probability` is 1"),
        (cfg_of("net width=8 height=8 channels=1", "conv filters=2"), "nothing to train for"),
        (
            cfg_of("net width=1 height=1 channels=1", "conv filters=6", "detection side=1 coords=4"),
            "does not train it",
        ),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_cfg_that_cannot_be_trained_is_refused_with_its_line(text, message):
    with pytest.raises(CfgError, match=message):
        make_trainer(BEST_CPU, text)


@on_each_device
def test_a_stride_whose_backward_pass_is_beyond_the_limits_is_refused(backend):
    trainer = make_trainer(backend, small_cfg(between=["conv filters=4 size=1 stride=1024"]))
    with pytest.raises(LimitError, match="backward pass is too large"):
        trainer.step_on(X, BOXES)


def test_an_ignored_key_is_named():
    (warning,) = make_trainer(BEST_CPU, small_cfg("adversarial_lr=1")).warnings
    assert warning.startswith("test.cfg:2: duskdet does not support `adversarial_lr`")


def test_a_step_without_its_images_is_refused():
    trainer = make_trainer(BEST_CPU, small_cfg())
    with pytest.raises(ArgumentError, match="set_labels"):
        trainer.step({})
    with pytest.raises(ArgumentError, match="neither cached nor among those given"):
        with_images(trainer).step({})
    assert trainer.iteration == 0
