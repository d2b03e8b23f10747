"""Padding up to a size, at the right and the bottom or on all sides. A side that is already longer stays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from segrecord.pipeline.plan import Plan
from segrecord.pipeline.steps.base import Context, Size, SizedStep, to_color


@dataclass(frozen=True)
class Pad(SizedStep):
    color: tuple[float, float, float] = (0.0, 0.0, 0.0)
    align: Literal["top_left", "center"] = "top_left"

    def __post_init__(self) -> None:
        super().__post_init__()
        to_color(self.color)

    def apply(self, plan: Plan, context: Context) -> Plan:
        width, height = max(self.width, plan.width), max(self.height, plan.height)
        left = top = 0
        if self.align == "center":
            left, top = (width - plan.width) // 2, (height - plan.height) // 2
        return plan.padded(left, top, width, height, to_color(self.color))

    def size_after(self, size: Size) -> Size:
        height, width = size or (0, 0)
        return max(self.height, height), max(self.width, width)
