"""Rendering the image: fills, layers and groups, from the bottom up.

One upright image within its pads goes straight into the batch. Anything else is first composed on a canvas
of uint8 [3, H, W]. An *area* is int32 [R, 4] rectangles of that canvas, as a shape is in `mask_kernels`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from segrecord.config.experiment import OutputOptions
from segrecord.core.kernels import kernel
from segrecord.core.record import Encoded, Record
from segrecord.pipeline import frames, geometry
from segrecord.pipeline.geometry import Rect
from segrecord.pipeline.plan import Axis, Color, Drawable, Fill, Group, Layer, Plan
from segrecord.pipeline.render import filters, pixel_kernels, warp_kernels
from segrecord.pipeline.render.objects import project
from segrecord.store import codecs

Draw = Callable[[np.ndarray], None]  # writes into the array that it is given

_BAND = 32  # rows that are transposed together


class Normalization(NamedTuple):
    """How a byte of each channel becomes an output value."""

    channels: tuple[int, int, int]
    levels: np.ndarray  # float32 [3, 2]: each plane's mean, and 1 / std

    @classmethod
    def of(cls, output: OutputOptions) -> Normalization:
        levels = np.array([(mean, 1 / std) for mean, std in zip(output.mean, output.std)], np.float32)
        return cls((0, 1, 2) if output.channels == "rgb" else (2, 1, 0), levels)


BYTES = Normalization.of(OutputOptions(dtype="uint8"))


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
        _fill_area(_visible_area(fill), _color(fill), canvas)
    for layer in plan.layers:
        if geometry.is_empty(layer.rect()):
            continue
        if isinstance(layer, Group):
            _draw_group(layer, frame, reduced, canvas)
        elif layer.chosen is None and (layer.warp is None or geometry.only_transposes(layer.warp)):
            _draw_upright(layer, frame, reduced, canvas)
        else:
            area = _visible_area(layer) if layer.chosen is None else project(layer).rects
            if len(area):
                _draw_area(layer, frame, reduced, area, canvas)


def _draw_upright(layer: Layer, frame: int, reduced: bool, canvas: np.ndarray) -> None:
    if not reduced:
        layer.frames[frame].decode_if_shared()
    if layer.warp is None:
        prepare_layer(layer, frame, BYTES, reduced)(canvas)
    else:
        _draw_transposed(layer, frame, reduced, canvas)


def _draw_area(layer: Layer, frame: int, reduced: bool, area: np.ndarray, canvas: np.ndarray) -> None:
    """Draw a layer only within an area that is no rectangle."""
    upright = layer.warp is None or geometry.only_transposes(layer.warp)
    if not upright and not layer.recolors:
        _draw_warped(layer, frame, reduced, area, canvas)
        return
    rect = x0, y0, x1, y1 = _bounding_rect(area)
    planes = np.empty((3, y1 - y0, x1 - x0), np.uint8)
    if upright:
        _draw_upright(_cropped_to(layer, rect), frame, reduced, planes)
    else:
        _draw_warped(
            _cropped_to(layer, rect), frame, reduced, area - np.array([x0, y0, x0, y0], np.int32), planes
        )
        _recolor(layer, planes)
    _copy_area(planes, (x0, y0), area, canvas)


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
        _blend_bytes(planes.reshape(-1), drawn[1].reshape(-1), np.float32(group.share))
    if group.filter is not None:
        planes[:] = group.filter(np.stack(list(planes), axis=-1)).transpose(2, 0, 1)
    _recolor(group, planes)
    if not in_place:
        _copy_area(planes, (x0, y0), _visible_area(group), canvas)


def _recolor(part: Drawable, planes: np.ndarray) -> None:
    for recolor in part.recolors:
        recolor(planes.reshape(3, -1))


def _color(fill: Fill) -> Color:
    if not fill.recolors:
        return fill.color
    pixel = np.array(fill.color, np.uint8)
    _recolor(fill, pixel)
    red, green, blue = pixel.tolist()
    return red, green, blue


def _bounding_rect(area: np.ndarray) -> Rect:
    return int(area[:, 0].min()), int(area[:, 1].min()), int(area[:, 2].max()), int(area[:, 3].max())


def _cropped_to(layer: Layer, rect: Rect) -> Layer:
    """The layer on a canvas that is just this rectangle."""
    x0, y0, x1, y1 = rect
    return layer._replace(x=layer.x.then(1.0, -x0, x1 - x0), y=layer.y.then(1.0, -y0, y1 - y0))


def prepare_layer(layer: Layer, frame: int, normalization: Normalization, reduced: bool) -> Draw:
    """Works out the geometry, and gives the function that decodes the layer and draws it into [3, H, W]."""
    rect = x0, y0, x1, y1 = layer.rect()
    if x0 == x1 or y0 == y1:
        return lambda out: None
    record = layer.frames[frame].record
    if not layer.recolors:
        return _resampling(record, layer, rect, normalization, reduced)
    alone = _cropped_to(layer, rect)
    resample = _resampling(record, alone, alone.rect(), BYTES, reduced)

    def draw(out: np.ndarray) -> None:
        planes = np.empty((3, y1 - y0, x1 - x0), np.uint8)
        resample(planes)
        _recolor(layer, planes)
        pixel_kernels.place_planes(planes, rect, *normalization, out)

    return draw


def _resampling(
    record: Record, layer: Layer, rect: Rect, normalization: Normalization, reduced: bool
) -> Draw:
    x, y, (channels, levels) = layer.x, layer.y, normalization
    if reduced and (shrink := 1 / max(abs(x.scale), abs(y.scale))) >= 2 and record.image.codec == codecs.JPEG:
        return partial(_draw_reduced, record, layer, shrink, rect, normalization)
    moved_only = abs(x.scale) == abs(y.scale) == 1 and x.offset % 1 == y.offset % 1 == 0
    (x0, x1), (y0, y1) = x.source_range(record.width, 1), y.source_range(record.height, 1)
    x_map, y_map = (x.scale, x.offset, record.width), (y.scale, y.offset, record.height)

    def place(out: np.ndarray) -> None:
        pixels, left, top = frames.image_part(record, (x0, y0, x1, y1))
        corner = _first_read(x, rect[0], rect[2]) - left, _first_read(y, rect[1], rect[3]) - top
        pixel_kernels.place(pixels, corner, (x.scale < 0, y.scale < 0), rect, channels, levels, out)

    def bilinear(out: np.ndarray) -> None:
        pixels, left, top = frames.image_part(record, (x0, y0, x1, y1))
        pixel_kernels.bilinear(pixels, (left, top), x_map, y_map, rect, channels, levels, out)

    def filtered(out: np.ndarray) -> None:
        pixels = filters.visible_pixels(record, x, y, layer.interpolation)
        pixel_kernels.place(pixels, (0, 0), (False, False), rect, channels, levels, out)

    return place if moved_only else bilinear if layer.interpolation == "linear" else filtered


def _draw_reduced(
    record: Record, layer: Layer, shrink: float, rect: Rect, normalization: Normalization, out: np.ndarray
) -> None:
    pixels, divisor = frames.reduced_image(record, shrink)
    x, y = (axis._replace(scale=axis.scale * divisor) for axis in (layer.x, layer.y))
    smaller = Record(record.key, len(pixels), pixels.shape[1], Encoded(codecs.RAW, pixels.data))
    _resampling(smaller, layer._replace(x=x, y=y), rect, normalization, False)(out)


def _first_read(axis: Axis, start: int, end: int) -> int:
    """The lowest source pixel under these canvas pixels, on an axis that only shifts or mirrors."""
    return int(axis.offset - end if axis.scale < 0 else start - axis.offset)


def _visible_area(part: Drawable) -> np.ndarray:
    """int32 [R, 4]: rectangles that make up the pixels in which a layer, a fill or a group shows."""
    if part.warp is None:
        return np.array([part.rect()], np.int32)
    return warp_kernels.visible_runs(geometry.canvas_forms(part.x, part.y, part.warp), part.rect())


def _draw_transposed(layer: Layer, frame: int, reduced: bool, out: np.ndarray) -> None:
    """Into uint8 [3, H, W]. The pixels are those of the upright image, with its interpolation."""
    rect = x0, y0, x1, y1 = layer.rect()
    alone, upright = _cropped_to(layer, rect), np.empty((3, x1 - x0, y1 - y0), np.uint8)
    prepare_layer(alone._replace(x=alone.y, y=alone.x, warp=None), frame, BYTES, reduced)(upright)
    _transpose_planes(upright, (x0, y0), out)


def _draw_warped(layer: Layer, frame: int, reduced: bool, runs: np.ndarray, out: np.ndarray) -> None:
    """Fill some runs of uint8 [3, H, W], bilinearly and without the layer's color changes."""
    if not reduced:
        layer.frames[frame].decode_if_shared()
    record, forms = layer.frames[frame].record, geometry.canvas_forms(layer.x, layer.y, layer.warp)[:2]
    if reduced and record.image.codec == codecs.JPEG and (shrink := np.linalg.norm(forms[:, :2], -2)) >= 2:
        pixels, divisor = frames.reduced_image(record, float(shrink))
        forms /= divisor
    else:
        window = warp_kernels.source_window(forms, runs, record.width, record.height)
        pixels, left, top = frames.image_part(record, window)
        forms[:, 2] -= left, top
    flat = pixels.reshape(-1) if pixels.size >= 8 else np.resize(pixels, 8)
    words: np.ndarray = np.ndarray(len(flat) - 7, "<u8", flat, strides=(1,))
    words.flags.writeable = False  # so that the kernel is compiled once, whatever the source
    warp_kernels.bilinear(words, (pixels.shape[1], len(pixels)), forms, runs, out)


@kernel
def _fill_area(area: np.ndarray, color: Color, out: np.ndarray) -> None:
    for plane in range(3):
        for rect in area:
            for y in range(rect[1], rect[3]):
                out[plane, y, rect[0] : rect[2]] = color[plane]


@kernel
def _copy_area(source: np.ndarray, corner: tuple[int, int], area: np.ndarray, out: np.ndarray) -> None:
    """Fill an area from planes whose top left lies at `corner` of the canvas."""
    left, top = corner
    for plane in range(3):
        for rect in area:
            for y in range(rect[1], rect[3]):
                row, target = source[plane, y - top, rect[0] - left :], out[plane, y, rect[0] : rect[2]]
                for x in range(len(target)):
                    target[x] = row[x]


@kernel
def _transpose_planes(source: np.ndarray, corner: tuple[int, int], out: np.ndarray) -> None:
    """Lay planes on the canvas with rows as columns, in bands that stay in the processor's cache."""
    (left, top), (_, width, height) = corner, source.shape
    for plane in range(3):
        for first in range(0, width, _BAND):
            band = source[plane, first : first + _BAND]
            for y in range(height):
                target = out[plane, top + y, left + first :]
                for x in range(len(band)):
                    target[x] = band[x, y]


@kernel
def _blend_bytes(first: np.ndarray, second: np.ndarray, share: np.float32) -> None:
    """Mix flat arrays of bytes into the first."""
    rest = np.float32(1) - share
    for n in range(len(first)):
        first[n] = np.int32(np.float32(first[n]) * share + np.float32(second[n]) * rest + np.float32(0.5))
