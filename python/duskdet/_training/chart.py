"""The chart of a run: its loss and its mAP."""

import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from duskdet._image.figures import literal
from duskdet._training.history import History

_MAX_POINTS = 4000
_BLUE, _RED = "tab:blue", "tab:red"


def draw_chart(history: History, max_batches: int, title: str) -> bytes:
    """A PNG file."""
    iteration, score = history.column("iteration"), history.column("map50")
    shown = slice(None, None, 1 + len(history) // _MAX_POINTS)
    figure = Figure(figsize=(9, 6))
    axes = figure.add_subplot()
    axes.plot(iteration[shown], history.column("loss")[shown], color=_BLUE, alpha=0.25, linewidth=0.6)
    axes.plot(iteration[shown], history.column("average_loss")[shown], color=_BLUE)
    # The first losses are a thousand times the last.
    axes.set(
        xlabel="iteration", xlim=(0, max_batches), yscale="log" if history.last("loss") > 0 else "linear"
    )
    axes.set_ylabel("loss", color=_BLUE)
    axes.grid(alpha=0.3)
    summary = f"iteration {iteration[-1]:,.0f}, average loss {history.last('average_loss'):.4f}"
    if (measured := ~np.isnan(score)).any():
        right = axes.twinx()
        right.plot(iteration[measured], score[measured], color=_RED, marker=".", clip_on=False)
        right.set_ylim(0, 1)
        right.set_ylabel("mAP@0.5", color=_RED)
        right.yaxis.set_major_formatter(PercentFormatter(1))
        summary += f", mAP {score[measured][-1]:.2%}, best {score[measured].max():.2%}"
    axes.set_title(f"{literal(title)}\n{summary}")
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return file.getvalue()
