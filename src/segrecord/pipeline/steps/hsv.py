"""YOLO's color augmentation: hue, saturation and value are each multiplied by a random gain."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from segrecord.config.typed import within
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render import color_kernels
from segrecord.pipeline.steps.base import Context, Step, check_probability


@dataclass(frozen=True)
class Hsv(Step):
    hue: float = 0.015  # how far each gain may lie from 1
    saturation: float = 0.7
    value: float = 0.4
    prob: float = 1.0

    def __post_init__(self) -> None:
        check_probability(self.prob)
        within(self, 0, 1, "hue", "saturation", "value")

    def apply(self, plan: Plan, context: Context) -> Plan:
        chance, *drawn = context.rng.random(4).tolist()
        if chance >= self.prob or not (self.hue or self.saturation or self.value):
            return plan
        ranges = self.hue, self.saturation, self.value
        return plan.recolored(HsvGains(*(1 + (2 * each - 1) * most for each, most in zip(drawn, ranges))))


@dataclass(frozen=True)
class HsvGains:
    """In OpenCV's bytes, where the hue is in units of two degrees and wraps around."""

    hue: float
    saturation: float
    value: float

    def __call__(self, pixels: np.ndarray) -> None:
        color_kernels.multiply_hsv(pixels, np.array([self.hue, self.saturation, self.value], np.float32))
