"""What a step is: frozen options that draw their random numbers and edit a Plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Optional, Union

import numpy as np

from segrecord.config.output import OutputOptions
from segrecord.config.typed import BadValue, within
from segrecord.core.bands import LARGEST_VALUE, RGB, Bands
from segrecord.core.labels import LabelSpace
from segrecord.core.limits import MAX_PIXELS
from segrecord.core.tasks import Task
from segrecord.pipeline.plan import Color, Plan

Size = Optional[tuple[int, int]]  # height and width; None where it differs from sample to sample
FillColor = Union[float, tuple[float, ...], None]  # a step's option; see `StepContext.color`

MAX_STEP_SIDE = 1_000_000  # The kernels keep tables for each column and row.
MAX_RATIO = 100  # of any factor by which a step multiplies sizes or colors
BLACK, GRAY = (0, 0, 0), (114, 114, 114)  # The second is what YOLO models are padded with.
_FOR_RGB = OutputOptions()


class RenderedFrame(NamedTuple):
    """One frame of a plan, as whole arrays."""

    image: np.ndarray  # [H, W, bands], in the type that is stored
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
    output: OutputOptions = _FOR_RGB

    def color(self, stated: FillColor, usual: Color) -> Color:
        """What to fill with, before normalising. Unless it is stated, it is `usual` for RGB, or the mean."""
        bands = self.output.stored_bands
        if stated is None:
            return usual if bands == RGB else tuple(self.output.band_levels()[0].tolist())
        values = stated if isinstance(stated, tuple) else (stated,) * bands.number
        return tuple(map(round, values)) if bands == RGB else values


class Step:
    """Subclasses are frozen dataclasses, whose fields are the step's keys in a config."""

    TASKS: ClassVar[tuple[Task, ...]] = tuple(Task)
    CROPS: ClassVar[bool] = False  # whether it is there to leave out a part of the sample
    NEEDS_RGB: ClassVar[bool] = False  # whether it has a meaning only for 8-bit RGB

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


def check_color(color: FillColor, bands: Bands) -> None:
    if color is None:
        return
    values = color if isinstance(color, tuple) else (color,) * bands.number
    low, high = (0, 255) if bands.dtype == "uint8" else (-LARGEST_VALUE, LARGEST_VALUE)
    if len(values) != bands.number or min(values) < low or max(values) > high:
        wanted = "red, green and blue" if bands == RGB else f"one number, or one for each of {bands}"
        raise BadValue("color", f"must be {wanted}{' from 0 to 255' * (high == 255)}, not {list(values)}")
