"""Measuring the mAP of a model while it trains."""

import contextlib
import warnings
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
    """It scores weights with the ordinary engine, so `detector map` gives the same figure later."""

    def __init__(self, validation: ValidationSet, setup: Setup, options: Options, ranks: Ranks) -> None:
        self._validation, self._setup, self._options, self._ranks = validation, setup, options, ranks
        by_epochs = options.map_epochs * len(setup.images) // setup.config.batch
        self._period = options.map_period or max(_MIN_PERIOD, by_epochs)

    def is_due(self, iteration: int) -> bool:
        config = self._setup.config
        since_burn_in = iteration - max(config.burn_in, self._period)
        return iteration == config.max_batches or (since_burn_in >= 0 and since_burn_in % self._period == 0)

    def warm_up(self, trainer: _core.Trainer) -> None:
        """Run one batch, so that a GPU without room for it fails now and not an hour into the run."""
        # Untrained weights may well overflow, which says nothing of the trained ones.
        with warnings.catch_warnings(), contextlib.suppress(NumericError):
            warnings.simplefilter("ignore")
            warm_up(self._load(trainer.snapshot()))

    def score(self, weights: _core.Weights) -> Evaluation:
        """All ranks share the work."""
        return self._score(weights, self._ranks)

    def score_file(self, weights: Path) -> Evaluation:
        """This rank does it alone, since the others may not see the file."""
        return self._score(weights, Ranks())

    def _score(self, weights: _core.Weights | Path, ranks: Ranks) -> Evaluation:
        loaded = self._load(weights)
        return self._validation.run(loaded, self._setup.store, loaded.model.letterbox, ranks).evaluation

    def _load(self, weights: _core.Weights | Path) -> LoadedModel:
        setup, options = self._setup, self._options
        threads = options.threads or self._ranks.threads
        return LoadedModel(setup.cfg, weights, options.device, options.precision, threads, model=setup.model)
