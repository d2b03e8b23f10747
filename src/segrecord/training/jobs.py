"""Running `train` or `eval` in this process."""

from __future__ import annotations

from typing import Any, Literal

from segrecord.config import Config
from segrecord.training import process

Job = Literal["train", "eval"]


def run_here(job: Job, config: Config) -> dict[str, Any] | None:
    """Run a job as one rank, which may be the only one. Only the leading rank gets a result."""
    process.set_environment()
    with process.dying_on_interrupt():
        if job == "train":
            from segrecord.training.loop import train

            return train(config)
        from segrecord.training.evaluation.run import evaluate

        return evaluate(config)
