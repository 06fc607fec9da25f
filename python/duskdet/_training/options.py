"""What a run was asked to do."""

import numbers
import signal
from dataclasses import dataclass
from pathlib import Path

from duskdet._errors import ArgumentError
from duskdet._inference.devices import engine_arguments
from duskdet._io.files import AnyPath


@dataclass(frozen=True)
class Options:
    """The arguments of `train`, and then those that only the command line or `fit` sets."""

    data: AnyPath
    cfg: AnyPath
    weights: AnyPath | None = None
    clear: bool = False
    evaluate: bool = False
    device: str = "auto"
    precision: str = "auto"
    seed: int = 0
    threads: int | None = None
    exif: bool = True
    cache_gb: float | None = None

    iterations: int | None = None
    """In place of the cfg's `max_batches`. The schedule is fitted to it as `init` does."""
    batch: int | None = None
    map_epochs: int = 4
    map_period: int | None = None
    """The iterations between two scores, in place of `map_epochs`."""
    numbered_checkpoints: bool = True
    numbered_period: int | None = None
    """In place of the .data file's `saveweights`."""
    charts: tuple[Path, ...] | None = None
    """By default there is one, in the backup folder."""
    stop_signals: tuple[signal.Signals, ...] = (signal.SIGINT,)

    def check(self) -> None:
        """Refuse a wrong argument before the images are read, which may take minutes."""
        engine_arguments(self.device, self.precision, self.threads)
        check_seed(self.seed)
        size = self.cache_gb
        if size is not None and not (isinstance(size, numbers.Real) and 0 <= size < 1e9):
            raise ArgumentError(f"cache_gb must be None or a number of gigabytes from 0 up, not {size!r}.")

    @property
    def cache_bytes(self) -> int | None:
        return None if self.cache_gb is None else int(self.cache_gb * 1e9)


def check_seed(seed: object) -> None:
    if not (isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**63):
        raise ArgumentError(f"seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")
