"""Zooming out: the image at a random place on a larger canvas."""

from __future__ import annotations

from dataclasses import dataclass

from segrecord.pipeline.plan import Plan
from segrecord.pipeline.steps.base import Context, Size, Step, check_probability, check_range, to_color


@dataclass(frozen=True)
class Expand(Step):
    prob: float = 0.5
    ratio: tuple[float, float] = (1.0, 4.0)
    color: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        check_probability(self.prob)
        check_range(self, "ratio", 1)
        to_color(self.color)

    def apply(self, plan: Plan, context: Context) -> Plan:
        chance, size, across, down = context.rng.random(4).tolist()
        if chance >= self.prob:
            return plan
        ratio = self.ratio[0] + size * (self.ratio[1] - self.ratio[0])
        width, height = int(plan.width * ratio), int(plan.height * ratio)
        left, top = int(across * (width - plan.width + 1)), int(down * (height - plan.height + 1))
        return plan.padded(left, top, width, height, to_color(self.color))

    def size_after(self, size: Size) -> Size:
        return None if self.prob else size
