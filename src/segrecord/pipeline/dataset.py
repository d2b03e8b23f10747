"""Batches as a MindSpore dataset."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import mindspore.dataset as ds
import numpy as np

from segrecord.config import Config
from segrecord.core.errors import Error, UsageError
from segrecord.pipeline import failures, ranks
from segrecord.pipeline.batches import Batches
from segrecord.pipeline.columns import Batch
from segrecord.pipeline.recipe import Mode

_QUEUED_BATCHES = 2  # MindSpore's own queue holds 16, which with dense masks is most of a gigabyte


def create_dataset(
    config: Config,
    mode: Mode = "train",
    rank: int | None = None,
    world_size: int | None = None,
    epoch: int = 0,
    consumed: int = 0,
) -> ds.Dataset:
    """One rank's batches for training or evaluation.

    `rank` and `world_size` default to the launcher's. Each new iterator starts at `epoch`, and goes on to
    the next with each pass. `consumed` is how many samples of `epoch` all ranks together have used; if it
    is above 0, the dataset holds only the rest of that epoch.
    """
    if not isinstance(config, Config):
        raise UsageError(f"expected a config from segrecord.load_config, not {type(config).__name__}.")
    if rank is None or world_size is None:
        launched = ranks.from_launcher()
        rank = launched[0] if rank is None else rank
        world_size = launched[1] if world_size is None else world_size
    rank, world_size, epoch, consumed = map(operator.index, (rank, world_size, epoch, consumed))
    if epoch < 0 or consumed < 0:
        raise UsageError(f"epoch and consumed count from 0, and cannot be {epoch} and {consumed}.")
    batches = Batches(config, mode, rank, world_size)
    if not batches.steps(consumed):
        raise UsageError(
            f"consumed={consumed:,} leaves no whole step in an epoch of {batches.epoch_length:,} samples. "
            f"Go on with epoch={epoch + 1} and consumed=0."
        )
    return BatchDataset(
        lambda passes: batches.iterate(epoch if consumed else epoch + passes, consumed),
        batches.steps(consumed),
        batches.columns,
        config.batch_size,
    )


class _Passes:
    """The source of one iterator. MindSpore calls `__iter__` once for each pass."""

    def __init__(self, batches: Callable[[int], Iterable[Batch]], steps: int) -> None:
        self.batches, self._steps, self._passes = batches, steps, itertools.count()

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[tuple[np.ndarray, ...]]:
        try:
            for batch in self.batches(next(self._passes)):
                yield tuple(batch.values())
        except Error as error:
            failures.remember(error)
            raise


class BatchDataset(ds.GeneratorDataset):
    """Whole batches, which MindSpore takes without a copy. `batches` is given the number of the pass."""

    def __init__(
        self, batches: Callable[[int], Iterable[Batch]], steps: int, columns: Sequence[str], batch_size: int
    ) -> None:
        super().__init__(_Passes(batches, steps), list(columns), shuffle=False, python_multiprocessing=False)
        self._samples_per_batch = batch_size

    def get_batch_size(self) -> int:
        return self._samples_per_batch

    def parse(self, children: Any = None) -> Any:
        """MindSpore calls this for each new iterator, and sizes the queue then."""
        self.source: _Passes = _Passes(self.source.batches, len(self.source))
        usual = ds.config.get_prefetch_size()
        ds.config.set_prefetch_size(min(usual, _QUEUED_BATCHES))
        try:
            return super().parse(children)
        finally:
            ds.config.set_prefetch_size(usual)
