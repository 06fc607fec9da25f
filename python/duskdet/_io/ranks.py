"""The processes that share one job under mpirun or srun. A process on its own is a group of one."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._errors import DeviceError

Value = TypeVar("Value")

INSTALL_MPI = "Run `pip install mpi4py`, and `pip install mpich` if the machine has no MPI library."


class Ranks:
    """Every rank must call `gather`, `collect`, `any` and `sum_in_place` at the same points."""

    def __init__(self, mpi: Any = None) -> None:
        """`mpi` is the module `mpi4py.MPI`."""
        self._mpi = mpi
        self.rank: int = mpi.COMM_WORLD.rank if mpi else 0
        self.size: int = mpi.COMM_WORLD.size if mpi else 1
        self.local_rank, self.local_size = 0, 1
        """Among the ranks of this machine."""
        self.threads = _core.default_threads()
        """This rank's share of the cores."""
        if mpi:
            machine = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED)
            self.local_rank, self.local_size = machine.rank, machine.size
            cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
            sharing_ranks = sum(bool(cores & theirs) for theirs in machine.allgather(cores))
            self.threads = max(1, self.threads // sharing_ranks)
            machine.Free()

    @property
    def is_first(self) -> bool:
        """Whether this is the rank that prints and writes."""
        return self.rank == 0

    def share(self, items: Sequence[Value]) -> Sequence[Value]:
        return items[self.rank :: self.size]

    def gather(self, value: Value) -> list[Value]:
        """Every rank's `value`, in rank order."""
        return list(self._mpi.COMM_WORLD.allgather(value)) if self._mpi else [value]

    def collect(self, own: Iterator[Value], count: int) -> Iterator[Value]:
        """Undo `share`: the first rank gets all `count` values in order, and the others get none."""
        if self.is_first:
            for sender in itertools.islice(itertools.cycle(range(self.size)), count):
                yield next(own) if sender == 0 else self._mpi.COMM_WORLD.recv(source=sender)
        else:
            for value in own:
                # This form of sending waits for the receiver, so nothing piles up there.
                self._mpi.COMM_WORLD.ssend(value, dest=0)

    def any(self, flag: bool) -> bool:
        return bool(self._mpi.COMM_WORLD.allreduce(flag, self._mpi.LOR)) if self._mpi else flag

    def sum_in_place(self, values: NDArray[np.float32]) -> None:
        if self._mpi:
            self._mpi.COMM_WORLD.Allreduce(self._mpi.IN_PLACE, values)

    def abort(self, status: int) -> None:
        """End every rank."""
        self._mpi.COMM_WORLD.Abort(status)


def launched_size() -> int:
    """How many ranks the launcher says that it started; 1 without a launcher."""
    # SLURM_NTASKS would not do: it is also set where srun was not used.
    open_mpi, pmi, slurm = map(_stated_count, ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"))
    if _is_in_interactive_step():
        # PMI_SIZE comes from srun or from MPICH's and Intel's mpiexec, which also states the local count.
        is_from_mpiexec = pmi != slurm or "MPI_LOCALNRANKS" in os.environ
        return open_mpi or (pmi if is_from_mpiexec else 0) or 1
    return open_mpi or pmi or slurm or 1


def _stated_count(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def _is_in_interactive_step() -> bool:
    """Whether this was typed into the shell of `srun --pty`, in which case the other tasks do not run it."""
    task = _stated_count("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" not in os.environ or _stated_count("SLURM_PROCID") or task == os.getpid():
        return False
    # A step that is started from such a shell inherits the variable, but its tasks have no terminal.
    import psutil

    try:
        process = psutil.Process(task)
        # In a container the number may be another process's.
        is_task = (parent := process.parent()) is not None and parent.name().startswith("slurmstepd")
        return not is_task or process.terminal() is not None
    except psutil.Error:
        return True


def join_ranks() -> Ranks:
    """The group that this process was started in. MPI is loaded only if there are others."""
    size = launched_size()
    if size <= 1:
        return Ranks()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise DeviceError(
            f"this is one of {size} ranks, but mpi4py cannot be loaded ({cause}). {INSTALL_MPI}"
        ) from None
    if MPI.COMM_WORLD.size != size:
        raise DeviceError(
            f"the launcher started {size} ranks, but MPI sees {MPI.COMM_WORLD.size}, so each would work "
            "alone. Use the mpirun of the MPI library that mpi4py loads, or `srun --mpi=pmix`."
        )
    return Ranks(MPI)
