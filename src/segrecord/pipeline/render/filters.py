"""The interpolations nearest, cubic and area; and linear too, for images that are not 8-bit RGB.

Each reads and computes only the pixels of the resized image that the canvas shows. The arithmetic follows
`cv2.resize` on x86 step by step, so that the bytes are the same. *Taps* say for each output pixel along one
axis which source pixels it reads, int64 [N, K], and their weights, float32 [N, K].
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from segrecord.core.kernels import kernel
from segrecord.core.record import Record
from segrecord.pipeline import frames
from segrecord.pipeline.plan import Axis, Interpolation
from segrecord.pipeline.render import label_maps, pixel_kernels
from segrecord.store import codecs

_Chosen = tuple[np.ndarray, int, int]  # pixels of a resized axis, its length in the source, and resized
_AS_BYTES = (0, 1, 2), np.ones((3, 2), np.float32)

Taps = tuple[np.ndarray, np.ndarray]
_f = np.float32


def visible_pixels(record: Record, x: Axis, y: Axis, interpolation: Interpolation) -> np.ndarray:
    """uint8 [H, W, 3]: the pixels of the resized image that the canvas shows."""
    if interpolation == "nearest":
        columns = label_maps.nearest_sources(x.borders(), record.width)
        rows = label_maps.nearest_sources(y.borders(), record.height)
        pixels, left, top = _source_part(record, columns, rows)
        return pixels[(rows - top)[:, None], columns - left]
    across, down = _chosen(x, record.width), _chosen(y, record.height)
    if interpolation == "area" and (across[2] > record.width or down[2] > record.height):
        return _growing_area(record, across, down)
    make_taps = _cubic_taps if interpolation == "cubic" else _area_taps
    (columns, x_weights), (rows, y_weights) = make_taps(*across), make_taps(*down)
    pixels, left, top = _source_part(record, columns, rows)
    if interpolation == "cubic":
        return _cubic(pixels, (columns - left, x_weights), (rows - top, y_weights))
    gain, bias = 1.0, 0.0
    if not record.width % across[2] and not record.height % down[2]:
        # OpenCV sums whole blocks exactly, and rounds halves up for blocks of 2×2.
        block = record.width // across[2], record.height // down[2]
        x_weights, y_weights = np.sign(x_weights), np.sign(y_weights)
        gain, bias = 1 / (block[0] * block[1]), 0.1 if block == (2, 2) else 0.0
    taps = (columns - left, x_weights), (rows - top, y_weights)
    return _area(pixels, *taps, np.float32(gain), np.float32(bias))


def float_taps(record: Record, x: Axis, y: Axis, interpolation: Interpolation) -> tuple[Taps, Taps]:
    """For `resample_planes`: the taps across and down of the pixels that the canvas shows."""
    across, down = _chosen(x, record.width), _chosen(y, record.height)
    grows = across[2] > record.width or down[2] > record.height

    def along(axis: Axis, chosen: _Chosen) -> Taps:
        pixels, length, resized = chosen
        if interpolation == "nearest":
            sources = label_maps.nearest_sources(axis.borders(), length).astype(np.int64)[:, None]
            return sources, np.ones(sources.shape, np.float32)
        if interpolation == "cubic" or (interpolation == "area" and not grows):
            return (_cubic_taps if interpolation == "cubic" else _area_taps)(*chosen)
        if interpolation == "area":
            before = np.floor(pixels * (1 / (resized / length)))
            share = np.maximum(pixels + 1 - (before + 1) * (resized / length), 0).astype(np.float32) % 1
        else:
            before, share = np.divmod((np.arange(*axis.pixels()) + 0.5 - axis.offset) / axis.scale - 0.5, 1)
        sources = (before[:, None] + (0, 1)).clip(0, length - 1).astype(np.int64)
        return sources, np.column_stack([1 - share, share]).astype(np.float32)

    return along(x, across), along(y, down)


@kernel
def resample_planes(
    source: np.ndarray, across: Taps, down: Taps, corner: tuple[int, int], out: np.ndarray
) -> None:
    """From float32 [planes, H, W] into the part of such planes whose top left is `corner`."""
    (columns, x_weights), (rows, y_weights) = across, down
    line = np.empty(source.shape[2], np.float32)
    for plane in range(len(source)):
        for n in range(len(rows)):
            line[:] = 0
            for tap in range(rows.shape[1]):
                row, weight = source[plane, rows[n, tap]], y_weights[n, tap]
                for x in range(len(line)):
                    line[x] += row[x] * weight
            target = out[plane, corner[1] + n, corner[0] :]
            for x in range(len(columns)):
                total = _f(0)
                for tap in range(columns.shape[1]):
                    total += line[np.uint64(columns[x, tap])] * x_weights[x, tap]
                target[x] = total


def _chosen(axis: Axis, length: int) -> _Chosen:
    resized = max(round(length * abs(axis.scale)), 1)
    borders = axis._replace(scale=axis.scale * length / resized).borders()
    return label_maps.nearest_sources(borders, resized), length, resized


def _growing_area(record: Record, across: _Chosen, down: _Chosen) -> np.ndarray:
    columns, rows = _growing_area_taps(*across), _growing_area_taps(*down)
    pixels, left, top = _source_part(record, columns[:2], rows[:2])
    height, width = rows.shape[1], columns.shape[1]
    planes = np.empty((3, height, width), np.uint8)
    pixel_kernels.resample(
        pixels, (left, top), np.hstack([columns, rows]), (0, 0, width, height), *_AS_BYTES, planes
    )
    return np.dstack(list(planes))


def _source_part(record: Record, columns: np.ndarray, rows: np.ndarray) -> codecs.ImagePart:
    rect = int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1
    return frames.image_part(record, rect)


@intrinsic
def _multiply_add(_: Any, one: Any, other: Any, term: Any) -> Any:
    """one × other + term, rounded once where the processor can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        function = builder.module.declare_intrinsic("llvm.fmuladd", [kind], ir.FunctionType(kind, [kind] * 3))
        return builder.call(function, arguments)

    return types.float32(types.float32, types.float32, types.float32), generate


@kernel
def _cubic_taps(chosen: np.ndarray, length: int, resized: int) -> Taps:
    """For the `chosen` pixels of an axis that is resized from `length`. Keys' filter, with a = -0.75."""
    sources, weights = np.empty((len(chosen), 4), np.int64), np.empty((len(chosen), 4), np.float32)
    for n in range(len(chosen)):
        position = (chosen[n] + 0.5) * (length / resized) - 0.5
        before = math.floor(position)
        from_first = np.float64(_f(position - before) + _f(1))
        for tap in range(4):
            x = abs(from_first - tap)
            near, far = (1.25 * x - 2.25) * x * x + 1, ((-0.75 * x + 3.75) * x - 6) * x + 3
            sources[n, tap] = min(max(before + tap - 1, 0), length - 1)
            weights[n, tap] = near if 0 < tap < 3 else far
    return sources, weights


@kernel
def _cubic(source: np.ndarray, across: Taps, down: Taps) -> np.ndarray:
    """uint8 [N down, N across, 3], from uint8 [H, W, 3]."""
    (columns, x_weights), (rows, y_weights) = across, down
    first, last = columns.min(), columns.max() + 1
    starts, flat = (3 * (columns - first)).astype(np.uint32), source.reshape(len(source), -1)
    out = np.empty((len(rows), 3 * len(columns)), np.uint8)
    values = np.empty(3 * (last - first), np.float32)
    stretched, held = np.empty((4, out.shape[1]), np.float32), np.full(4, -1, np.int64)
    for n in range(len(rows)):
        for y in rows[n]:
            if held[y & 3] != y:
                held[y & 3] = y
                _stretch(flat[y, 3 * first : 3 * last], starts, x_weights, values, stretched[y & 3])
        a, b = stretched[rows[n, 0] & 3], stretched[rows[n, 1] & 3]
        c, d = stretched[rows[n, 2] & 3], stretched[rows[n, 3] & 3]
        wa, wb, wc, wd, target = y_weights[n, 0], y_weights[n, 1], y_weights[n, 2], y_weights[n, 3], out[n]
        for x in range(len(target)):
            value = _multiply_add(a[x], wa, b[x] * wb) + _multiply_add(c[x], wc, d[x] * wd)
            target[x] = min(max(np.int32(np.rint(value)), np.int32(0)), np.int32(255))
    return out.reshape(len(rows), len(columns), 3)


@kernel
def _stretch(
    row: np.ndarray, starts: np.ndarray, weights: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    for x in range(len(row)):
        values[x] = row[x]
    for x in range(len(starts)):
        a, b, c, d = starts[x, 0], starts[x, 1], starts[x, 2], starts[x, 3]
        wa, wb, wc, wd = weights[x, 0], weights[x, 1], weights[x, 2], weights[x, 3]
        for channel in (np.uint32(0), np.uint32(1), np.uint32(2)):
            total = _multiply_add(values[b + channel], wb, values[a + channel] * wa)
            total = _multiply_add(values[c + channel], wc, total)
            out[np.uint64(3 * x) + channel] = _multiply_add(values[d + channel], wd, total)


@kernel
def _area_taps(chosen: np.ndarray, length: int, resized: int) -> Taps:
    """For an axis that shrinks: the share of each output pixel that each source pixel covers."""
    step = 1 / (resized / length)
    shape = len(chosen), math.ceil(step) + 1
    sources, weights = np.empty(shape, np.int64), np.zeros(shape, np.float32)
    for n in range(len(chosen)):
        start = chosen[n] * step
        end, width = start + step, min(step, length - start)
        for tap in range(shape[1]):
            pixel = math.floor(start) + tap
            covered = min(end, pixel + 1) - max(start, pixel)
            sources[n, tap] = min(pixel, math.ceil(end) - 1, length - 1)
            if covered > 1e-3 and pixel < length:
                weights[n, tap] = covered / width
    return sources, weights


@kernel
def _area(source: np.ndarray, across: Taps, down: Taps, gain: np.float32, bias: np.float32) -> np.ndarray:
    """As `_cubic`, for any taps. Each sum is multiplied by `gain`, and `bias` is added before rounding."""
    (columns, x_weights), (rows, y_weights) = across, down
    out, totals = np.empty((len(rows), len(columns), 3), np.uint8), np.empty((len(columns), 3), np.float32)
    stretched, held = np.empty_like(totals), -1
    for n in range(len(rows)):
        totals[:] = 0
        for tap in np.flatnonzero(y_weights[n]):
            if held != rows[n, tap]:
                held = rows[n, tap]
                _sum_along(source[held], columns, x_weights, stretched)
            flat, part, weight = totals.reshape(-1), stretched.reshape(-1), y_weights[n, tap]
            for x in range(len(flat)):
                flat[x] += part[x] * weight
        flat, target = totals.reshape(-1), out[n].reshape(-1)
        for x in range(len(flat)):
            target[x] = min(np.int32(np.rint(flat[x] * gain + bias)), np.int32(255))
    return out


@kernel
def _sum_along(row: np.ndarray, columns: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(columns)):
        red = green = blue = _f(0)
        for tap in range(columns.shape[1]):
            column, weight = np.uint64(columns[x, tap]), weights[x, tap]
            red += _f(row[column, 0]) * weight
            green += _f(row[column, 1]) * weight
            blue += _f(row[column, 2]) * weight
        out[x, 0], out[x, 1], out[x, 2] = red, green, blue


@kernel
def _growing_area_taps(chosen: np.ndarray, length: int, resized: int) -> np.ndarray:
    """For `pixel_kernels.resample`: where an axis grows, the area filter is a sharper bilinear one."""
    zoom, taps = resized / length, np.empty((3, len(chosen)), np.int64)
    for n in range(len(chosen)):
        before = math.floor(chosen[n] * (1 / zoom))
        share = _f(chosen[n] + 1 - (before + 1) * zoom)
        taps[0, n], taps[1, n] = min(before, length - 1), min(before + 1, length - 1)
        taps[2, n] = np.rint((share - np.floor(share)) * _f(2048)) if share > 0 else 0
    return taps
