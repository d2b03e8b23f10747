"""The learning rate over a run."""

from __future__ import annotations

import math

from segrecord.config.training import TrainingOptions


def learning_rate(options: TrainingOptions, step: int, done: float, samples_per_step: int) -> float:
    """The rate after `step` steps and the share `done` of the run's samples.

    The decay follows samples rather than steps, so that it holds when the number of devices changes.
    """
    peak = options.lr * samples_per_step / (options.lr_batch_size or samples_per_step)
    warmth = min(1.0, (step + 1) / max(options.warmup_steps, 1))
    decays = {
        "step": 0.1 ** sum(done >= milestone for milestone in options.milestones),
        "cosine": (1 + math.cos(math.pi * done)) / 2,
        "poly": (1 - done) ** 0.9,
        "constant": 1.0,
    }
    return peak * warmth * decays[options.schedule]
