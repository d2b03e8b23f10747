"""A blend with another sample that took the same steps. The objects of both are kept whole."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from segrecord.config.typed import within
from segrecord.core.tasks import Task
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.steps.base import GRAY, Context, Step, check_probability, to_color


@dataclass(frozen=True)
class Mixup(Step):
    TASKS: ClassVar[tuple[Task, ...]] = (Task.INSTANCE,)  # A label map has room for one label a pixel.

    prob: float = 0.15
    alpha: float = 32.0  # of the beta distribution that the sample's own share is drawn from
    beta: float = 32.0

    def __post_init__(self) -> None:
        check_probability(self.prob)
        within(self, 0.01, 1_000_000, "alpha", "beta")

    def apply(self, plan: Plan, context: Context) -> Plan:
        if context.rng.random() >= self.prob:
            return plan
        share, other = float(context.rng.beta(self.alpha, self.beta)), context.another()
        if (other.width, other.height) != (plan.width, plan.height):
            other = other.rescaled(plan.width, plan.height, plan.first.interpolation)
            other = other.padded(0, 0, plan.width, plan.height, to_color(GRAY))
        return plan.blended(other, share)

    def images_after(self, images: int) -> int:
        return 2 * images

    def keeps_place(self) -> bool:
        return False
