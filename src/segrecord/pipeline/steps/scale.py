"""A random multiple of the image's size."""

from __future__ import annotations

from dataclasses import dataclass

from segrecord.pipeline.plan import Interpolation, Plan
from segrecord.pipeline.steps.base import Context, Size, Step, check_range


@dataclass(frozen=True)
class Scale(Step):
    ratio: tuple[float, float]
    interpolation: Interpolation = "linear"

    def __post_init__(self) -> None:
        check_range(self, "ratio", 0.001)

    def apply(self, plan: Plan, context: Context) -> Plan:
        return plan.scaled(context.rng.uniform(*self.ratio), self.interpolation)

    def size_after(self, size: Size) -> Size:
        return None
