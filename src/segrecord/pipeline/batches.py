"""One rank's batches, as NumPy arrays: order, steps and render, run on a pool of threads."""

from __future__ import annotations

import dataclasses
import itertools
import logging
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from segrecord.config import Config
from segrecord.config.typed import BadOption
from segrecord.core.errors import ConfigError, DataError, UsageError
from segrecord.pipeline import buffers, ranks, samples
from segrecord.pipeline.columns import Batch, Columns, Planned
from segrecord.pipeline.order import Order, Sharding, sample_rng
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.recipe import Mode, Recipe
from segrecord.pipeline.steps.base import Context
from segrecord.pipeline.steps.user_step import UserStep
from segrecord.store.opening import open_split
from segrecord.store.records import Records
from segrecord.utils.prefetch import prefetch

_log = logging.getLogger("segrecord")
_GROUP_BYTES, _GROUP_SAMPLES = 3 * 2**19, 8


class Batches:
    """`records` stands in for the config's, if given."""

    def __init__(
        self, config: Config, mode: Mode, rank: int = 0, world_size: int = 1, records: Records | None = None
    ) -> None:
        if mode not in ("train", "eval"):
            raise UsageError(f"the mode must be 'train' or 'eval', not {mode!r}.")
        if not 0 <= rank < world_size:
            raise UsageError(f"rank {rank} is not one of {world_size} ranks. Ranks count from 0.")
        self._config, self._mode = config, mode
        self._where = f"{config.path}: " if config.path else ""
        self.records = self._open() if records is None else records
        self.recipe = self._recipe()
        self.size = self.recipe.size
        self.workers = ranks.auto_workers() if config.workers == "auto" else config.workers

        training = mode == "train"
        if training:
            self._samples = samples.training_samples(self.records, config.clip)
            repeats = samples.repeats(self.records, self._samples, config.train)
        else:
            self._samples = samples.evaluation_samples(self.records, config.clip)
            repeats = np.ones(len(self._samples))
        self._usable = np.flatnonzero(repeats)
        self.order = Order(repeats, training and config.train.shuffle, config.seed)
        self.epoch_length = self.order.length
        self.sharding = Sharding(rank, world_size, config.batch_size, keep_remainder=not training)

        output = dataclasses.replace(config.output, with_index=config.output.with_index or not training)
        self.layout = Columns(
            self.records.manifest, output, config.batch_size, self._samples.shape[1], self.size
        )
        self.columns = list(self.layout.kinds)
        self._check_usable()
        self._group = self._group_size()

    def steps(self, consumed: int = 0) -> int:
        """How many batches each rank has in an epoch, from this position on."""
        return self.sharding.steps(self.epoch_length, consumed)

    def iterate(self, epoch: int = 0, consumed: int = 0) -> Generator[Batch, None, None]:
        """One epoch's batches, from position `consumed` on."""
        buffers.keep_freed_pages()
        order, steps, size = self.order.epoch(epoch), range(self.steps(consumed)), self.sharding.batch_size
        pool = ThreadPoolExecutor(self.workers, thread_name_prefix="segrecord")

        positions = (at for step in steps for at in self.sharding.positions(step, consumed))
        groups = iter(lambda: list(itertools.islice(positions, self._group)), [])
        planning = (pool.submit(list, map(partial(self._planned, order, epoch), group)) for group in groups)
        ahead = 1 + (size + self.workers) // self._group
        planned = (sample for group in prefetch(planning, ahead) for sample in group.result())

        def start(_: int) -> tuple[Batch, list[Future[int]]]:
            batch = self.layout.allocate()
            return batch, [pool.submit(self.layout.write, next(planned), batch, slot) for slot in range(size)]

        dropped = 0
        try:
            for batch, slots in prefetch(map(start, steps), 1 + 2 * self.workers // size):
                # The last slot first, so that this thread is mostly woken once.
                before, dropped = dropped, dropped + sum(slot.result() for slot in reversed(slots))
                if dropped and not before:
                    self._warn_of_dropped(f"{dropped:,} objects in a batch")
                yield batch
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if dropped:
            self._warn_of_dropped(f"{dropped:,} objects in all of epoch {epoch}")

    def render(self, order: np.ndarray, epoch: int, position: int, batch: Batch, slot: int) -> int:
        """Write the sample at one position into a batch, and return how many objects did not fit."""
        return self.layout.write(self._planned(order, epoch, position), batch, slot)

    def _planned(self, order: np.ndarray, epoch: int, position: int) -> Planned | None:
        """All of a position that can be settled without its pixels. None is filler."""
        if position >= len(order):
            return None
        rows = self._samples[order[position]].tolist()
        rng = sample_rng(self._config.seed, epoch if self._mode == "train" else 0, position)
        plan = self._plan(rows, rng, len(self.recipe.steps))
        if (plan.height, plan.width) != self.size:
            record = plan.layers[0].frames[0].record
            remedy = (
                "rescale or crop before pad"
                if plan.height > self.size[0] or plan.width > self.size[1]
                else "end with pad"
            )
            raise ConfigError(
                f"{self._where}{self._mode}.steps leave sample '{record.key}' at {plan.width}x{plan.height}, "
                f"not {self.size[1]}x{self.size[0]}. Make them {remedy}."
            )
        return self.layout.prepare(plan, rows)

    def _plan(self, rows: Sequence[int], rng: np.random.Generator, steps: int) -> Plan:
        """A sample, taken through the first `steps` steps."""
        plan = Plan.of([self.records.record(row) for row in rows if row != samples.FILLER])
        for done, step in enumerate(self.recipe.steps[:steps]):
            plan = step.apply(plan, Context(rng, self.records.manifest, partial(self._another, rng, done)))
        return plan

    def _another(self, rng: np.random.Generator, steps: int) -> Plan:
        return self._plan(self._samples[self._usable[rng.integers(len(self._usable))]].tolist(), rng, steps)

    def _open(self) -> Records:
        if self._config.records is None:
            raise ConfigError(f"{self._where}the key 'records' is not set. Name the converted folder there.")
        records = open_split(self._config.records, getattr(self._config, self._mode).split)
        records.check_files()
        return records

    def _recipe(self) -> Recipe:
        try:
            recipe = Recipe.of(self._config, self._mode)
        except BadOption as error:
            raise ConfigError(f"{self._where}{error}") from None
        for name, step in zip(recipe.names, recipe.steps):
            if self.records.task not in step.TASKS:
                raise ConfigError(
                    f"{self._where}the step {name} does not work on {self.records.task} records, which "
                    f"{self.records.path} holds. Remove it."
                )
        return recipe

    def _group_size(self) -> int:
        """How many samples one task plans.

        Python and MindDataset are slower once rendering has emptied the processor's caches. So small rows are
        read and planned several in a row. A user's step is heavy itself, and gains nothing.
        """
        if any(isinstance(step, UserStep) for step in self.recipe.steps):
            return 1
        row_bytes = sum(shard.bytes for shard in self.records.manifest.shards) // len(self.records) + 1
        return min(max(_GROUP_BYTES // (row_bytes * self._samples.shape[1]), 1), _GROUP_SAMPLES)

    def _check_usable(self) -> None:
        if not self.steps():
            sharding = self.sharding
            raise DataError(
                f"{self.records.path} has {self.epoch_length:,} samples to train on, and one step needs "
                f"{sharding.stride:,} (batch_size {sharding.batch_size} on {sharding.world_size} devices). "
                "Lower batch_size, or use fewer devices."
            )
        if self._mode == "train" and self.records.manifest.statistics.unlabelled == len(self.records):
            raise DataError(
                f"{self.records.path} has no labels to train on. Set train.split to another split."
            )

    def _warn_of_dropped(self, what: str) -> None:
        most = self._config.output.max_instances
        _log.warning(
            "dropped %s, crowds first, to fit output.max_instances=%d. Raise it to keep them.", what, most
        )
