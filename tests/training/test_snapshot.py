"""The weights that are scored and saved: their batch-norm statistics, and their average."""

import numpy as np
import pytest

from duskdet._errors import FileError
from training_tools import cfg_of, make_trainer, on_each_device, on_each_device_and_precision, stored_floats

BATCH, SIDE, FILTERS = 4, 16, 8
RANDOM = np.random.default_rng(0)
IMAGES = [RANDOM.integers(0, 60 + 30 * i, (20 + i, 30 - i, 3), np.uint8) for i in range(6)]
BOXES = np.array([[i, 0, 0.5, 0.5, 0.4, 0.4] for i in range(len(IMAGES))])
# In the weights file: arrays of the first layer, and the statistics of both.
MEAN, VARIANCE, WEIGHTS = slice(16, 24), slice(24, 32), slice(32, 56)
STATISTICS = np.r_[16:32, 72:88]


def trainer_of(backend, net="", second=""):
    block = f"conv filters={FILTERS} size=1 batch_normalize=1 activation=leaky"
    text = cfg_of(
        f"net {net} width={SIDE} height={SIDE} channels=3 batch={BATCH} learning_rate=0.002 max_batches=99",
        block,
        f"{block} {second}",
        "conv filters=6 size=1 activation=linear",
        "yolo classes=1 num=1 anchors=6,6",
    )
    trainer = make_trainer(backend, text)
    trainer.set_labels(len(IMAGES), BOXES)
    return trainer


def load(indices):
    return {index: IMAGES[index] for index in indices}


def train(trainer, steps):
    for _ in range(steps):
        trainer.step(load(trainer.missing_images(trainer.iteration)))
    trainer.finish()


@pytest.fixture
def snapshot(tmp_path):
    def floats(trainer, samples):
        trainer.save_weights(bytes(tmp_path / "w"), trainer.snapshot(samples, load))
        return stored_floats(tmp_path / "w")

    return floats


@on_each_device
@pytest.mark.parametrize("net", ["", "subdivisions=2", "ema_alpha=0.9 ema_ramp=1"])
def test_the_statistics_are_those_of_the_weights_that_they_are_saved_with(backend, net, snapshot):
    trainer = trainer_of(backend, net)
    train(trainer, 5)
    saved, state = snapshot(trainer, BATCH), trainer.state()
    images = trainer.samples(4, load(range(len(IMAGES))))[0].astype(np.float64)
    outputs = np.einsum("fc,nchw->fnhw", saved[WEIGHTS].reshape(FILTERS, 3), images)
    mini_batches = outputs.reshape(FILTERS, trainer.subdivisions, -1)
    assert saved[MEAN] == pytest.approx(mini_batches.mean(axis=(1, 2)), rel=1e-4, abs=1e-6)
    assert saved[VARIANCE] == pytest.approx(mini_batches.var(axis=2, ddof=1).mean(axis=1), rel=1e-4)
    expected = state["average" if "ema" in net else "values"]
    assert np.delete(saved, STATISTICS).tolist() == np.delete(expected, STATISTICS).tolist()


@on_each_device
def test_frozen_layers_keep_their_statistics(backend, snapshot):
    trainer = trainer_of(backend, second="stopbackward=1")
    state = trainer.state()
    state["values"][MEAN], state["values"][VARIANCE] = 0.25, 2
    trainer.restore(state)
    train(trainer, 2)
    saved = snapshot(trainer, 8)
    assert saved[16:32].tolist() == [0.25] * FILTERS + [2] * FILTERS
    assert (saved[72:88] != trainer.state()["values"][72:88]).all()


@on_each_device_and_precision
def test_measuring_changes_nothing_of_the_training(backend):
    def fail(indices):
        raise FileError("gone")

    plain, measured = (trainer_of(backend, "ema_alpha=0.9 ema_ramp=1 mosaic=1") for _ in range(2))
    train(plain, 4)
    for measure in (measured.time_step, measured.profile, lambda: measured.snapshot(9, load)):
        measure()
        train(measured, 1)
    with pytest.raises(FileError, match="gone"):
        measured.snapshot(4, fail)
    train(measured, 1)
    assert all((measured.state()[name] == array).all() for name, array in plain.state().items())
