"""What a person sees of a run: a progress bar on a terminal, and Darknet's log lines anywhere else."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from tqdm import tqdm

from duskdet._cli.interrupts import acknowledging_stop_signals
from duskdet._cli.suggestions import suggested_command
from duskdet._io.ranks import Ranks
from duskdet._io.terminal import printable
from duskdet._training.results import Step, Training

_BAR = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}"
_SPARSE_LINES = 20


@contextlib.contextmanager
def training_display(
    first_iteration: int, length: int, ranks: Ranks, log: Callable[[Step], None] | None = None
) -> Iterator[Callable[[Step], None]]:
    """`log` takes the place of Darknet's lines."""
    # Open MPI gives its ranks a terminal even when its own output goes to a file.
    is_watched = sys.stdout.isatty() and ranks.size == 1
    display = _progress_bar(first_iteration, length) if is_watched else contextlib.nullcontext(log or _log)
    with acknowledging_stop_signals(), display as show:
        yield show


def _log(step: Step) -> None:
    # Scripts parse this line, so it is Darknet's to the last space.
    print(
        f" {step.iteration}: {step.loss:f}, {step.average_loss:f} avg loss, {step.rate:f} rate, "
        f"{step.seconds:f} seconds, {step.images} images, {step.seconds_left / 3600:f} hours left",
        flush=not step.evaluation,
    )
    if step.evaluation:
        print(printable(f"\n{step.evaluation.report}\n"), flush=True)


def log_now_and_then(step: Step) -> None:
    if step.evaluation or step.iteration % max(step.max_batches // _SPARSE_LINES, 1) == 0:
        score = f", mAP@0.5 {step.evaluation.map50:.1%}" if step.evaluation else ""
        left = tqdm.format_interval(step.seconds_left)
        print(
            f"{step.iteration}/{step.max_batches}: loss {step.average_loss:.4g}{score}, {left} left",
            flush=True,
        )


@contextlib.contextmanager
def _progress_bar(first_iteration: int, length: int) -> Iterator[Callable[[Step], None]]:
    score = ""
    with tqdm(
        initial=first_iteration, total=length, file=sys.stdout, bar_format=_BAR, dynamic_ncols=True
    ) as bar:

        def show(step: Step) -> None:
            nonlocal score
            if step.evaluation:
                score = f", mAP {step.evaluation.map50:.1%}"
                bar.write(f"iteration {step.iteration}: mAP@0.5 {step.evaluation.map50:.2%}", file=sys.stdout)
            left = tqdm.format_interval(step.seconds_left)
            bar.set_postfix_str(
                f"loss {step.average_loss:.4g}, rate {step.rate:.2g}{score}, {left} left", False
            )
            bar.update()

        yield show


def closing_lines(result: Training, data: str, cfg: str) -> str:
    rate = f"at {result.images_per_second:,.1f} images/s and " if result.images_per_second else ""
    lines = [
        f"finished, {rate}with at most {result.peak_bytes / 1e9:.2f} GB of the device's memory.",
        f"  final weights: {result.weights}"
        + ("" if result.map50 is None else f", mAP@0.5 {result.map50:.2%}"),
    ]
    if result.best_weights:
        lines.append(f"  best weights:  {result.best_weights}, mAP@0.5 {result.best_map50:.2%}")
    files = Path(data), Path(cfg), result.best_weights or result.weights
    if command := suggested_command("detector", "test", *files, "IMAGE"):
        lines.append(f"  to try them:   {command}")
    return "\n".join(lines)
