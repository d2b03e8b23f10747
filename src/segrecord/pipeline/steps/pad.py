"""Padding at the right and the bottom, up to a size. A side that is already longer stays."""

from __future__ import annotations

from dataclasses import dataclass

from segrecord.pipeline.plan import Plan
from segrecord.pipeline.steps.base import Context, Size, SizedStep, to_color


@dataclass(frozen=True)
class Pad(SizedStep):
    color: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        to_color(self.color)

    def apply(self, plan: Plan, context: Context) -> Plan:
        width, height = max(self.width, plan.width), max(self.height, plan.height)
        return plan.padded(0, 0, width, height, to_color(self.color))

    def size_after(self, size: Size) -> Size:
        height, width = size or (0, 0)
        return max(self.height, height), max(self.width, width)
