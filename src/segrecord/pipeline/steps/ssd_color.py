"""SSD's color augmentation, as in PointRend: each change is made half of the time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render import color_kernels
from segrecord.pipeline.steps.base import Context
from segrecord.pipeline.steps.photometric import Changes, ColorJitter


@dataclass(frozen=True)
class SsdColor(ColorJitter):
    def apply(self, plan: Plan, context: Context) -> Plan:
        return plan.recolored(SsdChanges(self.draw(context.rng)))


@dataclass(frozen=True)
class SsdChanges:
    """In bytes, clipped after each change, with hue in OpenCV's units of two degrees."""

    changes: Changes

    def __call__(self, pixels: np.ndarray) -> None:
        color_kernels.in_bytes(pixels, self.changes.jitter(round(self.changes.hue) % 180))
