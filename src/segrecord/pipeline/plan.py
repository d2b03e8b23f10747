"""The Plan: what the steps decided for one sample, before any pixel is touched."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from segrecord.core.record import Record
from segrecord.store import codecs

Interpolation = Literal["linear", "nearest", "cubic", "area"]
Color = tuple[int, int, int]
Recolor = Callable[[np.ndarray], None]  # changes uint8 RGB [3, N] in place, pixel by pixel
Rect = tuple[int, int, int, int]  # x0, y0, x1, y1

# A pixel centre can fall exactly on the border of two source pixels. It then reads the later one, and a
# flip mirrors that. The nudge is far above float64's error and far below 1/(2 × width), the next gap.
_NUDGE = 1e-7


class Axis(NamedTuple):
    """One dimension of a map: canvas = source × scale + offset, visible from `start` to `end`."""

    scale: float
    offset: float
    start: float
    end: float
    nudge: float = _NUDGE

    @classmethod
    def whole(cls, length: int) -> Axis:
        return cls(1.0, 0.0, 0.0, float(length))

    def then(self, scale: float, offset: float, length: int) -> Axis:
        """This map followed by another, onto a canvas of this length."""
        start, end = self.start * scale + offset, self.end * scale + offset
        if scale < 0:
            start, end = end, start
        nudge = self.nudge * scale if abs(scale) == 1 else _NUDGE
        start, end = min(max(start, 0.0), length), min(max(end, 0.0), length)
        return Axis(self.scale * scale, self.offset * scale + offset, start, end, nudge)

    def pixels(self) -> tuple[int, int]:
        """The range of canvas pixels whose centres are visible."""
        return math.ceil(self.start - 0.5 - self.nudge), math.ceil(self.end - 0.5 - self.nudge)

    def borders(self) -> tuple[float, float, float, float]:
        """(a, b, low, high): source border s lies at canvas border clip(ceil(a × s + b), low, high)."""
        low, high = self.pixels()
        return self.scale, self.offset - 0.5 - self.nudge, float(low), float(high)

    def source_range(self, length: int, margin: int) -> tuple[int, int]:
        """The source pixels that are visible, and `margin` more on each side."""
        first, last = sorted(((self.start - self.offset) / self.scale, (self.end - self.offset) / self.scale))
        return max(math.floor(first) - margin, 0), min(math.ceil(last) + margin, length)


class Frame:
    """A record, and its label map once anything has needed it."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self._label_map: np.ndarray | None = None

    def label_map(self) -> np.ndarray | None:
        if self._label_map is None:
            self._label_map = codecs.decode_label_map(self.record)
        return self._label_map

    def take_label_map(self) -> np.ndarray | None:
        """For its last use, so that the next frame of a clip can have the same memory."""
        label_map, self._label_map = self.label_map(), None
        return label_map


class Layer(NamedTuple):
    """An image, or every frame of a clip, and where it lies on the canvas."""

    frames: tuple[Frame, ...]
    x: Axis
    y: Axis
    interpolation: Interpolation = "linear"
    recolors: tuple[Recolor, ...] = ()
    chosen: np.ndarray | None = None  # of a pasted layer: the objects, which are all that shows of it

    def rect(self) -> Rect:
        return _rect(self.x, self.y)


class Fill(NamedTuple):
    """A rectangle of one color, seen around the image and around the fills before it."""

    x: Axis
    y: Axis
    color: Color

    def rect(self) -> Rect:
        return _rect(self.x, self.y)


class Origin(NamedTuple):
    """The stored image's size and place on the canvas. It outlives a render in mid-list."""

    height: int
    width: int
    x: Axis
    y: Axis


class Plan(NamedTuple):
    width: int
    height: int
    layers: tuple[Layer, ...]  # the image, then whatever was pasted over it
    fills: tuple[Fill, ...]
    origin: Origin

    @classmethod
    def of(cls, records: Sequence[Record]) -> Plan:
        """The plan that changes nothing."""
        height, width = records[0].height, records[0].width
        x, y = Axis.whole(width), Axis.whole(height)
        layer = Layer(tuple(map(Frame, records)), x, y)
        return cls(width, height, (layer,), (), Origin(height, width, x, y))

    def resized(self, width: int, height: int, interpolation: Interpolation = "linear") -> Plan:
        width, height = max(width, 1), max(height, 1)
        moved = self._moved((width / self.width, 0.0, width), (height / self.height, 0.0, height))
        if interpolation == self.layers[0].interpolation:
            return moved
        return moved._replace(
            layers=tuple(each._replace(interpolation=interpolation) for each in moved.layers)
        )

    def scaled(self, factor: float, interpolation: Interpolation) -> Plan:
        """Resized by one factor, with sizes rounded as in mmcv."""
        return self.resized(int(self.width * factor + 0.5), int(self.height * factor + 0.5), interpolation)

    def cropped(self, left: int, top: int, width: int, height: int) -> Plan:
        return self._moved((1.0, -left, width), (1.0, -top, height))

    def padded(self, left: int, top: int, width: int, height: int, color: Color) -> Plan:
        """Placed at (left, top) on a larger canvas."""
        moved = self._moved((1.0, left, width), (1.0, top, height))
        inner = moved.fills[:-1] if moved.fills and moved.fills[-1].color == color else moved.fills
        return moved._replace(fills=(*inner, Fill(Axis.whole(width), Axis.whole(height), color)))

    def flipped(self) -> Plan:
        return self._moved((-1.0, self.width, self.width), (1.0, 0.0, self.height))

    def recolored(self, recolor: Recolor) -> Plan:
        """With a change of color to all that is on the canvas so far."""
        layers = tuple(each._replace(recolors=(*each.recolors, recolor)) for each in self.layers)
        if not self.fills:
            return self._replace(layers=layers)
        colors = np.array([each.color for each in self.fills], np.uint8).T.copy()
        recolor(colors)
        fills = tuple(each._replace(color=tuple(new)) for each, new in zip(self.fills, colors.T.tolist()))
        return self._replace(layers=layers, fills=fills)

    def _moved(self, x: tuple[float, float, int], y: tuple[float, float, int]) -> Plan:
        """Through a map of (scale, offset, new length) along each axis."""
        layers = [Layer(each.frames, each.x.then(*x), each.y.then(*y), *each[3:]) for each in self.layers]
        fills = [Fill(each.x.then(*x), each.y.then(*y), each.color) for each in self.fills]
        height, width, origin_x, origin_y = self.origin
        origin = Origin(height, width, origin_x.then(*x), origin_y.then(*y))
        return Plan(x[2], y[2], tuple(layers), tuple(fills), origin)


def _rect(x: Axis, y: Axis) -> Rect:
    (x0, x1), (y0, y1) = x.pixels(), y.pixels()
    return x0, y0, x1, y1
