"""Measuring the mAP of a model while it trains."""

import contextlib
import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from duskdet import _core
from duskdet._errors import NumericError
from duskdet._evaluation.predictions import warm_up
from duskdet._evaluation.result import Evaluation
from duskdet._evaluation.validation import ValidationSet
from duskdet._inference.engine import LoadedModel
from duskdet._io.ranks import Ranks
from duskdet._training.options import Options
from duskdet._training.setup import Setup

_MIN_PERIOD = 100


class Validator:
    """It scores saved weights with the ordinary engine, so `detector map` gives the same figure later."""

    def __init__(self, validation: ValidationSet, setup: Setup, options: Options, ranks: Ranks) -> None:
        self._validation, self._setup, self._options, self._ranks = validation, setup, options, ranks
        self._period = max(_MIN_PERIOD, options.map_epochs * len(setup.samples) // setup.config.batch)

    def is_due(self, iteration: int) -> bool:
        config = self._setup.config
        since_burn_in = iteration - max(config.burn_in, self._period)
        return iteration == config.max_batches or (since_burn_in >= 0 and since_burn_in % self._period == 0)

    def warm_up(self, trainer: _core.Trainer) -> None:
        """Run one batch, so that a GPU without room for it fails now and not an hour into the run."""
        # Untrained weights may well overflow, which says nothing of the trained ones.
        with warnings.catch_warnings(), contextlib.suppress(NumericError):
            warnings.simplefilter("ignore")
            with self._snapshot(trainer) as loaded:
                warm_up(loaded)

    def score(self, trainer: _core.Trainer) -> Evaluation:
        with self._snapshot(trainer) as loaded:
            return self._validation.score(loaded, self._setup.store, loaded.model.letterbox, self._ranks)

    @contextlib.contextmanager
    def _snapshot(self, trainer: _core.Trainer) -> Iterator[LoadedModel]:
        setup, options = self._setup, self._options
        threads = options.threads or self._ranks.threads
        with tempfile.TemporaryDirectory(prefix="duskdet-") as folder:
            weights = Path(folder, f"iteration-{trainer.iteration}.weights")
            trainer.save_weights(os.fsencode(weights))
            yield LoadedModel(
                setup.cfg, weights, options.device, options.precision, threads, model=setup.model
            )
