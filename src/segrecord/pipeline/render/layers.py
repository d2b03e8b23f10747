"""Drawing one layer whose map only scales, mirrors and shifts."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from segrecord.config.experiment import OutputOptions
from segrecord.pipeline import buffers
from segrecord.pipeline.plan import Axis, Layer, Rect
from segrecord.pipeline.render import label_kernels, pixel_kernels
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


@functools.cache
def _opencv() -> Any:
    import cv2

    cv2.setNumThreads(0)  # Samples already run side by side, and its own threads only get in their way.
    return cv2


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
    if reduced:
        pixels, divisor = codecs.decode_reduced(record, 1 / max(abs(x.scale), y.scale))
        x, y = x._replace(scale=x.scale * divisor), y._replace(scale=y.scale * divisor)
    elif layer.interpolation in ("linear", "nearest"):
        (x0, x1), (y0, y1) = x.source_range(record.width, 1), y.source_range(record.height, 1)
        pixels = codecs.decode_image(
            record, (x0, y0, x1, y1), buffers.scratch(3 * record.height * record.width)
        )
    else:
        pixels = codecs.decode_image(record)

    if abs(x.scale) == y.scale == 1 and x.offset % 1 == y.offset % 1 == 0:
        left = x.offset - rect[2] if x.scale < 0 else rect[0] - x.offset
        pixel_kernels.place(
            pixels, (int(left), int(rect[1] - y.offset)), x.scale < 0, rect, *normalization, out
        )
    elif layer.interpolation == "linear":
        pixel_kernels.resample(pixels, (x.scale, x.offset), (y.scale, y.offset), rect, *normalization, out)
    else:
        pixel_kernels.place(
            _by_opencv(pixels, x, y, layer.interpolation), (0, 0), False, rect, *normalization, out
        )


def _by_opencv(pixels: np.ndarray, x: Axis, y: Axis, interpolation: str) -> np.ndarray:
    """The visible pixels, for the interpolations that have no kernel here."""
    height, width = pixels.shape[:2]
    if interpolation != "nearest":
        cv2 = _opencv()
        size = max(round(width * abs(x.scale)), 1), max(round(height * y.scale), 1)
        method = cv2.INTER_CUBIC if interpolation == "cubic" else cv2.INTER_AREA
        pixels = cv2.resize(pixels, size, interpolation=method)
        x, y = x._replace(scale=x.scale * width / size[0]), y._replace(scale=y.scale * height / size[1])
        width, height = size
    rows, columns = label_kernels.nearest(y.borders(), height), label_kernels.nearest(x.borders(), width)
    return pixels.take(rows, axis=0).take(columns, axis=1)
