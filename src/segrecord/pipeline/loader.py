"""One rank's batches, as NumPy arrays, made on a pool of threads."""

from __future__ import annotations

import itertools
import logging
import operator
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from segrecord.config import Config
from segrecord.core.errors import ConfigError, DataError, UsageError
from segrecord.core.limits import MAX_BATCH_BYTES
from segrecord.core.parallel import prefetch
from segrecord.pipeline import ranks
from segrecord.pipeline.columns import Batch, BatchSpec, check_batch_size
from segrecord.pipeline.recipe import Mode, Recipe, build_recipe
from segrecord.pipeline.sampler import Sampler
from segrecord.pipeline.samples import PlannedSample, SampleMaker
from segrecord.pipeline.steps.user_step import UserStep
from segrecord.store.records import Records
from segrecord.views.statistics import unlabelled
from segrecord.views.view import Member, View, open_view

_log = logging.getLogger("segrecord")
_GROUP_BYTES, _GROUP_SAMPLES = 3 * 2**19, 8  # the most stored bytes and samples that one task plans
_RUN_SAMPLES = 2  # the most samples that one task renders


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


class Loader:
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
        if not isinstance(config, Config):
            raise UsageError(f"expected a config from segrecord.load_config, not {type(config).__name__}.")
        if mode not in ("train", "eval"):
            raise UsageError(f"the mode must be 'train' or 'eval', not {mode!r}.")
        self.config, self.mode = config, mode
        if records is None:
            records = open_view(config, mode)
        self.view = records if isinstance(records, View) else View([Member(records)], config, mode)
        self.records = self.view.records
        self.recipe = self._checked_recipe()
        self.spec = BatchSpec.of(self.records.labels, config, mode, self.recipe.size)
        check_batch_size(self.spec, config, mode)
        self.sampler = Sampler(self.view, config, mode == "train", rank, world_size)
        if mode == "train" and unlabelled(self.view.images) == len(self.view.images):
            raise DataError(
                f"{self.records.name} has no labels to train on", "Set train.split to another split."
            )
        self.maker = SampleMaker(config, mode, self.view, self.recipe, self.sampler, self.spec)
        self.workers = ranks.auto_workers() if config.workers == "auto" else config.workers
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

    def batches(self, epoch: int = 0, consumed: int = 0) -> Generator[Batch, None, None]:
        """One epoch's batches, from position `consumed` on. This does not move the loader."""
        sampler, maker, size, group = self.sampler, self.maker, self.config.batch_size, self._group_size()
        plan, steps = partial(maker.plan, sampler.order.epoch(epoch), epoch), range(sampler.steps(consumed))
        run = min(size, group, _RUN_SAMPLES)
        pool = ThreadPoolExecutor(self.workers, thread_name_prefix="segrecord")

        positions = (at for step in steps for at in sampler.positions(step, consumed))
        groups = iter(lambda: list(itertools.islice(positions, group)), [])
        planning = (pool.submit(list, map(plan, together)) for together in groups)
        depth = min(1 + _RUN_SAMPLES * self.workers // size, max(MAX_BATCH_BYTES // self.spec.bytes, 2))
        ahead = 1 + (size + min(self.workers, depth * size)) // group
        planned = (sample for task in prefetch(planning, ahead) for sample in task.result())

        def start(_: int) -> tuple[Batch, list[Future[int]]]:
            batch, samples = maker.allocate(), list(itertools.islice(planned, size))
            return batch, [
                pool.submit(write, samples[at : at + run], batch, at) for at in range(0, size, run)
            ]

        def write(samples: list[PlannedSample | None], batch: Batch, first: int) -> int:
            return sum([maker.write(sample, batch, slot) for slot, sample in enumerate(samples, first)])

        dropped = 0
        try:
            for batch, tasks in prefetch(map(start, steps), depth):
                # The last task first, so that this thread is mostly woken once.
                before, dropped = dropped, dropped + sum(task.result() for task in reversed(tasks))
                if dropped and not before:
                    self._warn_of_dropped(f"{dropped:,} objects in a batch")
                yield batch
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if dropped:
            self._warn_of_dropped(f"{dropped:,} objects in all of epoch {epoch}")

    def _order_keys(self) -> dict[str, Any]:
        return {
            "seed": self.config.seed,
            "shuffle": self.config.train.shuffle,
            "epoch_length": self.sampler.epoch_length,
            "view": self.view.digest,
        }

    def _checked_recipe(self) -> Recipe:
        recipe = build_recipe(self.config, self.mode)
        for name, step in zip(recipe.names, recipe.steps):
            if self.records.labels.task not in step.TASKS:
                raise ConfigError(
                    f"the step {name} does not work on {self.records.labels.task} records, which "
                    f"{self.records.name} holds",
                    "Remove it.",
                    file=self.config.path,
                )
        return recipe

    def _group_size(self) -> int:
        """How many samples one task plans.

        Python is slower once rendering has emptied the processor's caches. So small rows are read and planned
        several in a row. A user's step is heavy itself, and gains nothing.
        """
        if any(isinstance(step, UserStep) for step in self.recipe.steps):
            return 1
        row_bytes = sum(self.view.images.column("bytes")) // len(self.records) + 1
        return min(max(_GROUP_BYTES // (row_bytes * self.sampler.samples.shape[1]), 1), _GROUP_SAMPLES)

    def _warn_of_dropped(self, what: str) -> None:
        most = self.config.output.max_instances
        _log.warning(
            "dropped %s, crowds first, to fit output.max_instances=%d. Raise it to keep them.", what, most
        )
