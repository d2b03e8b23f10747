"""This process's place among those that a launcher started."""

from __future__ import annotations

import operator
import os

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
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_DEVICES_PER_HOST = 8  # assumed where the launcher does not say
_MOST_WORKERS = 16  # More threads than this mostly wait for the GIL, and each adds to the batches in flight.


def resolve(rank: int | None, world_size: int | None, torchrun: bool = False) -> tuple[int, int]:
    """The caller's numbers, with the launcher's in place of None."""
    if rank is None or world_size is None:
        launched = from_launcher(torchrun)
        rank = launched[0] if rank is None else rank
        world_size = launched[1] if world_size is None else world_size
    return operator.index(rank), operator.index(world_size)


def from_launcher(torchrun: bool = False) -> tuple[int, int]:
    """The rank and the number of ranks: (0, 1) without a launcher."""
    launchers = (_TORCHRUN, *_LAUNCHERS) if torchrun else _LAUNCHERS
    for rank, size in launchers:
        if os.environ.get(rank) and os.environ.get(size):
            return _number(rank), _number(size)
    for rank, size in launchers:
        if os.environ.get(size) and _number(size) > 1 and os.environ.get("MS_ROLE") != "MS_SCHED":
            raise UsageError(
                f"{size} is {os.environ[size]} but {rank} is not set, so every process would read the same "
                "samples",
                f"Set {rank}, or pass rank and world_size.",
            )
    return 0, 1


def auto_workers() -> int:
    """A thread for each core of this process's share. A rank that is pinned to its share keeps all of it."""
    stated = next((_number(name) for name in _LOCAL_RANKS if os.environ.get(name)), None)
    sizes = (_number(size) for _, size in _LAUNCHERS if os.environ.get(size))
    local = stated or min(next(sizes, 1), _DEVICES_PER_HOST)
    return max(min(parallel.usable_cpus(), parallel.host_cpus() // max(local, 1), _MOST_WORKERS), 1)


def _number(name: str) -> int:
    text = os.environ[name].strip()
    if not text.isdecimal():
        raise UsageError(f"the environment variable {name} is '{text}'", "Set it to a whole number.")
    return int(text)
