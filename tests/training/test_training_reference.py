"""Three training steps of each recorded case give Darknet's gradients, losses and weights."""

import itertools
import struct

import numpy as np
import pytest

from backends import assert_close
from duskdet import _core
from reference_cases import head_alone, load_case, training_cases
from training_tools import differentiate, in_fp32, make_trainer, stored_floats

cases = pytest.mark.parametrize("cfg", training_cases())


@in_fp32
@cases
def test_three_steps_match_darknet(backend, cfg, tmp_path):
    case = load_case(cfg, tmp_path)
    with case.weights.open("r+b") as file:
        file.seek(12)
        file.write(struct.pack("<q", int(case.arrays["seen"])))
    before = stored_floats(case.weights)
    ends = np.cumsum([0, *case.arrays["runs"][:, 0].astype(int)])
    trainer = make_trainer(backend, cfg.read_text(), case.weights)

    for step in (1, 2, 3):
        loss = trainer.step_on(case.x, case.arrays["boxes"]).loss
        assert loss == pytest.approx(case.arrays["loss"][step - 1], rel=1e-4)
        if step == 2:
            continue
        trainer.save_weights(bytes(tmp_path / "after.weights"))
        actual, expected = stored_floats(tmp_path / "after.weights"), case.arrays[f"weights_after_{step}"]
        for number, (start, end) in enumerate(itertools.pairwise(ends)):
            # A change can be so small that the rounding of the stored value matters.
            rounding = 2.0**-22 * np.abs(expected[start:end]).max()
            error = np.abs(actual - expected)[start:end].max() - rounding
            change = np.abs(expected - before)[start:end].max()
            assert error <= 1e-4 * change, f"step {step}, array {number}: off by {error / change:.3g}"


def recorded_heads(case):
    layers = sorted(int(key[11:]) for key in case.arrays if key.startswith("head_input_"))
    return [[case.arrays[f"head_{part}_{layer}"] for part in ("input", "delta", "cost")] for layer in layers]


@in_fp32
@cases
def test_heads_match_darknet(backend, cfg, tmp_path):
    case = load_case(cfg, tmp_path)
    heads = recorded_heads(case)
    if not heads:
        pytest.skip("the case has no record of its heads")
    truths = {"boxes": case.arrays["boxes"], "seen": int(case.arrays["seen"]) + len(case.x)}

    whole = differentiate(backend, cfg.read_text(), stored_floats(case.weights), case.x, **truths)
    assert whole["cost"] == pytest.approx(sum(float(cost) for *_, cost in heads), rel=1e-4)
    for (recorded, gradient, _), output, found in zip(
        heads, whole["outputs"], whole["output_gradients"], strict=True
    ):
        assert_close(output, recorded, 1e-4)
        assert_close(found, gradient, 1e-4)

    model = _core.Model(cfg.read_text(), "")
    for head, (recorded, gradient, cost) in zip(model.heads, heads, strict=True):
        text, x = head_alone(cfg, head, case.x, recorded)
        alone = differentiate(backend, text, [], x, **truths)
        assert_close(alone["output_gradients"][0], gradient, 1e-5)
        assert alone["cost"] == pytest.approx(float(cost), rel=1e-5)
