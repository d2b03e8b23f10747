"""A random rotation, scale, shear and shift about the centre, onto a canvas of a fixed size."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Optional

import numpy as np

from segrecord.config.typed import within
from segrecord.pipeline import geometry
from segrecord.pipeline.plan import Layer, Plan
from segrecord.pipeline.render.shapes import boxes_on_canvas
from segrecord.pipeline.steps.base import GRAY, Context, SizedStep, check_range, to_color


@dataclass(frozen=True)
class Affine(SizedStep):
    degrees: float = 0.0
    scale: tuple[float, float] = (0.5, 1.5)
    shear: float = 0.0  # in degrees
    translate: float = 0.1  # as a share of the new canvas
    color: tuple[float, float, float] = GRAY
    # An object keeps its label only if its new box passes these:
    min_side: float = 0.0  # in pixels
    min_area: float = 0.0  # as a share of its box before, scaled
    max_aspect: Optional[float] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        within(self, 0, 180, "degrees")
        check_range(self, "scale", 0.001)
        within(self, 0, 40, "shear")  # At 45 degrees both ways, the image collapses to a line.
        within(self, 0, 1, "translate", "min_area")
        within(self, 0, min(self.width, self.height) - 1, "min_side")
        if self.max_aspect is not None and self.max_aspect <= 1:
            raise ValueError(f"max_aspect must be above 1, not {self.max_aspect:g}")
        to_color(self.color)

    def apply(self, plan: Plan, context: Context) -> Plan:
        turn, size, shear_x, shear_y, across, down = context.rng.uniform(-1, 1, 6).tolist()
        scale = self.scale[0] + (size + 1) / 2 * (self.scale[1] - self.scale[0])
        angle = math.radians(turn * self.degrees)
        cos, sin = scale * math.cos(angle), scale * math.sin(angle)
        shear_x, shear_y = (math.tan(math.radians(each * self.shear)) for each in (shear_x, shear_y))
        a, b, c, d = cos - shear_x * sin, sin + shear_x * cos, shear_y * cos - sin, shear_y * sin + cos
        left = (0.5 + across * self.translate) * self.width - (a * plan.width + b * plan.height) / 2
        top = (0.5 + down * self.translate) * self.height - (c * plan.width + d * plan.height) / 2
        matrix = np.array([[a, b, left], [c, d, top], [0, 0, 1]])
        moved, before = (
            plan.warped(matrix, self.width, self.height, to_color(self.color)),
            iter(plan.image_layers()),
        )
        return moved.with_layers(lambda layer: self._labelled(layer, next(before), scale))

    def keeps_place(self) -> bool:
        return not (self.degrees or self.shear)

    def _labelled(self, layer: Layer, before: Layer, scale: float) -> Layer:
        """The moved layer, with boxes that fit its masks, and without the labels of what is barely left."""
        if not layer.tight or layer.interpolation != "linear":
            layer = layer._replace(tight=True, interpolation="linear")
        if not (self.min_side or self.min_area or self.max_aspect) or geometry.is_empty(layer.rect()):
            return layer
        sources, boxes = boxes_on_canvas(layer)
        areas = {}
        if self.min_area and len(sources):
            earlier, (x0, y0, x1, y1) = (each.T for each in boxes_on_canvas(before))
            areas = dict(zip(earlier.tolist(), ((x1 - x0) * (y1 - y0)).tolist()))
        dropped = tuple(
            source
            for source, (x0, y0, x1, y1) in zip(sources.tolist(), boxes.tolist())
            if not self._passes(x1 - x0, y1 - y0, areas.get(source, 0.0) * scale**2)
        )
        return layer._replace(dropped=layer.dropped + dropped) if dropped else layer

    def _passes(self, width: float, height: float, whole_area: float) -> bool:
        short, long = sorted((width, height))
        slim = self.max_aspect is not None and long >= self.max_aspect * short
        return short > self.min_side and width * height > self.min_area * whole_area and not slim
