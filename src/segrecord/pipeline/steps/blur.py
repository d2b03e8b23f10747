"""A box blur of a random size."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render import blur_kernels
from segrecord.pipeline.steps.base import Context, Step, check_probability, check_range

_MAX_SIZE = 99


@dataclass(frozen=True)
class Blur(Step):
    prob: float = 0.5
    size: tuple[int, int] = (3, 7)  # in pixels of the finished canvas

    def __post_init__(self) -> None:
        check_probability(self.prob)
        check_range(self, "size", 1, _MAX_SIZE)
        if not self._sizes():
            raise ValueError(f"size must include an odd number, and {list(self.size)} has none")

    def apply(self, plan: Plan, context: Context) -> Plan:
        chance, drawn = context.rng.random(2).tolist()
        if chance >= self.prob:
            return plan
        sizes = self._sizes()
        return plan.filtered(BoxBlur(sizes[int(drawn * len(sizes))]))

    def _sizes(self) -> range:
        return range(self.size[0] | 1, self.size[1] + 1, 2)


@dataclass(frozen=True)
class BoxBlur:
    """The mean of a square around each pixel. The image is mirrored at its edges, as in `cv2.blur`."""

    size: int

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return blur_kernels.box_blur(image.reshape(len(image), -1), self.size).reshape(image.shape)
