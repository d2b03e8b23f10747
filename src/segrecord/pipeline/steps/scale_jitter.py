"""Large-scale jitter: a random multiple of the size that fits a box. A crop and a pad follow it."""

from __future__ import annotations

from dataclasses import dataclass

from segrecord.pipeline.plan import Interpolation, Plan
from segrecord.pipeline.steps.base import Context, Size, SizedStep, check_range


@dataclass(frozen=True)
class ScaleJitter(SizedStep):
    ratio: tuple[float, float] = (0.1, 2.0)
    interpolation: Interpolation = "linear"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "ratio", 0.001)

    def apply(self, plan: Plan, context: Context) -> Plan:
        fitting = min(self.width / plan.width, self.height / plan.height)
        return plan.scaled(fitting * context.rng.uniform(*self.ratio), self.interpolation)

    def size_after(self, size: Size) -> Size:
        return None
