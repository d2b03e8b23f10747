"""An engine turns a Plan into a sample's columns. The config's key `engine` chooses one."""

from __future__ import annotations

from typing import Any, Protocol

from segrecord.pipeline.columns import Batch, writers_for
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.objects import VisibleObjects
from segrecord.pipeline.spec import BatchSpec


class Engine(Protocol):
    def __init__(self, spec: BatchSpec) -> None: ...

    def prepare(self, plan: Plan) -> Any:
        """Whatever `write` needs that is cheap to work out beside the plan."""

    def write(self, plan: Plan, prepared: Any, batch: Batch, slot: int) -> int:
        """Write the image and the labels into their slot. Returns how many objects did not fit."""


class FusedEngine:
    """Compiled kernels that write each output value once."""

    def __init__(self, spec: BatchSpec) -> None:
        self._writers = writers_for(spec.task, spec.layout)
        self._most = spec.layout.output.max_instances if spec.task.has_objects else None

    def prepare(self, plan: Plan) -> tuple[VisibleObjects | None, int]:
        if self._most is None:
            return None, 0
        objects = VisibleObjects(plan)
        return objects, objects.limit(self._most)

    def write(self, plan: Plan, prepared: tuple[VisibleObjects | None, int], batch: Batch, slot: int) -> int:
        objects, dropped = prepared
        for writer in self._writers:
            writer.write(plan, objects, batch, slot)
        return dropped


ENGINES: dict[str, type[Engine]] = {"fused": FusedEngine}
