"""From a request and a device to the cfg of a run."""

import math
from dataclasses import replace

from duskdet import _core
from duskdet._errors import ArgumentError
from duskdet._fit import schedule as schedules
from duskdet._fit.networks import NetworkTemplate
from duskdet._fit.profile import DataProfile
from duskdet._fit.request import Request
from duskdet._fit.schedule import MIN_ITERATIONS, Schedule
from duskdet._inference.devices import choose_gpu
from duskdet._inference.model import parse_model
from duskdet._io.ranks import Ranks
from duskdet._training.options import Options
from duskdet._training.pace import measure_pace
from duskdet._warnings import warn

# The work of a run on a CPU, as FLOPs of its forward passes for each thread: about 5 minutes. It is a
# constant and not a measurement, so that one command gives one model, however busy the machine is.
_CPU_FLOPS_PER_THREAD = 9e12
_MAX_USEFUL_THREADS = 16
# The rest of --minutes goes to augmentation, updates, saving and scoring.
_STEPS_SHARE_OF_TIME = 0.8
# Larger mini-batches are split. With nano they would need more than about 3 GB.
_MAX_PIXELS_AT_ONCE = 32 * 512 * 512
_PROBE_SIZE = 320, 320


class Planner:
    """Every rank makes one, and comes to the same schedule."""

    def __init__(
        self, request: Request, network: NetworkTemplate, profile: DataProfile, options: Options, ranks: Ranks
    ) -> None:
        self._request, self._network, self._profile = request, network, profile
        self._options, self._ranks = options, ranks
        self._is_on_cpu = choose_gpu(request.device) < 0
        self._batch = request.batch or schedules.usual_batch(ranks.size)
        if self._batch % ranks.size:
            raise ArgumentError(f"--batch must be a multiple of the {ranks.size} ranks, not {self._batch}.")

    def schedule(self, seconds_spent: float) -> Schedule:
        request, profile = self._request, self._profile
        seconds = request.minutes and self._ranks.gather(request.minutes * 60 - seconds_spent)[0]
        pixels = self._usual_pixels() if seconds is None else self._pixels_within(seconds)
        size = request.size or schedules.choose_size(profile, pixels)
        draft = self._draft(size)
        limits = []
        if request.epochs:
            limits.append(schedules.iterations_of_epochs(profile, self._batch, request.epochs))
        if seconds is not None:
            limits.append(self._iterations_within(seconds, draft))
        usual = schedules.usual_iterations(profile, size, self._batch, pixels)
        return replace(draft, iterations=min(limits, default=usual))

    def _draft(self, size: tuple[int, int]) -> Schedule:
        share = self._batch // self._ranks.size
        fitting = (n for n in range(1, share) if share % n == 0)
        parts = next((n for n in fitting if share // n * math.prod(size) <= _MAX_PIXELS_AT_ONCE), share)
        return Schedule(size, self._batch, MIN_ITERATIONS, parts, freezes_stem=self._is_on_cpu)

    def _model(self, schedule: Schedule) -> _core.Model:
        return parse_model(self._network.cfg_text(self._profile, schedule), self._request.model)

    def _usual_pixels(self) -> float:
        if not self._is_on_cpu:
            return math.inf
        threads = sum(
            self._ranks.gather(min(self._request.threads or self._ranks.threads, _MAX_USEFUL_THREADS))
        )
        flops = sum(self._model(self._draft(_PROBE_SIZE)).layer_flops(*_PROBE_SIZE))
        return _CPU_FLOPS_PER_THREAD * threads / flops * math.prod(_PROBE_SIZE)

    def _pixels_within(self, seconds: float) -> float:
        if self._request.size:
            return math.inf
        return self._steps_within(seconds, self._draft(_PROBE_SIZE)) * self._batch * math.prod(_PROBE_SIZE)

    def _iterations_within(self, seconds: float, draft: Schedule) -> int:
        if (iterations := int(self._steps_within(seconds, draft))) < MIN_ITERATIONS:
            warn(
                f"--minutes {self._request.minutes:g} is too short for {MIN_ITERATIONS} iterations here, so "
                "the run will take longer, and learn little. Allow more time."
            )
        return max(iterations, MIN_ITERATIONS)

    def _steps_within(self, seconds: float, draft: Schedule) -> float:
        pace = measure_pace(self._model(draft), self._options, self._ranks)
        return max(seconds, 0) * _STEPS_SHARE_OF_TIME / pace.step_seconds
