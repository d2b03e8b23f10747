"""The way of one sample: its rows are read, the steps edit its Plan, and an engine renders it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from segrecord.config import Config
from segrecord.core.errors import ConfigError
from segrecord.pipeline import buffers
from segrecord.pipeline.columns import Batch
from segrecord.pipeline.engines import ENGINES
from segrecord.pipeline.order import sample_rng
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.reading import RowReader
from segrecord.pipeline.recipe import Mode, Recipe
from segrecord.pipeline.sampler import FILLER, Sampler
from segrecord.pipeline.spec import BatchSpec
from segrecord.pipeline.steps.base import Context, Step
from segrecord.views.view import View

# Of a canvas between two steps. It is never drawn, but a step may look at its labels: those of an upright
# image along each axis, and those of a turned one pixel by pixel.
_MAX_SIDE, _MAX_TURNED_PIXELS = 2**24, 4 * 10**9


class Planned(NamedTuple):
    """A sample that lacks only its pixels."""

    plan: Plan
    rows: Sequence[int]
    image_shape: np.ndarray
    prepared: Any  # by the engine


class SampleMaker:
    """Makes the sample at any position of any epoch. Threads may share it."""

    def __init__(
        self, config: Config, mode: Mode, view: View, recipe: Recipe, sampler: Sampler, spec: BatchSpec
    ) -> None:
        self._config, self._mode, self._view = config, mode, view
        self._recipe, self._sampler, self._spec = recipe, sampler, spec
        self._engine = ENGINES[config.engine](spec)
        self._read = RowReader(view, config)
        self._pools = {
            name: buffers.Pool(each.shape, each.dtype) for name, each in spec.columns.items() if each.dense
        }

    def allocate(self) -> Batch:
        """Arrays for one batch. Each of its slots must then be given to `write`."""
        return {
            name: self._pools[name].empty() if column.dense else buffers.zeros(column.shape, column.dtype)
            for name, column in self._spec.columns.items()
        }

    def plan(self, order: np.ndarray, epoch: int, position: int) -> Planned | None:
        """All that can be settled of a position in `order` without its pixels. None is filler."""
        if position >= len(order):
            return None
        rows = self._sampler.samples[order[position]].tolist()
        return self.prepare(self.after_steps(rows, epoch, position), rows)

    def after_steps(self, rows: Sequence[int], epoch: int, position: int) -> Plan:
        """What the steps make of the rows at a position, before the engine does any work."""
        epoch = epoch if self._mode == "train" else 0
        rng = sample_rng(self._config.seed, epoch, position)
        plan = self._through_steps(rows, rng, self._recipe.steps_in(epoch))
        if (plan.height, plan.width) != self._spec.size:
            raise self._wrong_size(plan)
        return plan

    def prepare(self, plan: Plan, rows: Sequence[int]) -> Planned:
        (height, width), x, y = plan.placement()
        image_shape = np.array((height, width, y.scale, x.scale, y.offset, x.offset), np.float32)
        return Planned(plan, rows, image_shape, self._engine.prepare(plan))

    def write(self, sample: Planned | None, batch: Batch, slot: int) -> int:
        """Render a sample, or else filler, into its slot. Returns how many objects did not fit."""
        if sample is None:
            for name, column in self._spec.columns.items():
                if column.dense or column.filler:
                    batch[name][slot] = column.filler
            return 0
        batch["image_shape"][slot] = sample.image_shape
        if "index" in batch:
            batch["index"].reshape(-1, len(sample.rows))[slot] = sample.rows
        return self._engine.write(sample.plan, sample.prepared, batch, slot)

    def _through_steps(self, rows: Sequence[int], rng: np.random.Generator, steps: Sequence[Step]) -> Plan:
        plan = Plan.of([self._read(row) for row in rows if row != FILLER])
        if window := self._view.window(rows[0]):
            x0, y0, x1, y1 = window
            plan = plan.cropped(x0, y0, x1 - x0, y1 - y0)
        labels, render = self._view.labels, self._engine.render
        for done, step in enumerate(steps):
            plan = step.apply(plan, Context(rng, labels, partial(self._another, rng, steps, done), render))
            if limit := _limit_passed(plan):
                raise self._bad_size(plan, f"past the limit of {limit}. Lower their ratios.")
        return plan

    def _another(self, rng: np.random.Generator, steps: Sequence[Step], count: int) -> Plan:
        return self._through_steps(self._sampler.draw(rng), rng, steps[:count])

    def _wrong_size(self, plan: Plan) -> ConfigError:
        height, width = self._spec.size
        too_large = plan.height > height or plan.width > width
        remedy = "rescale or crop before pad" if too_large else "end with pad"
        return self._bad_size(plan, f"not {width}x{height}. Make them {remedy}.")

    def _bad_size(self, plan: Plan, cause: str) -> ConfigError:
        steps, key = f"{self._config.where}{self._mode}.steps", plan.first.frames[0].record.key
        return ConfigError(f"{steps} leave sample '{key}' at {plan.width}x{plan.height}, {cause}")


def _limit_passed(plan: Plan) -> str | None:
    """Each step is within its own limits, but their factors multiply."""
    width, height, first = plan.width, plan.height, plan.first
    if width > _MAX_SIDE or height > _MAX_SIDE:
        return f"{_MAX_SIDE:,} pixels a side"
    if abs(first.x.scale) > _MAX_SIDE or abs(first.y.scale) > _MAX_SIDE:
        return f"{_MAX_SIDE:,} pixels a side for one pixel of the image"
    if width * height > _MAX_TURNED_PIXELS and any(layer.warp is not None for layer in plan.image_layers()):
        return f"{_MAX_TURNED_PIXELS:,} pixels for a turned image"
    return None
