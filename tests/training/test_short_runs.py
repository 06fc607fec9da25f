"""What a short run needs: flags for its length, a forecast, and a quick end when it fails or is stopped."""

import re
import signal

import numpy as np
import pytest

import duskdet
from duskdet._io.ranks import Ranks
from duskdet._training.options import Options
from duskdet._training.pace import Pace, forecast, measure_pace
from labelled_sets import COMMAND, command, shapes_cfg, start, write_shape_set

CPU = ("--device", "cpu", "--threads", 1)
pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def test_a_short_fine_tuning_is_saved_with_statistics_that_suit_it(tmp_path, device):
    shapes = write_shape_set(tmp_path, images=60, max_batches=200, burn_in=20)
    trainer = duskdet._core.Trainer(duskdet._inference.model.load_model(shapes.cfg), None)
    state = trainer.state()
    state["values"][16:32] = 100  # The first layer's statistics, as if from very different images.
    trainer.restore(state)
    trainer.save_weights(b"start.weights")
    run = duskdet.train(*shapes.files, "start.weights", device=device, threads=1)
    rolling, fresh = (
        duskdet.evaluate(*shapes.files, path, device=device).map50
        for path in (shapes.saved("last"), run.weights)
    )
    assert rolling < 0.1 and fresh > 0.6


def test_iterations_and_batch_replace_the_cfgs_and_the_run_is_forecast(tmp_path):
    shapes = write_shape_set(tmp_path, max_batches=5000, burn_in=1000, policy="constant")
    before = shapes.cfg.read_bytes()
    flags = "--iterations", 20, "--batch", 3, "-save_weights", 15
    outcome = command("detector", "train", *shapes.files, *flags, *CPU)
    logged = np.array(
        re.findall(r"^ (\d+): .* ([\d.]+) rate, .* (\d+) images", outcome.out, re.MULTILINE), float
    )
    assert logged[-1, [0, 2]].tolist() == [20, 60]
    assert logged[[1, 16, 19], 1] == pytest.approx([0.005, 0.0005, 0.00005])
    assert re.search(r"20 iterations will take about .* and \d\.\d\d GB", outcome.err)
    assert shapes.saved(15).is_file() and shapes.cfg.read_bytes() == before


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0.2, "a second"), (95, "95 seconds"), (150, "2.5 minutes"), (47_000, "13 hours"), (9e7, "1,042 days")],
)
def test_a_forecast_is_in_the_unit_that_suits_it(seconds, words):
    assert f"about {words}, " in forecast(Pace(seconds / 10, 0), 10)


def test_the_pace_of_a_cfg_needs_no_data(device):
    small, large = (
        measure_pace(
            duskdet._core.Model(shapes_cfg(batch=batch), "c"), Options("", "", device=device), Ranks()
        )
        for batch in (8, 64)
    )
    assert small.step_seconds > 0 and large.bytes > 2 * small.bytes


def test_exploding_weights_stop_the_run_though_the_loss_is_finite(tmp_path, device):
    shapes = write_shape_set(tmp_path, policy="steps", steps=6, scales="1e9", max_batches=50)
    with pytest.raises(duskdet.Error, match=r"weights exploded at iteration 6\b"):
        duskdet.train(*shapes.files, device=device)
    assert not shapes.saved("final").exists()


def test_ctrl_c_is_answered_within_a_step_and_a_second_one_ends_it(tmp_path):
    """The run is in its second step, of some seconds, and never logs it."""
    shapes = write_shape_set(tmp_path, batch=256, subdivisions=32, width=320, height=320)
    with start([*COMMAND, "detector", "train", *shapes.files, *CPU], tmp_path) as job:
        assert job.stdout.readline().startswith(" 1: ")
        job.send_signal(signal.SIGINT)
        assert any("stopping after this step" in line for line in job.stderr)
        job.send_signal(signal.SIGINT)
        out, err = job.communicate(timeout=60)
    assert job.returncode == 130 and "stopped without saving" in err and not out
