"""What a step is: frozen options that draw their random numbers and edit a Plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Optional

import numpy as np

from segrecord.config.typed import BadValue, within
from segrecord.core.labels import LabelSpace
from segrecord.core.limits import MAX_PIXELS
from segrecord.core.tasks import Task
from segrecord.pipeline.plan import Color, Plan

Size = Optional[tuple[int, int]]  # height and width; None where it differs from sample to sample

MAX_STEP_SIDE = 1_000_000  # The kernels keep tables for each column and row.
MAX_RATIO = 100  # of any factor by which a step multiplies sizes or colors
GRAY = (114.0, 114.0, 114.0)  # what YOLO models are padded with


class RenderedFrame(NamedTuple):
    """One frame of a plan, as whole arrays."""

    image: np.ndarray  # uint8 RGB [H, W, 3]
    label_map: np.ndarray | None  # int32 [H, W]
    boxes: np.ndarray  # float64 [N, 4], xyxy
    labels: np.ndarray
    crowd: np.ndarray
    masks: np.ndarray  # bool [N, H, W]


class StepContext(NamedTuple):
    """What a step may draw on."""

    rng: np.random.Generator  # this sample's own
    labels: LabelSpace
    another: Callable[[], Plan]  # a random further sample, taken through the steps before this one
    render: Callable[[Plan, int], RenderedFrame]  # a frame of a plan, by the config's engine
    room: int | None = None  # the most objects that combining samples may lead to, if that is limited


class Step:
    """Subclasses are frozen dataclasses, whose fields are the step's keys in a config."""

    TASKS: ClassVar[tuple[Task, ...]] = tuple(Task)
    CROPS: ClassVar[bool] = False  # whether it is there to leave out a part of the sample

    def apply(self, plan: Plan, context: StepContext) -> Plan:
        raise NotImplementedError

    def size_after(self, size: Size) -> Size:
        """The size that the steps aim at, after this one."""
        return size

    def sizes_from(self, height: int, width: int) -> list[tuple[int, int]]:
        """The extreme sizes that this step can give a canvas of this size, as far as they are known."""
        size = self.size_after((height, width))
        return [size] if size else []

    def images_after(self, images: int) -> int:
        """The most images that a sample is made of, after this step."""
        return images

    def keeps_place(self) -> bool:
        """Whether `image_shape` still says where the stored image lies, as evaluation needs."""
        return True

    def followed_by(self, later: Sequence[Step]) -> Step:
        """This step, fitted to those that come after it."""
        return self

    def for_labels(self, labels: LabelSpace) -> Step:
        """This step, fitted to the records' classes. Raises `BadValue`."""
        return self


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
        if not 1 <= side <= MAX_STEP_SIDE or side != int(side):
            raise BadValue(
                name, f"must be a whole number of pixels from 1 to {MAX_STEP_SIDE:,}, not {side:g}"
            )
    if width * height > MAX_PIXELS:
        raise BadValue("width", f"× height is past the limit of {MAX_PIXELS:,} pixels")


def check_probability(prob: float) -> None:
    if not 0 <= prob <= 1:
        raise BadValue("prob", f"must be from 0 to 1, not {prob:g}")


def check_range(step: Step, name: str, least: float, most: float = MAX_RATIO) -> None:
    within(step, least, most, name)
    low, high = getattr(step, name)
    if low > high:
        raise BadValue(name, f"must be [low, high], not [{low:g}, {high:g}]")


def to_color(color: tuple[float, float, float]) -> Color:
    """Whole RGB values, since a pad is drawn before normalising."""
    if min(color) < 0 or max(color) > 255:
        raise BadValue("color", f"must be red, green and blue from 0 to 255, not {list(color)}")
    return round(color[0]), round(color[1]), round(color[2])
