"""SSD's colour augmentation, as in PointRend: each change is made half of the time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from segrecord.pipeline.plan import Plan
from segrecord.pipeline.steps.base import (
    Context,
)
from segrecord.pipeline.steps.photometric import Changes, ColourJitter


@dataclass(frozen=True)
class SsdColor(ColourJitter):
    def apply(self, plan: Plan, context: Context) -> Plan:
        return plan.recoloured(partial(augment, self.draw(context.rng)))


def augment(changes: Changes, pixels: np.ndarray) -> np.ndarray:
    """In bytes, clipped after each change, with hue in OpenCV's units of two degrees."""
    import cv2

    levels = np.arange(256, dtype=np.uint8)
    before, after = changes.contrasts()
    first = _bytes(_bytes(levels + np.float32(changes.brightness)) * np.float32(before))
    if changes.saturation == 1 and round(changes.hue) == 0:
        return cv2.LUT(pixels, _bytes(first * np.float32(after)))
    hues = ((np.arange(256) + round(changes.hue)) % 180).astype(np.uint8)
    table = np.dstack([hues, _bytes(levels * np.float32(changes.saturation)), levels])
    hsv = cv2.LUT(cv2.cvtColor(cv2.LUT(pixels, first), cv2.COLOR_RGB2HSV), table)
    pixels = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    return pixels if after == 1 else cv2.LUT(pixels, _bytes(levels * np.float32(after)))


def _bytes(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).astype(np.uint8)
