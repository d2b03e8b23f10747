"""One, two or three quarter turns of the whole canvas."""

from __future__ import annotations

from dataclasses import dataclass

from segrecord.pipeline.plan import Plan
from segrecord.pipeline.steps.base import Context, Size, Step, check_probability


@dataclass(frozen=True)
class Rot90(Step):
    prob: float = 0.75  # which makes all four orientations equally likely

    def __post_init__(self) -> None:
        check_probability(self.prob)

    def apply(self, plan: Plan, context: Context) -> Plan:
        chance, turn = context.rng.random(2).tolist()
        return plan.turned(1 + int(3 * turn)) if chance < self.prob else plan

    def size_after(self, size: Size) -> Size:
        return size if not self.prob or (size and size[0] == size[1]) else None

    def keeps_place(self) -> bool:
        return False
