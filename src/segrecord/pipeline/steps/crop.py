"""A random window, which may be drawn again until no one class fills it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.label_maps import count_classes
from segrecord.pipeline.steps.base import Context, Size, Step, check_size

_TRIES = 10


@dataclass(frozen=True)
class Crop(Step):
    width: float  # pixels, or a share of the image's
    height: float
    type: Literal["absolute", "relative", "relative_range"] = "absolute"
    single_category_max_area: float = 1.0

    def __post_init__(self) -> None:
        if self.type == "absolute":
            check_size(self.width, self.height)
        elif not (0 < self.width <= 1 and 0 < self.height <= 1):
            raise ValueError(f"width and height of a {self.type} crop are shares: above 0, and at most 1")
        if not 0 < self.single_category_max_area <= 1:
            raise ValueError("single_category_max_area must be above 0, and at most 1")

    def apply(self, plan: Plan, context: Context) -> Plan:
        width, height = self._size(plan, context.rng)
        for _ in range(_TRIES):
            left = int(context.rng.integers(plan.width - width + 1))
            top = int(context.rng.integers(plan.height - height + 1))
            cropped = plan.cropped(left, top, width, height)
            if self._is_varied(cropped, context) or (width, height) == (plan.width, plan.height):
                break
        return cropped

    def size_after(self, size: Size) -> Size:
        return (int(self.height), int(self.width)) if self.type == "absolute" else None

    def _size(self, plan: Plan, rng: np.random.Generator) -> tuple[int, int]:
        if self.type == "absolute":
            return min(int(self.width), plan.width), min(int(self.height), plan.height)
        across, down = self.width, self.height
        if self.type == "relative_range":
            across, down = rng.uniform(across, 1), rng.uniform(down, 1)
        return max(int(plan.width * across + 0.5), 1), max(int(plan.height * down + 0.5), 1)

    def _is_varied(self, plan: Plan, context: Context) -> bool:
        labels = context.labels
        if self.single_category_max_area == 1 or labels.task.has_objects:
            return True
        classes = 256 if labels.task.has_tracks else len(labels.names)
        counts = count_classes(plan, labels.divisor or 1, labels.ignore, classes)
        return bool(counts.max() < self.single_category_max_area * counts.sum())
