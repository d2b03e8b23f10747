"""An engine turns a Plan into a sample's columns. The config's key `engine` chooses one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from segrecord.core.extras import require
from segrecord.core.stages import stage
from segrecord.pipeline.columns import Batch, BatchSpec, Later, painter_for, writers_for
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.label_maps import render_label_map
from segrecord.pipeline.render.objects import VisibleObjects
from segrecord.pipeline.steps.base import RenderedFrame


class Engine(Protocol):
    def write(self, plan: Plan, batch: Batch, slot: int, later: Later) -> int:
        """Write a sample, but for what it adds to `later`. Returns how many objects did not fit."""

    def render(self, plan: Plan, frame: int) -> RenderedFrame:
        """One frame as whole arrays, for a step that needs pixels."""


class FusedEngine:
    """Compiled kernels that write each output value once."""

    def __init__(self, spec: BatchSpec) -> None:
        self._spec, self._painter = spec, painter_for(spec.layout.output)
        self._writers = writers_for(spec.task, spec.layout)

    def write(self, plan: Plan, batch: Batch, slot: int, later: Later) -> int:
        objects, dropped = self._objects(plan) if self._spec.task.has_objects else (None, 0)
        for writer in reversed(self._writers):  # The image comes last, since it empties the caches.
            writer.write(plan, objects, batch, slot, later)
        return dropped

    @stage("labels")
    def _objects(self, plan: Plan) -> tuple[VisibleObjects, int]:
        objects = VisibleObjects(plan)
        return objects, objects.limit(self._spec.layout.slots)

    def render(self, plan: Plan, frame: int) -> RenderedFrame:
        size, objects, label_map = (plan.height, plan.width), VisibleObjects(plan), None
        image, masks = self._painter.pixels(plan, frame), np.zeros((len(objects), *size), bool)
        objects.paint("dense", masks)
        if self._spec.task.has_label_map:
            label_map = np.empty(size, np.int32)
            render_label_map(plan, frame, self._spec.layout.void, label_map)
        labels, crowd = objects.column("labels"), objects.column("crowd")
        return RenderedFrame(image, label_map, objects.boxes(), labels, crowd, masks)


def _plain_engine(spec: BatchSpec) -> Engine:
    require("mmcv", "engine: plain")
    from segrecord.pipeline.plain import PlainEngine

    return PlainEngine(spec)


ENGINES: dict[str, Callable[[BatchSpec], Engine]] = {"fused": FusedEngine, "plain": _plain_engine}
