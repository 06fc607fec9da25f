"""Detect on mock cameras that drop at random, and check that memory stays level and results stay recent.

    python tools/soak_cameras.py [--minutes 20] [--cameras 4] [--seed 0]

The cameras are on loopback, in a process of their own, so the memory that is measured is only the
application's. Frames and network are 64×64, so it takes a small part of one core. It needs Linux.
"""

import argparse
import collections
import multiprocessing
import os
import random
import statistics
import sys
import threading
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np

import duskdet
from mock_camera import SIDE, MockCamera, age

RATE = 15
SESSION_SECONDS, OUTAGE_SECONDS = (2, 40), (0, 5)
PERIODS = 10
MAX_LAG_SECONDS, MAX_GROWTH_MIB = 1.0, 8.0


class Period(NamedTuple):
    frames: int
    fewest_of_a_camera: int
    dropped: int
    reconnections: int
    median_lag: float
    lag_at_99_percent: float
    max_lag: float
    resident_mib: float
    threads: int
    open_files: int


def serve_cameras(count: int, seed: int, parent: Connection) -> None:
    def camera(number: int) -> MockCamera:
        chance = random.Random(f"{seed} {number}")
        return MockCamera(
            "http" if number % 4 == 3 else "rtsp",
            RATE,
            session_length=lambda: round(RATE * chance.uniform(*SESSION_SECONDS)),
            outage=lambda: chance.uniform(*OUTAGE_SECONDS),
        )

    parent.send([camera(number).address for number in range(count)])
    parent.poll(None)


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def soak(addresses: list[str], seconds: float) -> list[Period]:
    frames = duskdet.Detector(size=SIDE, threads=1).stream(addresses, latest=True)
    periods = []
    print(*Period._fields, sep="  ")
    for _ in range(PERIODS):
        end, lags, dropped = time.monotonic() + seconds / PERIODS, [], 0
        counts = collections.Counter(dict.fromkeys(addresses, 0))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            while time.monotonic() < end:
                frame = next(frames)
                lags.append(age(frame.image))
                counts[frame.source] += 1
                dropped += frame.dropped
        period = Period(
            len(lags),
            min(counts.values()),
            dropped,
            sum("reconnect" in str(warning.message) for warning in caught),
            statistics.median(lags),
            float(np.percentile(lags, 99)),
            max(lags),
            resident_mib(),
            threading.active_count(),
            len(list(Path("/proc/self/fd").iterdir())),
        )
        print(*(f"{value:{len(name)}.5g}" for name, value in period._asdict().items()), sep="  ", flush=True)
        periods.append(period)
    frames.close()
    return periods


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--cameras", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve_cameras, args=(args.cameras, args.seed, theirs), daemon=True).start()
    periods = soak(ours.recv(), 60 * args.minutes)
    # The first period loads the libraries, and fills the allocator's pools.
    growth = periods[-1].resident_mib - periods[1].resident_mib
    lag = max(period.lag_at_99_percent for period in periods)
    checks = {
        f"memory grew by {growth:.1f} MiB after the second period": growth < MAX_GROWTH_MIB,
        f"in each period, 99% of results were at most {lag:.2f} s old": lag < MAX_LAG_SECONDS,
        "each camera gave frames in each period": all(period.fewest_of_a_camera for period in periods),
        "cameras dropped and came back": any(period.reconnections for period in periods),
    }
    for check, is_met in checks.items():
        print("met:   " if is_met else "UNMET: ", check)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
