"""What a step is: frozen options that draw their random numbers and edit a Plan."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Optional

import numpy as np

from segrecord.config.typed import at_least
from segrecord.core.limits import MAX_PIXELS
from segrecord.core.tasks import Task
from segrecord.pipeline.plan import Color, Plan
from segrecord.store.manifest import Manifest

Size = Optional[tuple[int, int]]  # height and width; None where it differs from sample to sample


class Context(NamedTuple):
    """What a step may draw on."""

    rng: np.random.Generator  # this sample's own
    manifest: Manifest
    another: Callable[[], Plan]  # a random further sample, taken through the steps before this one


class Step:
    TASKS: ClassVar[tuple[Task, ...]] = tuple(Task)

    def apply(self, plan: Plan, context: Context) -> Plan:
        raise NotImplementedError

    def size_after(self, size: Size) -> Size:
        """The size that the steps aim at, after this one. Raises ValueError if it cannot follow them."""
        return size


@dataclass(frozen=True)
class SizedStep(Step):
    """A step with a size in pixels."""

    width: int
    height: int

    def __post_init__(self) -> None:
        check_size(self.width, self.height)

    def size_after(self, size: Size) -> Size:
        return self.height, self.width


def check_size(width: float, height: float) -> None:
    for name, side in (("width", width), ("height", height)):
        if side < 1 or side != int(side):
            raise ValueError(f"{name} must be a whole number of pixels from 1 up, not {side:g}")
    if width * height > MAX_PIXELS:
        raise ValueError(f"width × height is past the limit of {MAX_PIXELS:,} pixels")


def check_probability(prob: float) -> None:
    if not 0 <= prob <= 1:
        raise ValueError(f"prob must be from 0 to 1, not {prob:g}")


def check_range(step: Step, name: str, least: float) -> None:
    at_least(step, least, name)
    low, high = getattr(step, name)
    if low > high:
        raise ValueError(f"{name} must be [low, high], not [{low:g}, {high:g}]")


def to_color(color: tuple[float, float, float]) -> Color:
    """Whole RGB values, since a pad is drawn before normalising."""
    if min(color) < 0 or max(color) > 255:
        raise ValueError(f"color must be red, green and blue from 0 to 255, not {list(color)}")
    return round(color[0]), round(color[1]), round(color[2])
