"""This process's place among those that a launcher started."""

from __future__ import annotations

import operator
import os
import sys

from segrecord.core import parallel
from segrecord.core.errors import UsageError

_LAUNCHERS = (  # the variables for the rank and for the number of ranks
    ("RANK_ID", "MS_WORKER_NUM"),  # msrun
    ("MS_NODE_ID", "MS_WORKER_NUM"),  # msrun's cluster, started by hand
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Open MPI's mpirun
    ("PMI_RANK", "PMI_SIZE"),  # MPICH's mpirun
    ("RANK_ID", "RANK_SIZE"),  # a rank table
)
_TORCHRUN = ("RANK", "WORLD_SIZE")
_LIGHTNING = ("LOCAL_RANK", "WORLD_SIZE")  # Its launcher sets no RANK. On node 0 the local rank is the same.
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_DEVICES_PER_HOST = 8  # assumed where the launcher does not say
_MOST_WORKERS = 16  # More threads than this mostly wait for the GIL, and each adds to the batches in flight.


def resolve(rank: int | None, world_size: int | None, torch_first: bool = False) -> tuple[int, int]:
    """The caller's numbers, with those of `torch.distributed` or the launcher in place of None."""
    if rank is None or world_size is None:
        launched_rank, launched_size = from_torch() or from_launcher(torch_first)
        if rank is None and launched_size == 1 and world_size not in (None, 1):
            raise _unknown_rank(f"world_size is {world_size} but no launcher gives a rank", "Pass rank too.")
        rank = launched_rank if rank is None else rank
        world_size = launched_size if world_size is None else world_size
    return operator.index(rank), operator.index(world_size)


def from_torch() -> tuple[int, int] | None:
    """The rank and the number of ranks in PyTorch's process group, if the program has made one."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def from_launcher(torch_first: bool = False) -> tuple[int, int]:
    """The rank and the number of ranks: (0, 1) without a launcher.

    Where launchers are nested, the inner one counts. `srun` is always the outer one. `torch_first` says that
    `torchrun` is the inner one; otherwise its variables may be a cluster's, and count hosts.
    """
    torch = [_TORCHRUN, _LIGHTNING] if os.environ.get("NODE_RANK") == "0" else [_TORCHRUN]
    launchers = (*torch, *_LAUNCHERS) if torch_first else (*_LAUNCHERS, *torch)
    for rank, size in launchers:
        if os.environ.get(rank) and os.environ.get(size):
            return _number(rank), _number(size)
    if os.environ.get("MS_ROLE") == "MS_SCHED":
        return 0, 1
    task, tasks = _from_srun()
    for rank, size in launchers:
        if os.environ.get(size) and _number(size) not in (0, 1, tasks):
            remedy = f"Set {rank}, or pass rank and world_size."
            if (rank, size) == _TORCHRUN:
                remedy += " Or make the loader after init_process_group: with Lightning, in train_dataloader."
            raise _unknown_rank(f"{size} is {os.environ[size]} but {rank} is not set", remedy)
    return task, tasks


def _from_srun() -> tuple[int, int]:
    """This task and the number of tasks that `srun` started.

    A batch script has the job's SLURM_NTASKS and a SLURM_PROCID of 0, but is one process and no job step. So
    is the shell of `srun --pty`, whose other tasks get no input.
    """
    size = "SLURM_STEP_NUM_TASKS" if os.environ.get("SLURM_STEP_NUM_TASKS") else "SLURM_NTASKS"
    if not (os.environ.get("SLURM_PROCID") and os.environ.get(size)):
        return 0, 1
    in_step = size == "SLURM_STEP_NUM_TASKS" or "SLURM_STEP_ID" in os.environ
    alone = "SLURM_PTY_PORT" in os.environ or ("SLURM_JOB_ID" in os.environ and not in_step)
    task = _number("SLURM_PROCID")
    return (0, 1) if alone and not task else (task, _number(size))


def _unknown_rank(cause: str, remedy: str) -> UsageError:
    return UsageError(f"{cause}, so every process would read the same samples", remedy)


def auto_workers() -> int:
    """A thread for each core of this process's share. A rank that is pinned to its share keeps all of it."""
    return max(min(parallel.usable_cpus(), parallel.host_cpus() // on_this_host(), _MOST_WORKERS), 1)


def on_this_host(world_size: int = 1) -> int:
    """How many ranks share this host: as the launcher says, or else all of them up to a host's devices."""
    stated = next((_number(name) for name in _LOCAL_RANKS if os.environ.get(name)), None)
    sizes = (_number(size) for _, size in _LAUNCHERS if os.environ.get(size))
    return stated or min(max(next(sizes, 1), world_size), _DEVICES_PER_HOST)


def _number(name: str) -> int:
    text = os.environ[name].strip()
    if not text.isdecimal():
        raise UsageError(f"the environment variable {name} is '{text}'", "Set it to a whole number.")
    return int(text)
