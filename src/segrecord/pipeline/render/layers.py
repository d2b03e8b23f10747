"""Drawing one layer whose map only scales, mirrors and shifts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from segrecord.config.experiment import OutputOptions
from segrecord.core.record import Encoded, Record
from segrecord.pipeline.plan import Axis, Layer, Rect
from segrecord.pipeline.render import filters, parts, pixel_kernels
from segrecord.store import codecs

Draw = Callable[[np.ndarray], None]  # writes into the array that it is given


class Normalization(NamedTuple):
    """How a byte of each channel becomes an output value."""

    channels: tuple[int, int, int]
    levels: np.ndarray  # float32 [3, 2]: each plane's mean, and 1 / std

    @classmethod
    def of(cls, output: OutputOptions) -> Normalization:
        levels = np.array([(mean, 1 / std) for mean, std in zip(output.mean, output.std)], np.float32)
        return cls((0, 1, 2) if output.channels == "rgb" else (2, 1, 0), levels)


BYTES = Normalization.of(OutputOptions(dtype="uint8"))


def within(layer: Layer, rect: Rect) -> Layer:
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
    alone = within(layer, rect)
    resample = _resampling(record, alone, alone.rect(), BYTES, reduced)

    def draw(out: np.ndarray) -> None:
        planes = np.empty((3, y1 - y0, x1 - x0), np.uint8)
        resample(planes)
        for recolor in layer.recolors:
            recolor(planes.reshape(3, -1))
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
        pixels, left, top = parts.image_part(record, (x0, y0, x1, y1))
        corner = _first_read(x, rect[0], rect[2]) - left, _first_read(y, rect[1], rect[3]) - top
        pixel_kernels.place(pixels, corner, (x.scale < 0, y.scale < 0), rect, channels, levels, out)

    def bilinear(out: np.ndarray) -> None:
        pixels, left, top = parts.image_part(record, (x0, y0, x1, y1))
        pixel_kernels.bilinear(pixels, (left, top), x_map, y_map, rect, channels, levels, out)

    def filtered(out: np.ndarray) -> None:
        pixels = filters.visible_pixels(record, x, y, layer.interpolation)
        pixel_kernels.place(pixels, (0, 0), (False, False), rect, channels, levels, out)

    return place if moved_only else bilinear if layer.interpolation == "linear" else filtered


def _draw_reduced(
    record: Record, layer: Layer, shrink: float, rect: Rect, normalization: Normalization, out: np.ndarray
) -> None:
    pixels, divisor = parts.reduced_image(record, shrink)
    x, y = (axis._replace(scale=axis.scale * divisor) for axis in (layer.x, layer.y))
    smaller = Record(record.key, len(pixels), pixels.shape[1], Encoded(codecs.RAW, pixels.data))
    _resampling(smaller, layer._replace(x=x, y=y), rect, normalization, False)(out)


def _first_read(axis: Axis, start: int, end: int) -> int:
    """The lowest source pixel under these canvas pixels, on an axis that only shifts or mirrors."""
    return int(axis.offset - end if axis.scale < 0 else start - axis.offset)
