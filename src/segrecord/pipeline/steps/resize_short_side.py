"""A random length for the short side, with a cap on the long one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Optional

from segrecord.config.typed import at_least, within
from segrecord.pipeline.plan import Interpolation, Plan
from segrecord.pipeline.steps.base import Context, Size, Step, check_range

_MAX_SIDE = 15_000


@dataclass(frozen=True)
class ResizeShortSide(Step):
    sizes: tuple[int, ...]
    sample: Literal["choice", "range"] = "choice"
    max_size: Optional[int] = None
    interpolation: Interpolation = "linear"

    def __post_init__(self) -> None:
        at_least(self, 1, "max_size")
        within(self, 1, _MAX_SIDE, "sizes")
        if not self.sizes or (self.sample == "range" and len(self.sizes) != 2):
            raise ValueError("sizes must list the sizes to choose from, or be [low, high] for a range")
        if self.sample == "range":
            check_range(self, "sizes", 1, _MAX_SIDE)

    def apply(self, plan: Plan, context: Context) -> Plan:
        if self.sample == "range":
            short = int(context.rng.integers(self.sizes[0], self.sizes[1] + 1))
        else:
            short = self.sizes[context.rng.integers(len(self.sizes))]
        factor = short / min(plan.width, plan.height)
        if self.max_size is not None:
            factor = min(factor, self.max_size / max(plan.width, plan.height))
        return plan.scaled(factor, self.interpolation)

    def size_after(self, size: Size) -> Size:
        return None
