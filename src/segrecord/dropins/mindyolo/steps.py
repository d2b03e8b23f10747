"""The two steps that only MindYOLO has."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from segrecord.pipeline.plan import Interpolation, Plan
from segrecord.pipeline.steps.base import Context, Size, Step

_EFFECT_PROB = 0.01


@dataclass(frozen=True)
class LongSide(Step):
    """What MindYOLO does to an image as it reads it. Sizes are rounded down."""

    length: int
    shrinking: Interpolation

    def apply(self, plan: Plan, context: Context) -> Plan:
        factor = self.length / max(plan.width, plan.height)
        interpolation = self.shrinking if factor < 1 else "linear"
        return plan.resized(int(plan.width * factor), int(plan.height * factor), interpolation)

    def size_after(self, size: Size) -> Size:
        return None


@dataclass(frozen=True)
class RareEffects(Step):
    """MindYOLO's choice from Albumentations: blur, median blur, gray and CLAHE, each for 1% of samples."""

    prob: float = 1.0

    def apply(self, plan: Plan, context: Context) -> Plan:
        rng = context.rng
        chance, *chances = rng.random(5).tolist()
        if chance >= self.prob:
            return plan
        for effect, drawn in zip((_blur, _median_blur, _gray, _clahe), chances):
            if drawn < _EFFECT_PROB:
                plan = plan.filtered(partial(effect, rng.random()))
        return plan


def _kernel_size(strength: float) -> int:
    return (3, 5, 7)[int(strength * 3)]


def _blur(strength: float, image: np.ndarray) -> np.ndarray:
    return cv2.blur(image, (_kernel_size(strength),) * 2)


def _median_blur(strength: float, image: np.ndarray) -> np.ndarray:
    return cv2.medianBlur(image, _kernel_size(strength))


def _gray(strength: float, image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _clahe(strength: float, image: np.ndarray) -> np.ndarray:
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2LAB)
    lab[..., 0] = cv2.createCLAHE(1 + 3 * strength, (8, 8)).apply(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)
