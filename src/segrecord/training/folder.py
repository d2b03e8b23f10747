"""Where a run keeps its files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from segrecord.config import Config
from segrecord.core.errors import RunError

CHECKPOINT = "checkpoint.safetensors"


def run_folder(config: Config) -> Path:
    """`training.folder`, or else `runs/` and the config file's name."""
    return (
        Path(config.training.folder or Path("runs") / Path(config.path or "run").stem).expanduser().absolute()
    )


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Create a folder and keep other runs out of it. The claim ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=1)
    except filelock.Timeout:
        raise RunError(f"another run is using {folder}. Wait for it, or set training.folder.") from None
    try:
        yield
    finally:
        lock.release()
