"""Which epoch each pass over a dataset is."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from segrecord.core.errors import UsageError
from segrecord.pipeline.columns import Batch
from segrecord.pipeline.loader import Loader

_log = logging.getLogger("segrecord")


class Shared:
    """What a dataset shares with its copies and with the datasets that are made from it."""

    def __init__(self, loader: Loader, adapt: Callable[[Batch], Batch | None], steps: int | None) -> None:
        self.loader, self.adapt, self._steps = loader, adapt, steps
        self.by_init_step: tuple[int, int] | None = None  # where `set_init_step` put the loader
        self.jumps = 0  # how often the user has moved the loader
        self.watched = False  # An iterator is being made that will move the loader itself.

    def __deepcopy__(self, memo: dict[int, Any]) -> Shared:
        return self

    def steps(self, consumed: int) -> int:
        return self.loader.sampler.steps(consumed) if self._steps is None else self._steps

    def size(self) -> int:
        """The steps of the next pass. After `set_init_step`, MindSpore expects those of a whole epoch."""
        loader = self.loader
        return self.steps(0 if (loader.epoch, loader.consumed) == self.by_init_step else loader.consumed)

    def finish(self, epoch: int) -> None:
        """Note that a pass over this epoch has run to its end."""
        self.loader.seek(max(epoch + 1, self.loader.epoch))


class Passes:
    """The source of one iterator. MindSpore calls `__iter__` once for each pass."""

    def __init__(self, shared: Shared, moves_loader: bool) -> None:
        self._shared, self._moves_loader = shared, moves_loader
        self._next = shared.loader.epoch, shared.loader.consumed

    def __iter__(self) -> Iterator[tuple[np.ndarray, ...]]:
        shared, (epoch, consumed) = self._shared, self._next
        self._next = epoch + 1, 0
        adapted = map(shared.adapt, shared.loader.batches(epoch, consumed))
        for step, batch in enumerate(filter(None, adapted), 1):
            if self._moves_loader and step == shared.steps(consumed):
                shared.finish(epoch)
            yield tuple(batch.values())


class Watching:
    """Mixed into MindSpore's iterator, to move the loader on when the user has had a whole pass."""

    def watch(self, shared: Shared, epochs: int, same_steps: bool) -> None:
        self._shared, self._epochs, self._same_steps = shared, epochs, same_steps
        self._epoch, self._consumed, self._jumps = shared.loader.epoch, shared.loader.consumed, shared.jumps
        self._taken = 0

    def __next__(self) -> Any:
        shared = self._shared
        if not self._taken and self._jumps != shared.jumps and self._epoch != shared.loader.epoch:
            raise UsageError(
                f"this iterator has read ahead into epoch {self._epoch}, and cannot follow the dataset to "
                f"epoch {shared.loader.epoch}",
                "Make a new iterator after set_epoch.",
            )
        behind = self._epochs and self._epoch < shared.loader.epoch
        if not self._taken and behind and shared.loader.mode == "train":
            _log.warning(
                "this iterator repeats epoch %d, which another iterator of the dataset has finished. Make a "
                "new iterator to go on with epoch %d.",
                self._epoch,
                shared.loader.epoch,
            )
        try:
            batch = super().__next__()  # type: ignore[misc]
        except StopIteration:
            self._finish()
            self._epoch, self._consumed, self._taken = self._epoch + self._epochs, 0, 0
            raise
        self._taken += 1
        if self._same_steps and self._taken == shared.steps(self._consumed):
            self._finish()
        return batch

    def _finish(self) -> None:
        if self._epochs and self._taken and self._jumps == self._shared.jumps:
            self._shared.finish(self._epoch + self._epochs - 1)
