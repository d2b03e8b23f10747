"""Simple copy-paste: some objects of another sample, which took the same steps, laid over this one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from segrecord.core.tasks import Task
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.objects import visible_objects
from segrecord.pipeline.steps.base import Context, Step, check_probability


@dataclass(frozen=True)
class CopyPaste(Step):
    TASKS: ClassVar[tuple[Task, ...]] = (Task.INSTANCE,)

    prob: float = 0.5

    def __post_init__(self) -> None:
        check_probability(self.prob)

    def apply(self, plan: Plan, context: Context) -> Plan:
        if context.rng.random() >= self.prob:
            return plan
        other = context.another().cropped(0, 0, plan.width, plan.height).layers[0]
        visible = visible_objects(other)
        candidates = visible[~other.frames[0].record.objects.crowd[visible]]
        if not len(candidates):
            return plan
        count = context.rng.integers(1, len(candidates) + 1)
        chosen = np.sort(context.rng.choice(candidates, count, replace=False))
        return plan._replace(layers=(*plan.layers, other._replace(chosen=chosen)))
