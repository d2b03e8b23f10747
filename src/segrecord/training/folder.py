"""Where a run keeps its files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from segrecord.config import Config
from segrecord.core import files
from segrecord.core.errors import RunError

CHECKPOINT = "checkpoint.safetensors"
BEST = "best.safetensors"
CONFIG, FAILED_CONFIG = "config.yaml", "failed-config.yaml"
METRICS, LOSS_PLOT = "metrics.jsonl", "loss.png"
SCORES, SCORE_PLOT = "validation.jsonl", "validation.png"


def run_folder(config: Config) -> Path:
    """`training.folder`, or else `runs/` and the config file's name."""
    return (
        Path(config.training.folder or Path("runs") / Path(config.path or "run").stem).expanduser().absolute()
    )


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Create a folder and keep other runs out of it. The claim ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)

    def refuse() -> None:
        raise RunError(f"another run is using {folder}", "Wait for it, or set training.folder.") from None

    with files.locked(folder / ".lock", refuse, patience=1):
        yield
