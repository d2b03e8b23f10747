"""Composing the image: fills, layers and groups, from the bottom up, on a canvas of planes [planes, H, W].

What depends on the kind of pixel is left to a subclass of `Painter`: `rgb` has the one for 8-bit RGB, and
`bands` the one for all else. An *area* is int32 [R, 4] rectangles of the canvas, as in `mask_kernels`.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator

import numpy as np

from segrecord.core.kernels import kernel
from segrecord.pipeline import geometry
from segrecord.pipeline.geometry import Rect
from segrecord.pipeline.plan import Axis, Drawable, Fill, Filter, Group, Layer, Plan
from segrecord.pipeline.render import warp_kernels
from segrecord.pipeline.render.objects import project

Draw = Callable[[np.ndarray], None]  # writes into the array that it is given

_BAND = 32  # rows that are transposed together


class Painter(abc.ABC):
    """Draws the image of any Plan. Threads may share it."""

    planes: int  # of the canvas
    dtype: np.dtype
    shares_decoding = True  # Layers that show one image may decode it once, whole.

    @abc.abstractmethod
    def prepare(self, plan: Plan, frame: int) -> list[Draw]:
        """The calls that write one frame into a batch's slot. Float16 is given to them as uint16 bits."""

    @abc.abstractmethod
    def pixels(self, plan: Plan, frame: int) -> np.ndarray:
        """[H, W, bands] with all stored bands in their own type, for a step that needs pixels."""

    @abc.abstractmethod
    def color(self, fill: Fill) -> np.ndarray:
        """A value for each plane, with the fill's color changes."""

    @abc.abstractmethod
    def recolor(self, part: Drawable, planes: np.ndarray) -> None: ...

    @abc.abstractmethod
    def filter(self, function: Filter, planes: np.ndarray) -> None: ...

    @abc.abstractmethod
    def draw_upright(self, layer: Layer, frame: int, canvas: np.ndarray) -> None:
        """Draw a layer that has no warp, with its color changes."""

    @abc.abstractmethod
    def draw_warped(self, layer: Layer, frame: int, runs: np.ndarray, canvas: np.ndarray) -> None:
        """Fill some runs of the canvas, bilinearly and without the layer's color changes."""

    def empty(self, height: int, width: int) -> np.ndarray:
        return np.empty((self.planes, height, width), self.dtype)

    def composed(self, plan: Plan, frame: int) -> np.ndarray:
        canvas = self.empty(plan.height, plan.width)
        self._compose(plan, frame, canvas)
        return canvas

    def _compose(self, plan: Plan, frame: int, canvas: np.ndarray) -> None:
        for fill in reversed(plan.fills):
            _fill_area(_visible_area(fill), self.color(fill), canvas)
        for layer in plan.layers:
            if geometry.is_empty(layer.rect()):
                continue
            if isinstance(layer, Group):
                self._draw_group(layer, frame, canvas)
                continue
            if self.shares_decoding:
                layer.frames[frame].decode_if_shared()
            if layer.chosen is None and _keeps_axes(layer):
                self._draw_along_axes(layer, frame, canvas)
            elif len(area := _visible_area(layer) if layer.chosen is None else project(layer).rects):
                self._draw_area(layer, frame, area, canvas)

    def _draw_along_axes(self, layer: Layer, frame: int, canvas: np.ndarray) -> None:
        """The pixels of a transposed layer are those of the upright image, with its interpolation."""
        if layer.warp is None:
            self.draw_upright(layer, frame, canvas)
            return
        rect = x0, y0, x1, y1 = layer.rect()
        alone, upright = cropped_to(layer, rect), self.empty(x1 - x0, y1 - y0)
        self.draw_upright(alone._replace(x=alone.y, y=alone.x, warp=None), frame, upright)
        _transpose_planes(upright, (x0, y0), canvas)

    def _draw_area(self, layer: Layer, frame: int, area: np.ndarray, canvas: np.ndarray) -> None:
        """Draw a layer only within an area that is no rectangle."""
        if not _keeps_axes(layer) and not layer.recolors:
            self.draw_warped(layer, frame, area, canvas)
            return
        rect = x0, y0, x1, y1 = _bounding_rect(area)
        planes = self.empty(y1 - y0, x1 - x0)
        if _keeps_axes(layer):
            self._draw_along_axes(cropped_to(layer, rect), frame, planes)
        else:
            self.draw_warped(
                cropped_to(layer, rect), frame, area - np.array([x0, y0, x0, y0], np.int32), planes
            )
            self.recolor(layer, planes)
        _copy_area(planes, (x0, y0), area, canvas)

    def _draw_group(self, group: Group, frame: int, canvas: np.ndarray) -> None:
        """Each plan starts from what lies beneath, which a filter sees around a turned group."""
        x0, y0, x1, y1 = group.rect()
        in_place = group.warp is None and canvas.shape[1:] == (y1 - y0, x1 - x0)
        drawn: list[np.ndarray] = []
        for plan in group.plans:
            if in_place:
                drawn.append(np.empty_like(canvas) if drawn else canvas)
            else:
                drawn.append(canvas[:, y0:y1, x0:x1].copy())
                plan = plan.cropped(x0, y0, x1 - x0, y1 - y0)
            self._compose(plan, frame, drawn[-1])
        planes = drawn[0]
        if len(drawn) > 1:
            _blend(planes.reshape(-1), drawn[1].reshape(-1), np.float32(group.share))
        if group.filter is not None:
            self.filter(group.filter, planes)
        self.recolor(group, planes)
        if not in_place:
            _copy_area(planes, (x0, y0), _visible_area(group), canvas)


def pads_around(layer: Layer, plan: Plan) -> Iterator[tuple[Rect, Rect, Fill]]:
    """The inner and the outer rectangle of each fill that shows around a plan's only layer."""
    inner = layer.rect()
    for fill in plan.fills:
        if (outer := fill.rect()) != inner:
            yield inner, outer, fill
        inner = outer


def is_only_moved(layer: Layer) -> bool:
    """Whether a layer's axes only shift by whole pixels and mirror, so that nothing is interpolated."""
    x, y = layer.x, layer.y
    return abs(x.scale) == abs(y.scale) == 1 and x.offset % 1 == y.offset % 1 == 0


def cropped_to(layer: Layer, rect: Rect) -> Layer:
    """The layer on a canvas that is just this rectangle."""
    x0, y0, x1, y1 = rect
    return layer._replace(x=layer.x.then(1.0, -x0, x1 - x0), y=layer.y.then(1.0, -y0, y1 - y0))


def first_read(axis: Axis, start: int, end: int) -> int:
    """The lowest source pixel under these canvas pixels, on an axis that only shifts or mirrors."""
    return int(axis.offset - end if axis.scale < 0 else start - axis.offset)


def _visible_area(part: Drawable) -> np.ndarray:
    """int32 [R, 4]: rectangles that make up the pixels in which a layer, a fill or a group shows."""
    if part.warp is None:
        return np.array([part.rect()], np.int32)
    return warp_kernels.visible_runs(geometry.canvas_forms(part.x, part.y, part.warp), part.rect())


def _keeps_axes(layer: Layer) -> bool:
    return layer.warp is None or geometry.only_transposes(layer.warp)


def _bounding_rect(area: np.ndarray) -> Rect:
    return int(area[:, 0].min()), int(area[:, 1].min()), int(area[:, 2].max()), int(area[:, 3].max())


@kernel
def _fill_area(area: np.ndarray, color: np.ndarray, out: np.ndarray) -> None:
    for plane in range(len(out)):
        for rect in area:
            for y in range(rect[1], rect[3]):
                out[plane, y, rect[0] : rect[2]] = color[plane]


@kernel
def _copy_area(source: np.ndarray, corner: tuple[int, int], area: np.ndarray, out: np.ndarray) -> None:
    """Fill an area from planes whose top left lies at `corner` of the canvas."""
    left, top = corner
    for plane in range(len(out)):
        for rect in area:
            for y in range(rect[1], rect[3]):
                row, target = source[plane, y - top, rect[0] - left :], out[plane, y, rect[0] : rect[2]]
                for x in range(len(target)):
                    target[x] = row[x]


@kernel
def _transpose_planes(source: np.ndarray, corner: tuple[int, int], out: np.ndarray) -> None:
    """Lay planes on the canvas with rows as columns, in bands that stay in the processor's cache."""
    (left, top), (_, width, height) = corner, source.shape
    for plane in range(len(out)):
        for first in range(0, width, _BAND):
            band = source[plane, first : first + _BAND]
            for y in range(height):
                target = out[plane, top + y, left + first :]
                for x in range(len(band)):
                    target[x] = band[x, y]


@kernel
def _blend(first: np.ndarray, second: np.ndarray, share: np.float32) -> None:
    """Mix flat arrays of bytes or of float32 into the first."""
    rest = np.float32(1) - share
    if first.itemsize == 1:
        for n in range(len(first)):
            first[n] = np.int32(np.float32(first[n]) * share + np.float32(second[n]) * rest + np.float32(0.5))
    else:
        for n in range(len(first)):
            first[n] = first[n] * share + second[n] * rest
