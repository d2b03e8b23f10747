"""Four samples, which meet with a corner each at a random point."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from segrecord.core.tasks import Task
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.steps.affine import Affine
from segrecord.pipeline.steps.base import GRAY, Context, Size, SizedStep, Step, check_probability, to_color


@dataclass(frozen=True)
class Mosaic(SizedStep):
    """The mosaic is twice as wide and high as its parts. Its middle shows, unless an affine step follows."""

    # Segments and tracks are numbered within one image or video, so those of two parts would merge.
    TASKS: ClassVar[tuple[Task, ...]] = tuple(
        task for task in Task if not task.has_segments | task.has_tracks
    )

    prob: float = 1.0
    color: tuple[float, float, float] = GRAY
    whole: bool = field(default=False, compare=False)  # not a key: see `followed_by`

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability(self.prob)
        to_color(self.color)

    def apply(self, plan: Plan, context: Context) -> Plan:
        chance, across, down = context.rng.random(3).tolist()
        own = plan.rescaled(self.width, self.height)
        if chance >= self.prob:
            parts = [
                self._placed(own, (2 * self.width - own.width) // 2, (2 * self.height - own.height) // 2)
            ]
        else:
            x, y = int((0.5 + across) * self.width), int((0.5 + down) * self.height)
            right, below, last = (context.another().rescaled(self.width, self.height) for _ in range(3))
            parts = [
                self._placed(own, x - own.width, y - own.height),
                self._placed(right, x, y - right.height),
                self._placed(below, x - below.width, y),
                self._placed(last, x, y),
            ]
        return Plan.side_by_side(parts, to_color(self.color)).with_layers(
            lambda layer: layer._replace(tight=True)
        )

    def size_after(self, size: Size) -> Size:
        return (2 * self.height, 2 * self.width) if self.whole else (self.height, self.width)

    def images_after(self, images: int) -> int:
        return 4 * images

    def keeps_place(self) -> bool:
        return False

    def followed_by(self, later: Sequence[Step]) -> Step:
        for step in later:
            if isinstance(step, Affine):
                return replace(self, whole=True)
            if step.size_after((1, 1)) != (1, 1):
                break
        return self

    def _placed(self, part: Plan, left: int, top: int) -> Plan:
        if self.whole:
            return part.cropped(-left, -top, 2 * self.width, 2 * self.height)
        return part.cropped(self.width // 2 - left, self.height // 2 - top, self.width, self.height)
