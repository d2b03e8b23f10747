"""Rendering the image: fills, layers and groups, from the bottom up."""

from __future__ import annotations

from functools import partial

import numpy as np

from segrecord.pipeline import geometry
from segrecord.pipeline.geometry import Rect
from segrecord.pipeline.plan import Color, Fill, Group, Layer, Plan
from segrecord.pipeline.render import canvas_kernels, pixel_kernels
from segrecord.pipeline.render.layers import BYTES, Draw, Normalization, prepare_layer, within
from segrecord.pipeline.render.shapes import project
from segrecord.pipeline.render.warps import draw_transposed, draw_warped, visible_area


def prepare_image(plan: Plan, frame: int, normalization: Normalization, reduced: bool) -> list[Draw]:
    """The calls that write one frame into [3, H, W]. Float16 is given to them as its bits, in uint16."""
    layer = plan.layers[0]
    if len(plan.layers) > 1 or not isinstance(layer, Layer) or layer.warp is not None:
        return [partial(_draw_composed, plan, frame, normalization, reduced)]
    # One upright image within its pads: each output value is written once.
    calls, inner = [prepare_layer(layer, frame, normalization, reduced)], layer.rect()
    for fill in plan.fills:
        if (outer := fill.rect()) != inner:
            calls.append(
                partial(pixel_kernels.surround_with_color, inner, outer, _color(fill), *normalization)
            )
        inner = outer
    return calls


def _draw_composed(
    plan: Plan, frame: int, normalization: Normalization, reduced: bool, out: np.ndarray
) -> None:
    canvas = np.empty((3, plan.height, plan.width), np.uint8)
    _compose(plan, frame, reduced, canvas)
    pixel_kernels.place_planes(canvas, (0, 0, plan.width, plan.height), *normalization, out)


def _compose(plan: Plan, frame: int, reduced: bool, canvas: np.ndarray) -> None:
    for fill in reversed(plan.fills):
        canvas_kernels.fill(visible_area(fill), _color(fill), canvas)
    for layer in plan.layers:
        if geometry.is_empty(layer.rect()):
            continue
        if isinstance(layer, Group):
            _draw_group(layer, frame, reduced, canvas)
        elif layer.chosen is None and (layer.warp is None or geometry.only_transposes(layer.warp)):
            _draw_upright(layer, frame, reduced, canvas)
        else:
            area = visible_area(layer) if layer.chosen is None else project(layer).rects
            if len(area):
                _draw_area(layer, frame, reduced, area, canvas)


def _draw_upright(layer: Layer, frame: int, reduced: bool, canvas: np.ndarray) -> None:
    if not reduced:
        layer.frames[frame].decode_if_shared()
    if layer.warp is None:
        prepare_layer(layer, frame, BYTES, reduced)(canvas)
    else:
        draw_transposed(layer, frame, reduced, canvas)


def _draw_area(layer: Layer, frame: int, reduced: bool, area: np.ndarray, canvas: np.ndarray) -> None:
    """Draw a layer only within an area that is no rectangle."""
    upright = layer.warp is None or geometry.only_transposes(layer.warp)
    if not upright and not layer.recolors:
        draw_warped(layer, frame, reduced, area, canvas)
        return
    rect = x0, y0, x1, y1 = _around(area)
    planes = np.empty((3, y1 - y0, x1 - x0), np.uint8)
    if upright:
        _draw_upright(within(layer, rect), frame, reduced, planes)
    else:
        draw_warped(within(layer, rect), frame, reduced, area - np.array([x0, y0, x0, y0], np.int32), planes)
        _recolor(layer, planes)
    canvas_kernels.copy(planes, (x0, y0), area, canvas)


def _draw_group(group: Group, frame: int, reduced: bool, canvas: np.ndarray) -> None:
    """Each plan starts from what lies beneath, which a filter sees around a group that is no rectangle."""
    x0, y0, x1, y1 = group.rect()
    in_place = group.warp is None and canvas.shape[1:] == (y1 - y0, x1 - x0)
    drawn: list[np.ndarray] = []
    for plan in group.plans:
        if in_place:
            drawn.append(np.empty_like(canvas) if drawn else canvas)
        else:
            drawn.append(canvas[:, y0:y1, x0:x1].copy())
            plan = plan.cropped(x0, y0, x1 - x0, y1 - y0)
        _compose(plan, frame, reduced, drawn[-1])
    planes = drawn[0]
    if len(drawn) > 1:
        canvas_kernels.blend(planes.reshape(-1), drawn[1].reshape(-1), np.float32(group.share))
    if group.filter is not None:
        planes[:] = group.filter(np.stack(list(planes), axis=-1)).transpose(2, 0, 1)
    _recolor(group, planes)
    if not in_place:
        canvas_kernels.copy(planes, (x0, y0), visible_area(group), canvas)


def _recolor(part: Layer | Fill | Group, planes: np.ndarray) -> None:
    for recolor in part.recolors:
        recolor(planes.reshape(3, -1))


def _color(fill: Fill) -> Color:
    if not fill.recolors:
        return fill.color
    pixel = np.array(fill.color, np.uint8)
    _recolor(fill, pixel)
    red, green, blue = pixel.tolist()
    return red, green, blue


def _around(area: np.ndarray) -> Rect:
    return int(area[:, 0].min()), int(area[:, 1].min()), int(area[:, 2].max()), int(area[:, 3].max())
