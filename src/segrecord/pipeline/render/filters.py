"""The interpolations other than linear. Each reads and computes only what the visible pixels need."""

from __future__ import annotations

import numpy as np

from segrecord.core.record import Record
from segrecord.pipeline.plan import Axis, Interpolation
from segrecord.pipeline.render import filter_kernels, label_kernels, parts, pixel_kernels
from segrecord.store import codecs

_Chosen = tuple[np.ndarray, int, int]  # pixels of a resized axis, its length in the source, and resized
_AS_BYTES = (0, 1, 2), np.ones((3, 2), np.float32)


def visible_pixels(record: Record, x: Axis, y: Axis, interpolation: Interpolation) -> np.ndarray:
    """uint8 [H, W, 3]: the pixels of the resized image that the canvas shows."""
    if interpolation == "nearest":
        columns = label_kernels.nearest(x.borders(), record.width)
        rows = label_kernels.nearest(y.borders(), record.height)
        pixels, left, top = _part(record, columns, rows)
        return pixels[(rows - top)[:, None], columns - left]
    across, down = _chosen(x, record.width), _chosen(y, record.height)
    if interpolation == "area" and (across[2] > record.width or down[2] > record.height):
        return _growing_area(record, across, down)
    make_taps = filter_kernels.cubic_taps if interpolation == "cubic" else filter_kernels.area_taps
    (columns, x_weights), (rows, y_weights) = make_taps(*across), make_taps(*down)
    pixels, left, top = _part(record, columns, rows)
    if interpolation == "cubic":
        return filter_kernels.cubic(pixels, (columns - left, x_weights), (rows - top, y_weights))
    gain, bias = 1.0, 0.0
    if not record.width % across[2] and not record.height % down[2]:
        # OpenCV sums whole blocks exactly, and rounds halves up for blocks of 2×2.
        block = record.width // across[2], record.height // down[2]
        x_weights, y_weights = np.sign(x_weights), np.sign(y_weights)
        gain, bias = 1 / (block[0] * block[1]), 0.1 * (block == (2, 2))
    taps = (columns - left, x_weights), (rows - top, y_weights)
    return filter_kernels.area(pixels, *taps, np.float32(gain), np.float32(bias))


def _chosen(axis: Axis, length: int) -> _Chosen:
    resized = max(round(length * abs(axis.scale)), 1)
    borders = axis._replace(scale=axis.scale * length / resized).borders()
    return label_kernels.nearest(borders, resized), length, resized


def _growing_area(record: Record, across: _Chosen, down: _Chosen) -> np.ndarray:
    columns, rows = filter_kernels.growing_area_taps(*across), filter_kernels.growing_area_taps(*down)
    pixels, left, top = _part(record, columns[:2], rows[:2])
    height, width = rows.shape[1], columns.shape[1]
    planes = np.empty((3, height, width), np.uint8)
    pixel_kernels.resample(pixels, (left, top), columns, rows, (0, 0, width, height), *_AS_BYTES, planes)
    return np.dstack(list(planes))


def _part(record: Record, columns: np.ndarray, rows: np.ndarray) -> codecs.ImagePart:
    rect = int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1
    return parts.image_part(record, rect)
