"""Drawing one layer whose map only scales, mirrors and shifts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from segrecord.config.experiment import OutputOptions
from segrecord.core.record import Encoded, Record
from segrecord.pipeline.plan import Axis, Layer, Rect
from segrecord.pipeline.render import filters, parts, pixel_kernels
from segrecord.store import codecs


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


def draw_layer(
    layer: Layer, frame: int, normalization: Normalization, reduced: bool, out: np.ndarray
) -> None:
    rect = x0, y0, x1, y1 = layer.rect()
    if x0 == x1 or y0 == y1:
        return
    if not layer.recolors:
        _resample(layer, frame, normalization, reduced, out)
        return
    planes = np.empty((3, y1 - y0, x1 - x0), np.uint8)
    _resample(within(layer, rect), frame, BYTES, reduced, planes)
    for recolor in layer.recolors:
        recolor(planes.reshape(3, -1))
    pixel_kernels.place_planes(planes, rect, *normalization, out)


def _resample(layer: Layer, frame: int, normalization: Normalization, reduced: bool, out: np.ndarray) -> None:
    record, x, y, rect = layer.frames[frame].record, layer.x, layer.y, layer.rect()
    if reduced and (shrink := 1 / max(abs(x.scale), abs(y.scale))) >= 2 and record.image.codec == codecs.JPEG:
        pixels, divisor = parts.reduced_image(record, shrink)
        x, y = x._replace(scale=x.scale * divisor), y._replace(scale=y.scale * divisor)
        record = Record(record.key, len(pixels), pixels.shape[1], Encoded(codecs.RAW, pixels.data))

    moved_only = abs(x.scale) == abs(y.scale) == 1 and x.offset % 1 == y.offset % 1 == 0
    if not moved_only and layer.interpolation != "linear":
        filtered = filters.visible_pixels(record, x, y, layer.interpolation)
        pixel_kernels.place(filtered, (0, 0), (False, False), rect, *normalization, out)
        return
    (x0, x1), (y0, y1) = x.source_range(record.width, 1), y.source_range(record.height, 1)
    pixels, left, top = parts.image_part(record, (x0, y0, x1, y1))
    if moved_only:
        corner = _first_read(x, rect[0], rect[2]) - left, _first_read(y, rect[1], rect[3]) - top
        pixel_kernels.place(pixels, corner, (x.scale < 0, y.scale < 0), rect, *normalization, out)
    else:
        maps = (x.scale, x.offset, record.width), (y.scale, y.offset, record.height)
        pixel_kernels.bilinear(pixels, (left, top), *maps, rect, *normalization, out)


def _first_read(axis: Axis, start: int, end: int) -> int:
    """The lowest source pixel under these canvas pixels, on an axis that only shifts or mirrors."""
    return int(axis.offset - end if axis.scale < 0 else start - axis.offset)
