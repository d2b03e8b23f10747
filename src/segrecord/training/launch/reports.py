"""What a rank tells the process that launched it: a small file in the log folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Optional

import msgspec

from segrecord.core.files import atomic_write


class RankReport(msgspec.Struct, frozen=True):
    pid: int
    status: Optional[int] = None  # the exit status; None while it runs
    error: str = ""
    shared: bool = False  # Every rank has this error, so it is not this rank's fault.
    result: Optional[dict[str, Any]] = None


def path_of(logs: Path, rank: int) -> Path:
    return logs / f".rank-{rank}.json"


def write(logs: Path, rank: int, report: RankReport) -> None:
    with atomic_write(path_of(logs, rank)) as file:
        file.write(msgspec.json.encode(report))


def read(logs: Path, rank: int) -> RankReport | None:
    """None until the rank has started."""
    path = path_of(logs, rank)
    return msgspec.json.decode(path.read_bytes(), type=RankReport) if path.exists() else None
