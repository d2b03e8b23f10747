"""Running `train` or `eval` in this process. MindSpore is imported only when one starts."""

from __future__ import annotations

from typing import Any, Literal

from segrecord.config import Config

Job = Literal["train", "eval"]


def run_here(job: Job, config: Config, **options: str) -> dict[str, Any] | None:
    """Run a job as one rank, which may be the only one. Only the leading rank gets a result."""
    if job == "train":
        from segrecord.training.loop import train

        return train(config)
    from segrecord.training.evaluate import evaluate

    return evaluate(config, **options)
