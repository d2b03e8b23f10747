"""A rank's batches in a loop: a `Batcher` with a position."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any

from segrecord.config import Config
from segrecord.core.errors import UsageError
from segrecord.pipeline import ranks
from segrecord.pipeline.batcher import Batcher
from segrecord.pipeline.columns import Batch
from segrecord.pipeline.recipe import Mode
from segrecord.store.records import Records
from segrecord.views.view import View


def create_loader(
    config: Config,
    mode: Mode = "train",
    rank: int | None = None,
    world_size: int | None = None,
    epoch: int = 0,
    consumed: int = 0,
) -> Loader:
    """One rank's batches for training or evaluation, each a dict of NumPy arrays.

    `rank` and `world_size` default to the launcher's, `torchrun` included. The first pass is the rest of
    `epoch`, of which all ranks together have used `consumed` samples.
    """
    return Loader(config, mode, *ranks.resolve(rank, world_size, torchrun=True), epoch, consumed)


class Loader(Batcher):
    """Iterating, `len`, `set_epoch`, `state_dict` and `load_state_dict` are public; the rest is internal.

    A pass that reaches its last batch moves the loader on to the next epoch. One that is broken off does not,
    and the next starts where it did. `records` stands in for the config's, if given: a `View` as it is,
    and other records with the config's classes, holdout and tiles.
    """

    def __init__(
        self,
        config: Config,
        mode: Mode,
        rank: int = 0,
        world_size: int = 1,
        epoch: int = 0,
        consumed: int = 0,
        records: Records | View | None = None,
    ) -> None:
        super().__init__(config, mode, rank, world_size, records)
        self.seek(epoch, consumed)

    def __len__(self) -> int:
        """The number of batches in the next pass."""
        return self.sampler.steps(self.consumed)

    def __iter__(self) -> Iterator[Batch]:
        epoch, consumed, steps = self.epoch, self.consumed, len(self)
        self._reached = consumed
        for step, batch in enumerate(self.batches(epoch, consumed), 1):
            if (self.epoch, self.consumed) == (epoch, consumed):  # unless it was moved during this pass
                self._reached = consumed + step * self.sampler.stride
                if step == steps:
                    self.seek(epoch + 1)
            yield batch

    def __repr__(self) -> str:
        return f"<Loader of {self.records.name}: {len(self):,} batches of epoch {self.epoch}>"

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A loader that was resumed within this epoch keeps its place."""
        if epoch != self.epoch:
            self.seek(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out. It is the same on every rank."""
        return {"epoch": self.epoch, "consumed": self._reached, **self._order_keys()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from `state_dict`, with any batch size and any number of ranks."""
        if not isinstance(state, Mapping) or not {"epoch", "consumed"} <= set(state):
            raise UsageError("expected the result of a loader's state_dict(), with 'epoch' and 'consumed'.")
        for key, value in self._order_keys().items():
            if state.get(key, value) != value:
                raise UsageError(
                    f"the state was saved with {key}={state[key]!r}, and this loader has {value!r}, so it "
                    "cannot go on in the same order",
                    "Use the records and the config of that run, or call set_epoch.",
                )
        epoch, consumed = state["epoch"], state["consumed"]
        self.seek(*((epoch, consumed) if self.sampler.steps(consumed) else (epoch + 1, 0)))

    def seek(self, epoch: int, consumed: int = 0) -> None:
        """Start the next pass at this position."""
        epoch, consumed = operator.index(epoch), operator.index(consumed)
        if epoch < 0 or consumed < 0:
            raise UsageError(f"epoch and consumed count from 0, and cannot be {epoch} and {consumed}.")
        if not self.sampler.steps(consumed):
            raise UsageError(
                f"consumed={consumed:,} leaves no whole step in an epoch of {self.sampler.epoch_length:,} "
                "samples",
                f"Go on with epoch={epoch + 1} and consumed=0.",
            )
        self.epoch, self.consumed, self._reached = epoch, consumed, consumed

    def _order_keys(self) -> dict[str, Any]:
        return {
            "seed": self.config.seed,
            "shuffle": self.config.train.shuffle,
            "epoch_length": self.sampler.epoch_length,
            "view": self.view.digest,
        }
