"""Command lines as hank-ai's manual writes them."""

import pytest

from labelled_sets import command
from toy_model import save_board


@pytest.fixture
def detector_test(toy):
    photo = save_board("a.png", ("red", 0, 0), ("green", 2, 0), ("blue", 4, 0))
    return lambda *flags: command("detector", *flags, "test", *toy.darknet_arguments, photo, "-dontshow")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--skip-classes=1"], ["red", "blue"]),
        (["-skipclasses", "0-1"], ["blue"]),
        (["-skip_classes", "2,0-1"], []),
    ],
)
def test_classes_can_be_skipped(flags, expected, detector_test):
    outcome = detector_test(*flags)
    assert outcome.status == 0, outcome.err
    assert [line.split(":")[0] for line in outcome.out.splitlines() if line.endswith("%")] == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-skip_classes=2-1"], "rising ranges"),
        (["-skip_classes=red"], "class numbers"),
        (["-skip_classes=1-3"], "class 3, but the last is 2"),
        (["-skip_classes=1", "--classes=red"], "Leave one of them out"),
    ],
)
def test_wrong_classes_to_skip_are_named(flags, message, detector_test):
    outcome = detector_test(*flags)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


def test_anchors_are_fitted_although_a_plot_is_asked_for(toy):
    save_board("a.png").with_suffix(".txt").write_text("0 .5 .5 .25 .5\n")
    toy.data.write_text("classes=3\nnames=toy.names\ntrain=train.txt\n")
    toy.data.with_name("train.txt").write_text("a.png\n")
    outcome = command(
        *[
            "detector",
            "calcanchors",
            "toy.data",
            "-show",
            "-num_of_clusters",
            "1",
            "-width",
            "320",
            "-height",
            "160",
        ]
    )
    assert ("anchors =  80, 80" in outcome.out, "-show draws nothing" in outcome.err) == (True, True)
