"""Compiled loops over pixels. None holds the GIL, and none checks bounds: their callers do.

`out` is [3, H, W] of uint8, float32, or uint16 that holds the bits of float16, which Numba lacks. Its
plane `c` takes channel `channels[c]`, less `levels[c, 0]` and times `levels[c, 1]`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from segrecord.core.kernels import inner_kernel, kernel
from segrecord.pipeline.plan import Color, Rect
from segrecord.pipeline.render import vectors

_ONE = 2048  # OpenCV's fixed-point weights, so that the result is `cv2.resize`'s, bit for bit


@kernel
def _taps(scale: float, offset: float, first: int, last: int, length: int) -> np.ndarray:
    """For each output pixel: two source pixels and the weight of the second."""
    taps = np.empty((3, last - first), np.int64)
    for n in range(last - first):
        position = np.float32((first + n + 0.5 - offset) / scale - 0.5)
        before = math.floor(position)
        taps[0, n] = min(max(before, 0), length - 1)
        taps[1, n] = min(max(before + 1, 0), length - 1)
        taps[2, n] = np.rint((position - np.float32(before)) * np.float32(_ONE))
    return taps


@inner_kernel
def _stretch(
    row: np.ndarray, starts: np.ndarray, weights: np.ndarray, room: np.ndarray, out: np.ndarray
) -> None:
    """Resample one row into three planes. It is copied to `room`, which can be read past its end."""
    for x in range(len(row)):
        room[x] = row[x]
    red, green, blue = out[0], out[1], out[2]
    for x in range(0, len(starts), vectors.STRETCHED):
        vectors.stretch(room, starts, weights, x, red, green, blue)


def _half_by_steps(value: np.float32) -> np.uint16:
    """The bits of the nearest float16, for a value within its range, by steps that every processor has."""
    size = np.float32(abs(value))
    bits = np.float32(size).view(np.uint32)
    # Move the exponent's bias from 127 to 15, and drop 13 bits, rounding ties to even.
    odd = np.uint32(np.uint32(bits >> np.uint32(13)) & np.uint32(1))
    normal = np.uint32(np.uint32(bits + odd + np.uint32(0xC8000FFF)) >> np.uint32(13))
    # Below 2⁻¹⁴, adding ½ leaves the answer in the low bits.
    tiny = np.float32(size + np.float32(0.5)).view(np.uint32)
    sign = np.uint32(np.uint32(np.float32(value).view(np.uint32) >> np.uint32(16)) & np.uint32(0x8000))
    return np.uint16(sign | np.uint32(tiny if size < np.float32(2.0**-14) else normal))


@intrinsic
def _half(_: Any, value: Any) -> Any:
    """As `_half_by_steps`, in one instruction where the processor has one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        triple, _, features = context.codegen().magic_tuple()
        if triple.startswith("aarch64") or "+f16c" in features.split(","):
            return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))
        return context.compile_internal(builder, _half_by_steps, signature, arguments)

    return types.uint16(types.float32), generate


@inner_kernel
def normalise(values: np.ndarray, levels: np.ndarray, out: np.ndarray) -> None:
    """One row of bytes. This arithmetic compiles to vector instructions, and a look-up table does not."""
    mean, gain = levels[0], levels[1]
    if out.itemsize == 1:
        for x in range(len(out)):
            out[x] = values[x]
    elif out.itemsize == 2:
        for x in range(len(out)):
            out[x] = _half((np.float32(values[x]) - mean) * gain)
    else:
        for x in range(len(out)):
            out[x] = (np.float32(values[x]) - mean) * gain


@inner_kernel
def _write_row(
    values: np.ndarray, levels: np.ndarray, room: np.ndarray, out: np.ndarray, stride: int
) -> None:
    """`room` has the length and the type of `out`. Bytes stay in the cache, as most are read again."""
    if out.itemsize == 1:
        normalise(values, levels, out)
    else:
        normalise(values, levels, room)
        vectors.stream(room, out, stride)


@kernel
def bilinear(
    source: np.ndarray,
    corner: tuple[int, int],
    x_map: tuple[float, float, int],
    y_map: tuple[float, float, int],
    rect: Rect,
    channels: tuple[int, int, int],
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `rect`, where canvas = source × map[0] + map[1], and the whole source is map[2] pixels long."""
    across = _taps(x_map[0], x_map[1], rect[0], rect[2], x_map[2])
    down = _taps(y_map[0], y_map[1], rect[1], rect[3], y_map[2])
    resample(source, corner, across, down, rect, channels, levels, out)


@kernel
def resample(
    source: np.ndarray,
    corner: tuple[int, int],
    across: np.ndarray,
    down: np.ndarray,
    rect: Rect,
    channels: tuple[int, int, int],
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `rect` by these taps from uint8 [H, W, 3], the part of an image whose top left is `corner`."""
    x0, _, x1, _ = rect
    height, width = source.shape[:2]
    first, last = across[0].min(), across[1].max() + 1
    count = -(-(x1 - x0) // vectors.BLENDED) * vectors.BLENDED
    starts, weights = np.zeros(count, np.uint32), np.zeros(2 * count, np.int16)
    for x in range(x1 - x0):
        weight = across[2, x] if across[0, x] != across[1, x] else 0
        starts[x], weights[2 * x], weights[2 * x + 1] = 3 * (across[0, x] - first), _ONE - weight, weight
    rows, room = source.reshape(height, 3 * width), np.zeros(3 * (last - first) + 8, np.uint8)
    left, right = 3 * (first - corner[0]), 3 * (last - corner[0])
    stretched = np.empty((2, 3, count), np.uint16)  # an even and an odd source row
    blended, shares = np.empty(count, np.uint8), np.empty(2 * vectors.BLENDED, np.uint16)
    rooms = room, stretched, shares, blended, np.empty(x1 - x0, out.dtype)
    _resample_rows(rows, (left, right, corner[1]), starts, weights, down, rect, channels, levels, rooms, out)


@inner_kernel
def _resample_rows(
    rows: np.ndarray,
    part: tuple[int, int, int],
    starts: np.ndarray,
    weights: np.ndarray,
    down: np.ndarray,
    rect: Rect,
    channels: tuple[int, int, int],
    levels: np.ndarray,
    rooms: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    """`part` is the range of bytes to read in each row, and the first row's number in the whole image."""
    (left, right, top), (x0, y0, x1, y1), (room, stretched, shares, blended, line) = part, rect, rooms
    even = odd = -1  # the rows that `stretched` holds
    for n in range(y1 - y0):
        above, below = down[0, n] - top, down[1, n] - top
        for y in (above, below):
            if y != even and y != odd:
                even, odd = (even, y) if y & 1 else (y, odd)
                _stretch(rows[y, left:right], starts, weights, room, stretched[y & 1])
        for x in range(vectors.BLENDED):
            shares[x], shares[vectors.BLENDED + x] = _ONE - down[2, n], down[2, n]
        for plane in range(3):
            upper, lower = stretched[above & 1, channels[plane]], stretched[below & 1, channels[plane]]
            for x in range(0, len(blended), vectors.BLENDED):
                vectors.blend(upper, lower, shares, x, blended)
            _write_row(blended, levels[plane], line, out[plane, y0 + n, x0:x1], out.strides[1])
    vectors.fence()


@kernel
def place(
    source: np.ndarray,
    corner: tuple[int, int],
    mirrored: tuple[bool, bool],
    rect: Rect,
    channels: tuple[int, int, int],
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `rect` from the part of uint8 [H, W, 3] of the same size whose top left is `corner`.

    `mirrored` is for x and for y.
    """
    count, rows = rect[2] - rect[0], source.reshape(source.shape[0], 3 * source.shape[1])
    rooms = np.empty((4, count), np.uint8), np.empty(count, out.dtype)
    _place_rows(rows, corner, mirrored, rect, channels, levels, rooms, out)


@inner_kernel
def _place_rows(
    rows: np.ndarray,
    corner: tuple[int, int],
    mirrored: tuple[bool, bool],
    rect: Rect,
    channels: tuple[int, int, int],
    levels: np.ndarray,
    rooms: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    (x0, y0, x1, y1), (planes, line) = rect, rooms
    red, green, blue, reverse, count = planes[0], planes[1], planes[2], planes[3], x1 - x0
    for n in range(y1 - y0):
        row = rows[
            corner[1] + (y1 - y0 - 1 - n if mirrored[1] else n), 3 * corner[0] : 3 * (corner[0] + count)
        ]
        for x in range(count):
            red[x], green[x], blue[x] = row[3 * x], row[3 * x + 1], row[3 * x + 2]
        for plane in range(3):
            values = planes[channels[plane]]
            if mirrored[0]:
                for x in range(count):
                    reverse[x] = values[np.uint64(count - 1 - x)]
            _write_row(
                reverse if mirrored[0] else values,
                levels[plane],
                line,
                out[plane, y0 + n, x0:x1],
                out.strides[1],
            )
    vectors.fence()


@kernel
def place_planes(
    source: np.ndarray, rect: Rect, channels: tuple[int, int, int], levels: np.ndarray, out: np.ndarray
) -> None:
    """Fill `rect` from uint8 [3, H, W] of its size."""
    _place_plane_rows(source, rect, channels, levels, np.empty(rect[2] - rect[0], out.dtype), out)


@inner_kernel
def _place_plane_rows(
    source: np.ndarray,
    rect: Rect,
    channels: tuple[int, int, int],
    levels: np.ndarray,
    line: np.ndarray,
    out: np.ndarray,
) -> None:
    x0, y0, x1, y1 = rect
    for plane in range(3):
        for y in range(y0, y1):
            _write_row(
                source[channels[plane], y - y0], levels[plane], line, out[plane, y, x0:x1], out.strides[1]
            )
    vectors.fence()


@kernel
def surround(inner: Rect, outer: Rect, values: np.ndarray, out: np.ndarray) -> None:
    """Set what is in `outer` and not in `inner` to `values[c]`, in each plane `c`."""
    for plane in range(len(out)):
        _surround_plane(inner, outer, np.full(outer[2] - outer[0], values[plane], out.dtype), out[plane])


@inner_kernel
def _surround_plane(inner: Rect, outer: Rect, line: np.ndarray, out: np.ndarray) -> None:
    for y in range(outer[1], outer[3]):
        if inner[1] <= y < inner[3]:
            vectors.stream(line, out[y, outer[0] : inner[0]], out.strides[0])
            vectors.stream(line, out[y, inner[2] : outer[2]], out.strides[0])
        else:
            vectors.stream(line, out[y, outer[0] : outer[2]], out.strides[0])
    vectors.fence()


@kernel
def surround_with_color(
    inner: Rect,
    outer: Rect,
    color: Color,
    channels: tuple[int, int, int],
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    values = np.empty(3, out.dtype)
    for plane in range(3):
        normalise(np.full(1, color[channels[plane]], np.uint8), levels[plane], values[plane : plane + 1])
    surround(inner, outer, values, out)
