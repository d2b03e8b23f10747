"""Running `train` or `eval` in this process."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from segrecord.config import Config
from segrecord.core.errors import RunError
from segrecord.training import process

Job = Literal["train", "eval"]


def run_here(job: Job, config: Config, **options: str) -> dict[str, Any] | None:
    """Run a job as one rank, which may be the only one. Only the leading rank gets a result."""
    with running():
        if job == "train":
            from segrecord.training.loop import train

            return train(config)
        from segrecord.training.evaluate import evaluate

        return evaluate(config, **options)


@contextmanager
def running() -> Iterator[None]:
    """Surrounds any work that runs a model."""
    process.set_environment()
    # Ctrl-C ends the process at once: Python's own handler would wait for MindSpore to finish compiling.
    # Nothing needs cleaning up, as every file of a run is replaced atomically or mended on resuming.
    with process.on_interrupt(signal.SIG_DFL), _explaining_lack_of_memory():
        yield


@contextmanager
def _explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "Memory not enough" not in str(error):
            raise
        raise RunError("the device ran out of memory. Lower batch_size or the canvas's size.") from error
