"""The Plan: what the steps decided for one sample, before any pixel is touched.

A Plan is a canvas with fills at the bottom and layers over them. Each has an affine map to the canvas (see
`geometry`), and a step that moves the canvas only edits those maps. So an image is resampled once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Union

import numpy as np

from segrecord.core.record import Record
from segrecord.pipeline import geometry
from segrecord.pipeline.frames import SourceFrame
from segrecord.pipeline.geometry import Axis, Rect, Warp

Interpolation = Literal["linear", "nearest", "cubic", "area"]
Color = tuple[float, ...]  # a value for each stored band
Recolor = Callable[[np.ndarray], None]  # changes planes [bands, N] in place, pixel by pixel
Filter = Callable[[np.ndarray], np.ndarray]  # from [H, W, bands] to the same shape
Move = tuple[float, float, int]  # along one axis: the scale, the offset and the canvas's new length


class Layer(NamedTuple):
    """An image, or every frame of a clip, and where it lies on the canvas."""

    frames: tuple[SourceFrame, ...]
    x: Axis
    y: Axis
    warp: Warp = None
    recolors: tuple[Recolor, ...] = ()
    interpolation: Interpolation = "linear"
    chosen: np.ndarray | None = None  # of a pasted layer: the objects, which are all that shows of it
    dropped: tuple[int, ...] = ()  # objects that stay in the image and get no label
    tight: bool = False  # whether boxes come from the masks on the canvas, and not from the record's boxes

    def rect(self) -> Rect:
        return geometry.rect_of(self.x, self.y)


class Fill(NamedTuple):
    """An area of one color."""

    color: Color
    x: Axis
    y: Axis
    warp: Warp = None
    recolors: tuple[Recolor, ...] = ()

    def rect(self) -> Rect:
        return geometry.rect_of(self.x, self.y)


class Group(NamedTuple):
    """A layer that is drawn from a plan, or from a blend of two. They move with the canvas that holds it."""

    plans: tuple[Plan, ...]
    x: Axis
    y: Axis
    warp: Warp = None
    recolors: tuple[Recolor, ...] = ()  # after the blend or the filter
    share: float = 1.0  # of the first plan in the blend
    filter: Filter | None = None

    def rect(self) -> Rect:
        return geometry.rect_of(self.x, self.y)


class Origin(NamedTuple):
    """What `image_shape` describes: a height and a width, and their place on the canvas."""

    size: tuple[int, int]
    x: Axis
    y: Axis


Drawable = Union[Layer, Fill, Group]


class Plan(NamedTuple):
    width: int
    height: int
    layers: tuple[Layer | Group, ...]  # the lowest first; only pasted ones overlap others
    fills: tuple[Fill, ...] = ()  # the highest first
    origin: Origin | None = None  # unless it is the first layer's image

    @classmethod
    def of(cls, records: Sequence[Record]) -> Plan:
        """The plan that changes nothing."""
        height, width = records[0].height, records[0].width
        return cls(
            width, height, (Layer(tuple(map(SourceFrame, records)), Axis.whole(width), Axis.whole(height)),)
        )

    @classmethod
    def side_by_side(cls, plans: Sequence[Plan], color: Color) -> Plan:
        """Plans on canvases of one size, which cover different parts of it, on a background."""
        width, height = plans[0].width, plans[0].height
        layers = tuple(layer for plan in plans for layer in plan.layers)
        fills = tuple(fill for plan in plans for fill in plan.fills)
        return cls(width, height, layers, fills)._on(color)._from_here()

    @property
    def first(self) -> Layer:
        """The layer of the sample's own image."""
        layer = self.layers[0]
        return layer.plans[0].first if isinstance(layer, Group) else layer

    def image_layers(self) -> list[Layer]:
        """All layers of images, the lowest first, with the color changes of the groups that they are in."""
        layers: list[Layer] = []
        for part in self.layers:
            if isinstance(part, Layer):
                layers.append(part)
            else:
                inner = (layer for plan in part.plans for layer in plan.image_layers())
                layers += [layer._replace(recolors=layer.recolors + part.recolors) for layer in inner]
        return layers

    def placement(self) -> Origin:
        """The stored image's place on the canvas, or after a step that has none, that step's canvas's."""
        if self.origin is not None:
            return self.origin
        layer = self.first
        return Origin((layer.frames[0].record.height, layer.frames[0].record.width), layer.x, layer.y)

    def resized(self, width: int, height: int, interpolation: Interpolation = "linear") -> Plan:
        width, height = max(width, 1), max(height, 1)
        moved = self
        if (width, height) != (self.width, self.height):
            moved = self.moved((width / self.width, 0.0, width), (height / self.height, 0.0, height))
        if interpolation == self.first.interpolation:
            return moved
        return moved.with_layers(lambda layer: layer._replace(interpolation=interpolation))

    def scaled(self, factor: float, interpolation: Interpolation) -> Plan:
        """Resized by one factor."""
        return self.resized(*scaled_sides(self.width, self.height, factor), interpolation)

    def rescaled(self, width: int, height: int, interpolation: Interpolation = "linear") -> Plan:
        """Resized to the largest size that fits, in the same proportions."""
        return self.scaled(min(width / self.width, height / self.height), interpolation)

    def cropped(self, left: int, top: int, width: int, height: int) -> Plan:
        return self.moved((1.0, -left, width), (1.0, -top, height))

    def padded(self, left: int, top: int, width: int, height: int, color: Color) -> Plan:
        """Placed at (left, top) on a larger canvas."""
        if width == self.width and height == self.height:
            return self
        return self.moved((1.0, left, width), (1.0, top, height))._on(color)

    def flipped(self, vertically: bool = False) -> Plan:
        if vertically:
            return self.moved((1.0, 0.0, self.width), (-1.0, self.height, self.height))
        return self.moved((-1.0, self.width, self.width), (1.0, 0.0, self.height))

    def turned(self, quarters: int) -> Plan:
        """Turned anticlockwise, as by `np.rot90`."""
        if quarters % 2 == 0:
            return self.flipped().flipped(True) if quarters % 4 else self
        swapped = self._remapped(
            lambda part: (part.y, part.x, geometry.transposed(part.warp)), self.height, self.width
        )
        return swapped.flipped(quarters % 4 == 1)._from_here()

    def warped(self, matrix: np.ndarray, width: int, height: int, color: Color) -> Plan:
        """Through a 3 × 3 affine matrix, onto a canvas of this color."""
        (scale_x, shear_x, left), (shear_y, scale_y, top) = matrix[:2].tolist()
        if shear_x == shear_y == 0:
            return self.moved((scale_x, left, width), (scale_y, top, height))._on(color)
        moved = self._remapped(
            lambda part: geometry.warped(part.x, part.y, part.warp, matrix, (width, height)), width, height
        )
        return moved._on(color)._from_here()

    def moved(self, x: Move, y: Move) -> Plan:
        """Through a map that only scales, mirrors and shifts. What it uncovers stays empty."""
        _, _, layers, fills, origin = self
        return Plan(
            x[2],
            y[2],
            tuple([_moved(part, x, y) for part in layers]),
            fills and tuple([_moved(part, x, y) for part in fills]),
            origin and _moved(origin, x, y),
        )

    def recolored(self, recolor: Recolor) -> Plan:
        """With a change of color to all that is on the canvas so far."""
        plan = self._grouped(self) if len(self.layers) > 1 else self  # One pass is cheaper than several.
        layers, fills = (
            tuple([part._replace(recolors=(*part.recolors, recolor)) for part in parts])
            for parts in (plan.layers, plan.fills)
        )
        return Plan(plan.width, plan.height, layers, fills, plan.origin)  # type: ignore[arg-type]

    def filtered(self, function: Filter) -> Plan:
        """With a filter over all that is on the canvas so far. It runs after the one resampling."""
        return self._grouped(self, filter=function)

    def blended(self, other: Plan, share: float) -> Plan:
        """This plan times `share`, and another of its size times the rest. Both keep all their objects."""
        return self._grouped(self, other, share=share)._from_here()

    def with_layers(self, change: Callable[[Layer], Layer]) -> Plan:
        """With a change to each layer of an image."""
        layers = [
            change(part)
            if isinstance(part, Layer)
            else part._replace(plans=tuple(plan.with_layers(change) for plan in part.plans))
            for part in self.layers
        ]
        return self._replace(layers=tuple(layers))

    def _on(self, color: Color) -> Plan:
        """On a background that fills the canvas."""
        width, height, layers, fills, origin = self
        if fills and fills[-1].color == color and not fills[-1].recolors:
            fills = fills[:-1]
        return Plan(
            width, height, layers, (*fills, Fill(color, Axis.whole(width), Axis.whole(height))), origin
        )

    def _from_here(self) -> Plan:
        """With this canvas as its origin, since no one stored image can be mapped to it."""
        origin = Origin((self.height, self.width), Axis.whole(self.width), Axis.whole(self.height))
        return self._replace(origin=origin)

    def _grouped(self, *plans: Plan, **options: Any) -> Plan:
        group = Group(plans, Axis.whole(self.width), Axis.whole(self.height), **options)
        return Plan(self.width, self.height, (group,), (), self.origin)

    def _remapped(
        self, remap: Callable[[Drawable], tuple[Axis, Axis, Warp]], width: int, height: int
    ) -> Plan:
        def changed(part: Any) -> Any:
            content = part[0]
            if isinstance(part, Group):
                content = tuple(plan._remapped(remap, width, height) for plan in content)
            return part._make((content, *remap(part), *part[4:]))

        return Plan(width, height, tuple(map(changed, self.layers)), tuple(map(changed, self.fills)))


def scaled_sides(one: int, other: int, factor: float) -> tuple[int, int]:
    """Two sides times a factor, rounded as in mmcv."""
    return max(int(one * factor + 0.5), 1), max(int(other * factor + 0.5), 1)


def _moved(part: Any, x: Move, y: Move) -> Any:
    """A layer, a fill, a group or an origin: each is its content, its two axes and then the rest."""
    kind = type(part)
    content = tuple([plan.moved(x, y) for plan in part[0]]) if kind is Group else part[0]
    return tuple.__new__(kind, (content, part[1].then(*x), part[2].then(*y), *part[3:]))
