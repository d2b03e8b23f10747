"""This process's place among those that a launcher started."""

from __future__ import annotations

import os

from segrecord.core.errors import UsageError
from segrecord.utils import cpus

_LAUNCHERS = (  # the variables for the rank and for the number of ranks
    ("RANK_ID", "MS_WORKER_NUM"),  # msrun
    ("MS_NODE_ID", "MS_WORKER_NUM"),  # msrun's cluster, started by hand
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Open MPI's mpirun
    ("PMI_RANK", "PMI_SIZE"),  # MPICH's mpirun
    ("RANK_ID", "RANK_SIZE"),  # a rank table
)
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_DEVICES_PER_HOST = 8  # assumed where the launcher does not say


def from_launcher() -> tuple[int, int]:
    """The rank and the number of ranks: (0, 1) without a launcher."""
    for rank, size in _LAUNCHERS:
        if os.environ.get(rank) and os.environ.get(size):
            return _number(rank), _number(size)
    for rank, size in _LAUNCHERS:
        if os.environ.get(size) and _number(size) > 1 and os.environ.get("MS_ROLE") != "MS_SCHED":
            raise UsageError(
                f"{size} is {os.environ[size]} but {rank} is not set, so every process would read the same "
                f"samples. Set {rank}, or pass rank and world_size."
            )
    return 0, 1


def auto_workers() -> int:
    """This process's share of the cores."""
    stated = next((_number(name) for name in _LOCAL_RANKS if os.environ.get(name)), None)
    sizes = (_number(size) for _, size in _LAUNCHERS if os.environ.get(size))
    local = stated or min(next(sizes, 1), _DEVICES_PER_HOST)
    return max(cpus.available() // max(local, 1), 1)


def _number(name: str) -> int:
    text = os.environ[name].strip()
    if not text.isdecimal():
        raise UsageError(f"the environment variable {name} is '{text}'. Set it to a whole number.")
    return int(text)
