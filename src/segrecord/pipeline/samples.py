"""The way of one sample: its rows are read, the steps edit its Plan, and an engine renders it.

With `cache_mb`, the decoded images of rows are kept in memory.
"""

from __future__ import annotations

import logging
import threading
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from segrecord.config import Config
from segrecord.core.errors import ConfigError
from segrecord.core.record import Record
from segrecord.core.stages import stage
from segrecord.pipeline import buffers
from segrecord.pipeline.columns import Batch, BatchSpec
from segrecord.pipeline.engines import ENGINES
from segrecord.pipeline.frames import decoded
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.recipe import Mode, Recipe
from segrecord.pipeline.sampler import FILLER, Sampler, sample_rng
from segrecord.pipeline.steps.base import Step, StepContext
from segrecord.store import codecs
from segrecord.views.view import View

# The limits of a canvas between two steps. That canvas is never drawn, but a step may look at its labels:
# those of an upright image along each axis, and those of a turned one pixel by pixel.
_MAX_SIDE, _MAX_TURNED_PIXELS = 2**24, 4 * 10**9

_log = logging.getLogger("segrecord")
_ROW_OVERHEAD = 4096  # bytes of Python objects
_caches: weakref.WeakKeyDictionary[View, ImageCache] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


class PlannedSample(NamedTuple):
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

    def plan(self, order: np.ndarray, epoch: int, position: int) -> PlannedSample | None:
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

    def prepare(self, plan: Plan, rows: Sequence[int]) -> PlannedSample:
        (height, width), x, y = plan.placement()
        image_shape = np.array((height, width, y.scale, x.scale, y.offset, x.offset), np.float32)
        return PlannedSample(plan, rows, image_shape, self._engine.prepare(plan))

    def write(self, sample: PlannedSample | None, batch: Batch, slot: int) -> int:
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
            plan = step.apply(
                plan, StepContext(rng, labels, partial(self._another, rng, steps, done), render)
            )
            if limit := _limit_passed(plan):
                raise self._bad_size(plan, f"past the limit of {limit}", "Lower their ratios.")
        return plan

    def _another(self, rng: np.random.Generator, steps: Sequence[Step], count: int) -> Plan:
        """A random further sample, taken through the first `count` steps."""
        return self._through_steps(self._sampler.draw(rng), rng, steps[:count])

    def _wrong_size(self, plan: Plan) -> ConfigError:
        height, width = self._spec.size
        too_large = plan.height > height or plan.width > width
        remedy = "rescale or crop before pad" if too_large else "end with pad"
        return self._bad_size(plan, f"not {width}x{height}", f"Make them {remedy}.")

    def _bad_size(self, plan: Plan, cause: str, remedy: str) -> ConfigError:
        key = plan.first.frames[0].record.key
        cause = f"{self._mode}.steps leave sample '{key}' at {plan.width}x{plan.height}, {cause}"
        return ConfigError(cause, remedy, file=self._config.path)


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


class RowReader:
    """Gives the record of the whole image that a row shows. Threads may share it."""

    def __init__(self, view: View, config: Config) -> None:
        self._view, self._fetch, self._limit = view, view.images.record, config.cache_mb * 10**6
        self._reduced = config.output.reduced_decode
        if self._limit and self._reduced:
            _log.warning(
                "cache_mb keeps no JPEG images while output.reduced_decode is on. Choose one of them."
            )

    @stage("read")
    def __call__(self, row: int) -> Record:
        image = self._view.image_row(row)
        if not self._limit:
            return self._fetch(image)
        with _lock:  # Loaders of the same view share its cache, and so do the tiles of an image.
            cache = _caches.get(self._view) or _caches.setdefault(self._view, ImageCache())
        if (record := cache.records.get(image)) is not None:
            return record
        record = self._fetch(image)
        if self._reduced and record.image.codec == codecs.JPEG:
            return record
        return cache.add(image, record, self._limit)


class ImageCache:
    """Keeps the first rows that fit, and never evicts one.

    An epoch visits every row once and in a new order, so no row is likelier to come next than another. With
    eviction, most rows would be gone again before their next turn.
    """

    def __init__(self) -> None:
        self.records: dict[int, Record | None] = {}  # None while a thread decodes it
        self.bytes = 0

    def add(self, image: int, record: Record, limit: int) -> Record:
        """The record with its pixels decoded, if all caches of this process then stay within `limit`."""
        size = 3 * record.height * record.width + _bytes_beside_pixels(record)
        with _lock:
            if image in self.records or sum(cache.bytes for cache in _caches.values()) + size > limit:
                return record
            self.records[image] = None
            self.bytes += size
        self.records[image] = record = decoded(record)
        return record


def _bytes_beside_pixels(record: Record) -> int:
    """The labels may be views of the row as it was read, which then stays in memory whole."""
    parts = (part for part in (record.image, record.label_map) if part and not codecs.is_tiled(part.codec))
    stored = sum(len(part.data) for part in parts)
    return stored + record.objects.edges.nbytes + 64 * len(record.objects) + _ROW_OVERHEAD
