"""What a run will cost in time and memory, measured before it starts."""

from dataclasses import dataclass

from duskdet import _core
from duskdet._io.ranks import Ranks
from duskdet._io.wording import plural
from duskdet._training.options import Options
from duskdet._training.trainer import open_trainer


@dataclass(frozen=True)
class Pace:
    step_seconds: float
    bytes: int
    """Of the device's memory."""

    @classmethod
    def of(cls, trainer: _core.Trainer, ranks: Ranks) -> "Pace":
        """Time a few mini-batches, which teach the trainer nothing. All ranks get the slowest one's time."""
        return cls(max(ranks.gather(trainer.time_step())), trainer.peak_bytes)


def measure_pace(model: _core.Model, options: Options, ranks: Ranks) -> Pace:
    """For a cfg that has no run yet. Of the options, only the device, precision and threads count."""
    trainer = open_trainer(
        model,
        None,
        device=options.device,
        precision=options.precision,
        seed=0,
        threads=options.threads,
        ranks=ranks,
    )
    return Pace.of(trainer, ranks)


def forecast(pace: Pace, steps: int) -> str:
    if steps == 0:
        return "Only the final weights are left to write."
    return (
        f"{plural(steps, 'iteration')} will take about {_duration(pace.step_seconds * steps)}, "
        f"apart from scoring, and {pace.bytes / 1e9:.2f} GB of the device's memory."
    )


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.{int(seconds < 10 * length)}f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "a second"
