"""The largest size that fits a box, in the image's own proportions."""

from __future__ import annotations

from dataclasses import dataclass

from segrecord.pipeline.plan import Interpolation, Plan
from segrecord.pipeline.steps.base import Context, Size, SizedStep


@dataclass(frozen=True)
class Rescale(SizedStep):
    interpolation: Interpolation = "linear"

    def apply(self, plan: Plan, context: Context) -> Plan:
        return plan.rescaled(self.width, self.height, self.interpolation)

    def size_after(self, size: Size) -> Size:
        return None
