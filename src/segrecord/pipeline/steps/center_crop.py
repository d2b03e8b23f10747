"""The middle of the image. A side that is already shorter stays."""

from __future__ import annotations

from dataclasses import dataclass

from segrecord.pipeline.plan import Plan
from segrecord.pipeline.steps.base import Context, SizedStep


@dataclass(frozen=True)
class CenterCrop(SizedStep):
    def apply(self, plan: Plan, context: Context) -> Plan:
        width, height = min(self.width, plan.width), min(self.height, plan.height)
        return plan.cropped(round((plan.width - width) / 2), round((plan.height - height) / 2), width, height)
