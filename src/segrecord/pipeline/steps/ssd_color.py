"""SSD's color augmentation, as in PointRend: each change is made half of the time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render import color_kernels
from segrecord.pipeline.steps.base import Context
from segrecord.pipeline.steps.photometric import Changes, ColorJitter


@dataclass(frozen=True)
class SsdColor(ColorJitter):
    def apply(self, plan: Plan, context: Context) -> Plan:
        return plan.recolored(partial(augment, self.draw(context.rng)))


def augment(changes: Changes, pixels: np.ndarray) -> None:
    """In bytes, clipped after each change, with hue in OpenCV's units of two degrees."""
    color_kernels.in_bytes(pixels, changes.jitter(round(changes.hue) % 180))
