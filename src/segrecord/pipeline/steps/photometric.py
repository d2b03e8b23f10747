"""Photometric distortion, as in ModelZoo's Mask R-CNN: each change is made half of the time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from segrecord.config.typed import within
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render import color_kernels
from segrecord.pipeline.steps.base import Context, Step, check_range


@dataclass(frozen=True)
class ColorJitter(Step):
    """The ranges that both color steps draw from."""

    brightness: float = 32.0
    contrast: tuple[float, float] = (0.5, 1.5)
    saturation: tuple[float, float] = (0.5, 1.5)
    hue: float = 18.0

    def __post_init__(self) -> None:
        within(self, 0, 1000, "brightness", "hue")
        check_range(self, "contrast", 0)
        check_range(self, "saturation", 0)

    def draw(self, rng: np.random.Generator) -> Changes:
        made = rng.random(5) < 0.5
        return Changes(
            brightness=rng.uniform(-self.brightness, self.brightness) if made[0] else 0.0,
            contrast=rng.uniform(*self.contrast) if made[1] else 1.0,
            saturation=rng.uniform(*self.saturation) if made[2] else 1.0,
            hue=rng.uniform(-self.hue, self.hue) if made[3] else 0.0,
            contrast_first=bool(made[4]),
        )


@dataclass(frozen=True)
class Changes:
    brightness: float
    contrast: float
    saturation: float
    hue: float
    contrast_first: bool

    def contrasts(self) -> tuple[float, float]:
        """The gains before and after the changes of saturation and hue."""
        return (self.contrast, 1.0) if self.contrast_first else (1.0, self.contrast)

    def jitter(self, hue: float) -> np.ndarray:
        """For `color_kernels`, with the hue in the kernel's own units."""
        before, after = self.contrasts()
        return np.array([self.brightness, before, self.saturation, hue, after], np.float32)


@dataclass(frozen=True)
class Photometric(ColorJitter):
    swap_channels: bool = True

    def apply(self, plan: Plan, context: Context) -> Plan:
        changes = self.draw(context.rng)
        swapped = self.swap_channels and context.rng.random() < 0.5
        order = context.rng.permutation(3).tolist() if swapped else [0, 1, 2]
        return plan.recolored(Distortion(changes, order))


@dataclass(frozen=True)
class Distortion:
    """In floating point, with hue in degrees, and clipped to bytes only at the end."""

    changes: Changes
    order: list[int]  # of the channels

    def __call__(self, pixels: np.ndarray) -> None:
        color_kernels.in_floats(pixels, self.changes.jitter(self.changes.hue % 360))
        if self.order != [0, 1, 2]:
            pixels[:] = pixels[self.order]
