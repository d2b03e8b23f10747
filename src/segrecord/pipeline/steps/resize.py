"""An exact size, whatever the image's proportions."""

from __future__ import annotations

from dataclasses import dataclass

from segrecord.pipeline.plan import Interpolation, Plan
from segrecord.pipeline.steps.base import Context, SizedStep


@dataclass(frozen=True)
class Resize(SizedStep):
    interpolation: Interpolation = "linear"

    def apply(self, plan: Plan, context: Context) -> Plan:
        return plan.resized(self.width, self.height, self.interpolation)
