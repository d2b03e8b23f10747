"""The way of one sample: its rows are read, the steps edit its Plan, and an engine renders it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from segrecord.config import Config
from segrecord.core.errors import ConfigError
from segrecord.pipeline import buffers
from segrecord.pipeline.cache import RowReader
from segrecord.pipeline.columns import Batch, BatchSpec, Later
from segrecord.pipeline.engines import ENGINES
from segrecord.pipeline.fetching import fetch_tiles
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.recipe import Mode, Recipe, extreme_sizes
from segrecord.pipeline.render.objects import VisibleObjects
from segrecord.pipeline.sampler import FILLER, Sampler, sample_rng
from segrecord.pipeline.slots import Overfull, Slots, too_many_objects
from segrecord.pipeline.steps.base import Step, StepContext
from segrecord.views.view import View

# The limits of a canvas between two steps. That canvas is never drawn, but a step may look at its labels:
# those of an upright image along each axis, and those of a turned one pixel by pixel.
_MAX_SIDE, _MAX_TURNED_PIXELS = 2**24, 4 * 10**9


class PlannedSample(NamedTuple):
    """A sample that lacks only its pixels."""

    plan: Plan
    rows: Sequence[int]
    image_shape: tuple[float, ...]


class SampleMaker:
    """Makes the sample at any position of any epoch. Threads may share it."""

    def __init__(
        self,
        config: Config,
        mode: Mode,
        view: View,
        recipe: Recipe,
        sampler: Sampler,
        spec: BatchSpec,
        slots: Slots,
    ) -> None:
        self._config, self._mode, self._view = config, mode, view
        self._recipe, self._sampler, self._spec = recipe, sampler, spec
        self._slots = slots
        self._check_sizes()
        self._engine = ENGINES[config.engine](spec)
        self._read = RowReader(view, config, sampler)
        self._pools = {
            name: buffers.BufferPool(column.shape, column.dtype)
            for name, column in spec.columns.items()
            if column.dense
        }

    def allocate(self) -> Batch:
        """Arrays for one batch. Each of its slots must then be given to `write`."""
        return {
            name: self._pools[name].empty() if column.dense else buffers.zeros(column.shape, column.dtype)
            for name, column in self._spec.columns.items()
        }

    def expect(self, order: np.ndarray, position: int) -> object:
        """Begin to fetch a position's own rows. `plan` finds them for as long as the result is held."""
        rows = self._sampler.samples[order[position : position + 1]].ravel().tolist()
        return [self._read.expect(row) for row in rows if row != FILLER]

    def plan(self, order: np.ndarray, epoch: int, position: int) -> PlannedSample | None:
        """All that can be settled of a position in `order` without its pixels. None is filler."""
        if position >= len(order):
            return None
        rows = self._sampler.samples[order[position]].tolist()
        return self.prepare(self.after_steps(rows, epoch, position), rows)

    def after_steps(self, rows: Sequence[int], epoch: int, position: int) -> Plan:
        """What the steps make of the rows at a position, before the engine does any work."""
        epoch = epoch if self._mode == "train" else 0
        steps, slots = self._recipe.steps_in(epoch), self._slots.number
        # Only a sample that ends with too many objects is made again with a limit on mixing, since a later
        # step may crop those away. Where a later step adds some instead, it is made once more without mixing.
        for room in (None, slots, 0) if self._recipe.images > 1 else (None,):
            plan = self._through_steps(rows, sample_rng(self._config.seed, epoch, position), steps, room)
            if (crowd := self._overflowing(plan)) is None:
                break
        if (plan.height, plan.width) != self._spec.size:
            raise self._wrong_size(_key(plan), (plan.height, plan.width))
        if crowd is not None and self._slots.strict and (objects := int((~crowd).sum())) > slots:
            raise too_many_objects(Overfull(_key(plan), objects), slots, self._config, " after the steps")
        return plan

    def prepare(self, plan: Plan, rows: Sequence[int]) -> PlannedSample:
        if self._view.images.is_remote:
            fetch_tiles(plan)
        (height, width), x, y = plan.placement()
        return PlannedSample(plan, rows, (height, width, y.scale, x.scale, y.offset, x.offset))

    def write(self, sample: PlannedSample | None, batch: Batch, slot: int) -> int:
        """Render a sample, or else filler, into its slot. Returns how many objects did not fit."""
        return self.write_all([(sample, batch, slot)])

    def write_all(self, samples: Sequence[tuple[PlannedSample | None, Batch, int]]) -> int:
        """As `write`, with all the Python for all samples before any of their pixels. See `ColumnWriter`."""
        later: Later = []
        dropped = sum([self._start(*sample, later) for sample in samples])
        for call in later:
            call()
        return dropped

    def _start(self, sample: PlannedSample | None, batch: Batch, slot: int, later: Later) -> int:
        if sample is None:
            for name, column in self._spec.columns.items():
                if column.dense or column.filler:
                    batch[name][slot] = column.filler
            return 0
        batch["image_shape"][slot] = sample.image_shape
        if "index" in batch:
            batch["index"].reshape(-1, len(sample.rows))[slot] = sample.rows
        return self._engine.write(sample.plan, batch, slot, later)

    def _check_sizes(self) -> None:
        """Refuse steps that can leave a stored image at another size than the batch's.

        Most steps give that size to any image, however small or large, and then no size is read.
        """
        recipe, records, sides = self._recipe, self._view.records, (1, _MAX_SIDE)
        if not any(recipe.wrong_size(height, width) for height in sides for width in sides):
            return
        rows = np.setdiff1d(self._sampler.samples[self._sampler.usable], [FILLER]).tolist()
        sizes = records.column("size")
        for index in extreme_sizes([sizes[row] for row in rows]):
            if size := recipe.wrong_size(*sizes[rows[index]]):
                raise self._wrong_size(records.column("key")[rows[index]], size)

    def _overflowing(self, plan: Plan) -> np.ndarray | None:
        """If steps that add objects have left more than fit: for each of them, whether it is a crowd."""
        if not self._slots.number or not (self._recipe.images > 1 or self._recipe.has_user_step):
            return None
        at_most = sum(
            len(layer.frames[0].record.objects if layer.chosen is None else layer.chosen)
            for layer in plan.image_layers()
        )
        if at_most <= self._slots.number:
            return None
        crowd = VisibleObjects(plan).column("crowd")
        return crowd if len(crowd) > self._slots.number else None

    def _through_steps(
        self, rows: Sequence[int], rng: np.random.Generator, steps: Sequence[Step], room: int | None
    ) -> Plan:
        plan = Plan.of([self._read(row) for row in rows if row != FILLER])
        if window := self._view.window(rows[0]):
            x0, y0, x1, y1 = window
            plan = plan.cropped(x0, y0, x1 - x0, y1 - y0)
        labels, render = self._view.labels, self._engine.render
        for done, step in enumerate(steps):
            another = partial(self._another, rng, steps, done, room)
            plan = step.apply(plan, StepContext(rng, labels, another, render, room, self._config.output))
            if limit := _limit_passed(plan):
                size = plan.height, plan.width
                raise self._bad_size(_key(plan), size, f"past the limit of {limit}", "Lower their ratios.")
        return plan

    def _another(self, rng: np.random.Generator, steps: Sequence[Step], count: int, room: int | None) -> Plan:
        """A random further sample, taken through the first `count` steps."""
        return self._through_steps(self._sampler.draw(rng), rng, steps[:count], room)

    def _wrong_size(self, key: str, size: tuple[int, int]) -> ConfigError:
        height, width = self._spec.size
        remedy = "rescale or crop before pad" if size[0] > height or size[1] > width else "end with pad"
        return self._bad_size(key, size, f"not {width}x{height}", f"Make them {remedy}.")

    def _bad_size(self, key: str, size: tuple[int, int], cause: str, remedy: str) -> ConfigError:
        cause = f"{self._mode}.steps leave sample '{key}' at {size[1]}x{size[0]}, {cause}"
        return ConfigError(cause, remedy, file=self._config.path)


def _key(plan: Plan) -> str:
    return plan.first.frames[0].record.key


def _limit_passed(plan: Plan) -> str | None:
    """The limit that a canvas is past, if any. Each step is within its own, but their factors multiply."""
    width, height, first = plan.width, plan.height, plan.first
    if width > _MAX_SIDE or height > _MAX_SIDE:
        return f"{_MAX_SIDE:,} pixels a side"
    if abs(first.x.scale) > _MAX_SIDE or abs(first.y.scale) > _MAX_SIDE:
        return f"{_MAX_SIDE:,} pixels a side for one pixel of the image"
    if width * height > _MAX_TURNED_PIXELS and any(layer.warp is not None for layer in plan.image_layers()):
        return f"{_MAX_TURNED_PIXELS:,} pixels for a turned image"
    return None
