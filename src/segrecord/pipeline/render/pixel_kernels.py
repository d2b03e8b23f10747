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

from segrecord.pipeline.plan import Color, Rect
from segrecord.pipeline.render import vectors
from segrecord.utils.kernels import kernel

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


@kernel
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


@kernel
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
    x0, y0, x1, y1 = rect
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
    held = np.full(2, -1, np.int64)
    blended, shares = np.empty(count, np.uint8), np.empty(2 * vectors.BLENDED, np.uint16)
    for n in range(y1 - y0):
        above, below = down[0, n] - corner[1], down[1, n] - corner[1]
        for y in (above, below):
            if held[y & 1] != y:
                held[y & 1] = y
                _stretch(rows[y, left:right], starts, weights, room, stretched[y & 1])
        shares[: vectors.BLENDED], shares[vectors.BLENDED :] = _ONE - down[2, n], down[2, n]
        for plane in range(3):
            upper, lower = stretched[above & 1, channels[plane]], stretched[below & 1, channels[plane]]
            for x in range(0, count, vectors.BLENDED):
                vectors.blend(upper, lower, shares, x, blended)
            normalise(blended, levels[plane], out[plane, y0 + n, x0:x1])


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
    x0, y0, x1, y1 = rect
    count = x1 - x0
    rows = source.reshape(source.shape[0], 3 * source.shape[1])
    planes, reverse = np.empty((3, count), np.uint8), np.empty(count, np.uint8)
    red, green, blue = planes[0], planes[1], planes[2]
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
            normalise(reverse if mirrored[0] else values, levels[plane], out[plane, y0 + n, x0:x1])


@kernel
def place_planes(
    source: np.ndarray, rect: Rect, channels: tuple[int, int, int], levels: np.ndarray, out: np.ndarray
) -> None:
    """Fill `rect` from uint8 [3, H, W] of its size."""
    x0, y0, x1, y1 = rect
    for plane in range(3):
        for y in range(y0, y1):
            normalise(source[channels[plane], y - y0], levels[plane], out[plane, y, x0:x1])


@kernel
def surround(inner: Rect, outer: Rect, values: np.ndarray, out: np.ndarray) -> None:
    """Set what is in `outer` and not in `inner` to `values[c]`, in each plane `c`."""
    for plane in range(len(out)):
        for y in range(outer[1], outer[3]):
            if inner[1] <= y < inner[3]:
                out[plane, y, outer[0] : inner[0]] = values[plane]
                out[plane, y, inner[2] : outer[2]] = values[plane]
            else:
                out[plane, y, outer[0] : outer[2]] = values[plane]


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
