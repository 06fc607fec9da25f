"""Commands on several ranks: joining those of mpirun or srun, or starting one for each of `-gpus`."""

import argparse
import importlib.util
import os
import re
import shutil
import signal
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from duskdet import _core
from duskdet._cli import FAILURE, INTERRUPTED
from duskdet._cli.parser import Parser, UsageError
from duskdet._errors import DeviceError, Error
from duskdet._inference.devices import choose_gpu
from duskdet._io.ranks import INSTALL_MPI, Ranks, join_ranks, launched_size
from duskdet._io.terminal import report

Job = Callable[[argparse.Namespace, Ranks], int]

# Most faults strike all ranks alike. The others wait so long for the first to report it and end them.
_GRACE_SECONDS = 3
_JOB_VARIABLE = re.compile("SLURM_|PMI_|PMIX_(?!MCA_)")
# Open MPI 4 and 5 allow only as many ranks as a scheduler has granted tasks. Other launchers ignore these.
_OPEN_MPI_OVERSUBSCRIBE = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def add_gpus_flag(parser: Parser) -> None:
    parser.add_argument(
        "-gpus", type=_gpu_numbers, metavar="0,1", help="share the work among these GPUs, a process on each"
    )


def _gpu_numbers(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,4}(,[0-9]{1,4})*,?", text):
        raise argparse.ArgumentTypeError(f"must be GPU numbers such as 0,1,2,3, not {text!r}")
    numbers = [int(word) for word in text.rstrip(",").split(",")]
    if len(set(numbers)) < len(numbers):
        raise argparse.ArgumentTypeError(f"names a GPU twice: {text}")
    return numbers


def run_on_ranks(job: Job, args: argparse.Namespace) -> int:
    """Run `job` as this process's part of the work, with `args.device` set to its own device."""
    if args.gpus and args.device == "cpu":
        raise UsageError("-gpus contradicts the choice of the CPU. Leave one of them out.")
    if len(args.gpus or ()) > 1 and launched_size() == 1:
        choose_gpu(f"cuda:{max(args.gpus)}")
        return start_ranks(len(args.gpus), args.command_line)
    ranks = join_ranks()
    try:
        if not ranks.is_first:
            warnings.simplefilter("ignore")
        if args.gpus and len(args.gpus) != ranks.local_size:
            raise UsageError(
                f"-gpus names {len(args.gpus)} GPUs for the {ranks.local_size} ranks of a machine."
            )
        args.device = f"cuda:{args.gpus[ranks.local_rank]}" if args.gpus else _own_device(ranks, args.device)
        return job(args, ranks)
    except BaseException as error:
        if ranks.size > 1:
            _abort_all(ranks, error)
        raise


def _own_device(ranks: Ranks, device: str) -> str:
    """Unless `device` names one, the ranks of a machine take its GPUs in turn."""
    if ranks.size == 1 or device not in ("auto", "cuda") or not (gpus := _core.usable_gpus()):
        return device
    return f"cuda:{gpus[ranks.local_rank % len(gpus)]}"


def _abort_all(ranks: Ranks, error: BaseException) -> None:
    """A rank that simply left would keep the others waiting for ever."""
    import traceback

    if not ranks.is_first:
        time.sleep(_GRACE_SECONDS)
    interrupted = isinstance(error, KeyboardInterrupt)
    cause = (
        "interrupted." if interrupted else str(error) if isinstance(error, Error) else traceback.format_exc()
    )
    report("error", f"rank {ranks.rank} of {ranks.size}: {cause}")
    status = INTERRUPTED if interrupted else FAILURE
    ranks.abort(status)
    # MPICH returns from an abort, and leaves the killing to its launcher.
    os._exit(status)


def find_launcher() -> str | None:
    # pip puts the launcher of an MPI wheel beside the interpreter, which need not be on the PATH.
    places = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    return shutil.which("mpiexec", path=places)


def _local_launch_environment() -> dict[str, str]:
    """Hides a Slurm job from the launcher, which would spread the ranks over its machines or refuse them."""
    kept = {name: value for name, value in os.environ.items() if not _JOB_VARIABLE.match(name)}
    return _OPEN_MPI_OVERSUBSCRIBE | kept


def start_ranks(count: int, words: list[str]) -> int:
    """Run `duskdet` with `words` as `count` ranks on this machine, and return their exit status."""
    import subprocess

    launcher = find_launcher()
    if launcher is None or importlib.util.find_spec("mpi4py") is None:
        raise DeviceError(f"several GPUs need {'mpi4py' if launcher else 'mpiexec'}. {INSTALL_MPI}")
    command = [launcher, "-n", str(count), "--bind-to", "none", sys.executable, "-m", "duskdet", *words]
    # On Ctrl-C a launcher kills its ranks before they can save, so it is kept out of the terminal's reach.
    with subprocess.Popen(command, start_new_session=True, env=_local_launch_environment()) as job:
        # Launchers pass SIGUSR1 on, which asks the ranks to save and stop.
        requests = iter([signal.SIGUSR1])
        before = {
            number: signal.signal(number, lambda *_: job.send_signal(next(requests, signal.SIGTERM)))
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
            if signal.getsignal(number) is not signal.SIG_IGN
        }
        try:
            return job.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
