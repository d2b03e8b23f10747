"""The loader under its old names, until its callers have moved."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from segrecord.pipeline.loader import Loader


class Batches(Loader):
    def __init__(
        self, config: Any, mode: Any, rank: int = 0, world_size: int = 1, records: Any = None
    ) -> None:
        super().__init__(config, mode, rank, world_size, records=records)
        maker, sampler = self.maker, self.sampler
        self.size, self.iterate, self.steps = self.spec.size, self.batches, sampler.steps
        self.order, self.sharding, self.epoch_length = sampler.order, sampler, sampler.epoch_length
        self.layout = SimpleNamespace(kinds=self.spec.columns, allocate=maker.allocate)
        self.render = lambda order, epoch, at, *place: maker.write(maker.plan(order, epoch, at), *place)
