"""The stages of `fit`, each of which is skipped if the folder shows that it is done."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from duskdet._data.drafts import require_vacant
from duskdet._data.faults import Faults, warning_once_of_each_kind
from duskdet._errors import FileError
from duskdet._evaluation.evaluate import score_and_report
from duskdet._fit import flat_weights
from duskdet._fit.backbones import Tell
from duskdet._fit.folder import FitFolder, data_choices
from duskdet._fit.networks import NetworkTemplate, load_network
from duskdet._fit.planning import Planner
from duskdet._fit.profile import read_profile
from duskdet._fit.record import Record, read_record, training_choices
from duskdet._fit.request import Request
from duskdet._fit.result import FitResult
from duskdet._inference.engine import LoadedModel
from duskdet._inference.model import load_model
from duskdet._io.datafile import DataFile
from duskdet._io.files import write_file
from duskdet._io.ranks import Ranks
from duskdet._training.options import Options
from duskdet._training.run import Run
from duskdet._training.setup import Setup, check_setup

_SCORES_IN_A_RUN = 4
_MIN_SCORING_PERIOD = 100


class Job:
    """Every rank makes one and calls the same methods. Only the first writes, into a folder that all see."""

    def __init__(self, request: Request, ranks: Ranks, tell: Tell | None = None) -> None:
        self._request, self._ranks, self._teller = request, ranks, tell if ranks.is_first else None
        self._began = time.perf_counter()
        self.folder = FitFolder(request.out)
        self.options = Options(
            self.folder.data,
            self.folder.model.cfg,
            evaluate=True,
            device=request.device,
            seed=request.seed,
            threads=request.threads,
            numbered_checkpoints=False,
            charts=(),
        )

    @contextlib.contextmanager
    def prepared(self) -> Iterator[None]:
        """Own the folder, with the data set and a cfg in it."""
        with warning_once_of_each_kind(), self._prepared():
            yield

    @contextlib.contextmanager
    def _prepared(self) -> Iterator[None]:
        request, folder, ranks = self._request, self.folder, self._ranks
        data, training = data_choices(request), training_choices(request, ranks.size)
        network = None
        record = ranks.gather(read_record(folder.path) if ranks.is_first else None)[0]
        if record is None:
            if ranks.is_first:
                require_vacant(folder.path)
            # A backbone that cannot be had must not leave a folder behind.
            network = load_network(request.model, request.backbone, self._teller)
            if ranks.is_first:
                self._tell(folder.import_source(request, data))
        elif ranks.is_first:
            folder.check_source(record, request, data)
        with folder.owning() if ranks.is_first else contextlib.nullcontext():
            record = self._shared_record()
            if record.training_choices != training:
                network = network or load_network(request.model, request.backbone, self._teller)
                self._plan(record, network)
            self._tell(f"The network is {self._shared_record().network}.")
            yield

    @property
    def is_trained(self) -> bool:
        folder = self.folder
        return self._ranks.gather(folder.model.weights.exists() or folder.final_weights.exists())[0]

    def open_run(self, on_progress: Callable[[int, int], None] | None = None) -> tuple[Run, Setup]:
        folder, faults = self.folder, Faults()
        length = load_model(folder.model.cfg).net.integer("max_batches", 0)
        start = next((path for path in (folder.last_weights, folder.start_weights) if path.exists()), None)
        options = replace(
            self.options,
            weights=start,
            clear=start == folder.start_weights,
            map_period=max(-(-length // _SCORES_IN_A_RUN), _MIN_SCORING_PERIOD),
        )
        setup = faults.unwrap(check_setup(options, faults, self._ranks, on_progress))
        return Run(setup, options, self._ranks), setup

    def finish(self) -> FitResult:
        """The final weights become the model. The best-scoring ones would flatter their own score."""
        request, folder, ranks = self._request, self.folder, self._ranks
        cfg, weights, names = folder.model
        if ranks.is_first and not weights.exists():
            write_file(weights, flat_weights.with_unit_variances(load_model(cfg), folder.final_weights))
        ranks.gather(None)
        loaded = LoadedModel(cfg, weights, request.device, "auto", request.threads or ranks.threads)
        history = folder.history if folder.history.exists() else None
        report = score_and_report(DataFile(folder.data), loaded, folder.path, history=history, ranks=ranks)
        return FitResult(
            folder.path, cfg, weights, names, report.evaluation, report.best_threshold, report.page
        )

    def _tell(self, text: str) -> None:
        if self._teller:
            self._teller(text)

    def _shared_record(self) -> Record:
        self._ranks.gather(None)
        if (record := read_record(self.folder.path)) is None:
            raise FileError(f"{self.folder.path} is gone, or is not on a disk that every rank shares.")
        return record

    def _plan(self, record: Record, network: NetworkTemplate) -> None:
        request, folder = self._request, self.folder
        profile = read_profile(folder.data, record.image_size)
        planner = Planner(request, network, profile, self.options, self._ranks)
        text = network.cfg_text(profile, planner.schedule(time.perf_counter() - self._began))
        self._ranks.gather(None)
        if self._ranks.is_first:
            if archive := folder.set_run_aside(record):
                self._tell(f"The earlier run had other options, and is now in {archive}.")
            choices = training_choices(request, self._ranks.size)
            planned = replace(record, training_choices=choices, network=network.description)
            folder.write_plan(planned, text, network.weights)
