"""Where in the order a training step lies."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path

import msgspec

from segrecord.pipeline.sampler import Sampler

_log = logging.getLogger("segrecord")


class _Line(msgspec.Struct):
    """Of a run's metrics log: the place at which a step ended."""

    step: int = 0
    epoch: int = 0
    consumed: int = 0


def place_of(step: int, sampler: Sampler, metrics_log: Path) -> tuple[int, int]:
    """The epoch of a step, counted from 1, and how many of that epoch's samples came before it.

    A run may have been resumed with another batch size or number of devices, so its log decides.
    """
    before, own = _lines_around(step, metrics_log)
    if own:
        size = own.consumed - (before.consumed if before.epoch == own.epoch else 0)
        if size == sampler.stride:
            return own.epoch, own.consumed - size
        _log.warning(
            "step %d of %s had %d samples on all devices together, and here it has %d, so this is not that "
            "run's batch. To see it, give the run's --devices and batch_size.",
            *(step, metrics_log.parent, size, sampler.stride),
        )
        before = _Line()
    ahead, left = step - 1 - before.step, sampler.steps(before.consumed)
    if ahead < left:
        return before.epoch, before.consumed + ahead * sampler.stride
    epochs, steps = divmod(ahead - left, sampler.steps())
    return before.epoch + 1 + epochs, steps * sampler.stride


def _lines_around(step: int, metrics_log: Path) -> tuple[_Line, _Line | None]:
    """The last line before a step, and the step's own."""
    before = _Line()
    with suppress(FileNotFoundError), metrics_log.open("rb") as file:
        for text in file:
            with suppress(msgspec.DecodeError):  # The last line may have been cut short.
                line = msgspec.json.decode(text, type=_Line)
                if line.consumed and line.step >= step:
                    return before, line
                before = line if line.consumed else before
    return before, None
