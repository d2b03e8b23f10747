"""What a loader needs to know of Lightning's trainer, which tells it little. Checked on Lightning 2.6."""

from __future__ import annotations

import inspect
import traceback
from types import FrameType

_PACKAGES = "lightning.pytorch.", "pytorch_lightning."


def is_calling() -> bool:
    return bool(_frames())


def steps_per_epoch() -> float:
    """The steps of the calling trainer's epochs, under its `limit_train_batches`. 0 if no trainer calls."""
    trainers = (frame.f_locals["trainer"] for frame in _frames() if "trainer" in frame.f_locals)
    return next((trainer.num_training_batches for trainer in trainers), 0)


def _frames() -> list[FrameType]:
    stack = traceback.walk_stack(inspect.currentframe())
    return [frame for frame, _ in stack if frame.f_globals.get("__name__", "").startswith(_PACKAGES)]
