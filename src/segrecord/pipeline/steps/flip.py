"""Mirroring the whole canvas from left to right, or from top to bottom."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from segrecord.pipeline.plan import Plan
from segrecord.pipeline.steps.base import Context, Step, check_probability


@dataclass(frozen=True)
class Flip(Step):
    prob: float = 0.5
    direction: Literal["horizontal", "vertical"] = "horizontal"

    def __post_init__(self) -> None:
        check_probability(self.prob)

    def apply(self, plan: Plan, context: Context) -> Plan:
        return plan.flipped(self.direction == "vertical") if context.rng.random() < self.prob else plan
