"""Kill a training run at random moments, resume it each time, and compare it with an unbroken run.

  python tools/kill_training.py obj.data small.cfg --kills 50

The run saves after every iteration, so that many kills land in a save. Use a cfg that trains in seconds.
The .data file's own backup folder is not touched.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duskdet
from duskdet._io.datafile import DataFile


class Job:
    """`duskdet detector train`, in a folder of its own."""

    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        self.folder, self.cfg, self._device = folder, args.cfg.absolute(), args.device
        self.backup = folder / "backup"
        self.backup.mkdir(parents=True)
        source = DataFile(args.data)
        lists = "".join(f"{key}={source.file(key).absolute()}\n" for key in ("train", "names"))
        (folder / "run.data").write_text(f"{lists}backup=backup\nsavelast=1\n")

    def saved(self, ending: str) -> Path:
        return self.backup / f"{self.cfg.name.partition('.')[0]}_{ending}"

    def run(self, kill_after: float | None) -> float | None:
        """Start or resume. Returns the seconds from the first iteration on, or None if it was killed."""
        last = self.saved("last.weights")
        files = ["run.data", str(self.cfg), *([str(last)] if last.exists() else [])]
        command = [sys.executable, "-m", "duskdet", "detector", "train", *files]
        command += ["--deterministic", "--device", self._device]
        log = self.folder / "log.txt"
        with (
            log.open("w") as file,
            subprocess.Popen(command, cwd=self.folder, stdout=file, stderr=file) as job,
        ):
            while job.poll() is None and "avg loss" not in log.read_text():
                time.sleep(0.005)
            began = time.monotonic()
            try:
                status = job.wait(kill_after)
            except subprocess.TimeoutExpired:
                job.kill()
                return None
        # A kill may come after the last save.
        if status != 0 and "nothing is left to do" not in log.read_text():
            raise SystemExit(f"the run failed:\n{log.read_text()}")
        return time.monotonic() - began

    def outcome(self) -> tuple[bytes, list[str]]:
        """The final weights, and the history without its times."""
        rows = self.saved("history.csv").read_text().splitlines()
        return self.saved("final.weights").read_bytes(), [row.rpartition(",")[0] for row in rows]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cfg", type=Path)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    rng, kills, in_a_save, runs = random.Random(args.seed), 0, 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        unbroken = Job(Path(scratch, "unbroken"), args)
        seconds = unbroken.run(None) or 0
        while kills < args.kills:
            runs += 1
            job = Job(Path(scratch, str(runs)), args)
            while job.run(rng.uniform(0, seconds / 8) if kills < args.kills else None) is None:
                kills += 1
                in_a_save += any(job.backup.glob("*.part"))
                for weights in job.backup.glob("*.weights"):
                    duskdet.Network(job.cfg, weights)
            if job.outcome() != unbroken.outcome():
                print(f"after {kills} kills, run {runs} differs from the unbroken one")
                return 1
    print(f"{kills} kills, {in_a_save} during a save, over {runs} runs: each equals the unbroken one")
    return 0


if __name__ == "__main__":
    sys.exit(main())
