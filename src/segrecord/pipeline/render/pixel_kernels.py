"""Compiled loops over pixels. None holds the GIL, and none checks bounds: `image` and `label_maps` do.

`out` is [3, H, W] of uint8, float32, or uint16 that holds the bits of float16, which Numba lacks. Its
plane `c` takes channel `channels[c]`, less `levels[c, 0]` and times `levels[c, 1]`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from segrecord.pipeline.plan import Colour, Rect

_ONE = 2048  # OpenCV's fixed-point weights, so that the result is `cv2.resize`'s, bit for bit


@njit(nogil=True, cache=True)
def _taps(scale: float, offset: float, first: int, last: int, length: int) -> np.ndarray:
    """For each output pixel: two source pixels and the weight of the second."""
    taps = np.empty((3, last - first), np.uint32)
    for n in range(last - first):
        position = np.float32((first + n + 0.5 - offset) / scale - 0.5)
        before = math.floor(position)
        taps[0, n] = min(max(before, 0), length - 1)
        taps[1, n] = min(max(before + 1, 0), length - 1)
        taps[2, n] = np.rint((position - np.float32(before)) * np.float32(_ONE))
    return taps


@njit(nogil=True, cache=True)
def _stretch(
    row: np.ndarray, taps: np.ndarray, packed: np.ndarray, wide: np.ndarray, out: np.ndarray
) -> None:
    """Resample one row. Three channels share a 64-bit word, so each pixel takes two loads and not six."""
    for x in range(len(packed)):
        red, green, blue = np.uint64(row[3 * x]), np.uint64(row[3 * x + 1]), np.uint64(row[3 * x + 2])
        packed[x] = red | green << np.uint64(21) | blue << np.uint64(42)
    left, right, weights = taps[0], taps[1], taps[2]
    for x in range(len(wide)):
        weight = np.uint64(weights[x])
        wide[x] = packed[left[x]] * (np.uint64(_ONE) - weight) + packed[right[x]] * weight
    for channel in range(3):
        plane, shift = out[channel], np.uint64(21 * channel + 4)
        for x in range(len(wide)):
            plane[x] = wide[x] >> shift & np.uint64(0x7FFF)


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


@njit(nogil=True, cache=True)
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


@njit(nogil=True, cache=True)
def resample(
    source: np.ndarray,
    x_map: tuple[float, float],
    y_map: tuple[float, float],
    rect: Rect,
    channels: tuple[int, int, int],
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `rect` bilinearly from uint8 [H, W, 3], where canvas = source × map[0] + map[1]."""
    x0, y0, x1, y1 = rect
    height, width = source.shape[:2]
    across, down = _taps(x_map[0], x_map[1], x0, x1, width), _taps(y_map[0], y_map[1], y0, y1, height)
    first, last = np.int64(across[0].min()), np.int64(across[1].max()) + 1
    across[:2] -= np.uint32(first)
    rows = source.reshape(height, 3 * width)
    packed, wide = np.empty(last - first, np.uint64), np.empty(x1 - x0, np.uint64)
    stretched = np.empty((2, 3, x1 - x0), np.uint16)  # an even and an odd source row
    held = np.full(2, -1, np.int64)
    blended = np.empty(x1 - x0, np.uint8)
    for n in range(y1 - y0):
        above, below = np.int64(down[0, n]), np.int64(down[1, n])
        for y in (above, below):
            if held[y & 1] != y:
                held[y & 1] = y
                _stretch(rows[y, 3 * first : 3 * last], across, packed, wide, stretched[y & 1])
        lower_weight = np.uint16(down[2, n])
        upper_weight = np.uint16(_ONE - lower_weight)
        for plane in range(3):
            upper, lower = stretched[above & 1, channels[plane]], stretched[below & 1, channels[plane]]
            for x in range(len(blended)):
                high = np.uint16(np.uint32(upper[x]) * np.uint32(upper_weight) >> np.uint32(16))
                low = np.uint16(np.uint32(lower[x]) * np.uint32(lower_weight) >> np.uint32(16))
                blended[x] = np.uint16(high + low + np.uint16(2)) >> np.uint16(2)
            normalise(blended, levels[plane], out[plane, y0 + n, x0:x1])


@njit(nogil=True, cache=True)
def place(
    source: np.ndarray,
    corner: tuple[int, int],
    mirrored: bool,
    rect: Rect,
    channels: tuple[int, int, int],
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `rect` from the part of uint8 [H, W, 3] of the same size whose top left is `corner`."""
    x0, y0, x1, y1 = rect
    count = x1 - x0
    rows = source.reshape(source.shape[0], 3 * source.shape[1])
    planes, reverse = np.empty((3, count), np.uint8), np.empty(count, np.uint8)
    red, green, blue = planes[0], planes[1], planes[2]
    for n in range(y1 - y0):
        row = rows[corner[1] + n, 3 * corner[0] : 3 * (corner[0] + count)]
        for x in range(count):
            red[x], green[x], blue[x] = row[3 * x], row[3 * x + 1], row[3 * x + 2]
        for plane in range(3):
            values = planes[channels[plane]]
            if mirrored:
                for x in range(count):
                    reverse[x] = values[np.uint64(count - 1 - x)]
            normalise(reverse if mirrored else values, levels[plane], out[plane, y0 + n, x0:x1])


@njit(nogil=True, cache=True)
def place_planes(
    source: np.ndarray, rect: Rect, channels: tuple[int, int, int], levels: np.ndarray, out: np.ndarray
) -> None:
    """Fill `rect` from uint8 [3, H, W] of its size."""
    x0, y0, x1, y1 = rect
    for plane in range(3):
        for y in range(y0, y1):
            normalise(source[channels[plane], y - y0], levels[plane], out[plane, y, x0:x1])


@njit(nogil=True, cache=True)
def surround(inner: Rect, outer: Rect, values: np.ndarray, out: np.ndarray) -> None:
    """Set what is in `outer` and not in `inner` to `values[c]`, in each plane `c`."""
    for plane in range(len(out)):
        for y in range(outer[1], outer[3]):
            if inner[1] <= y < inner[3]:
                out[plane, y, outer[0] : inner[0]] = values[plane]
                out[plane, y, inner[2] : outer[2]] = values[plane]
            else:
                out[plane, y, outer[0] : outer[2]] = values[plane]


@njit(nogil=True, cache=True)
def surround_with_colour(
    inner: Rect,
    outer: Rect,
    colour: Colour,
    channels: tuple[int, int, int],
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    values = np.empty(3, out.dtype)
    for plane in range(3):
        normalise(np.full(1, colour[channels[plane]], np.uint8), levels[plane], values[plane : plane + 1])
    surround(inner, outer, values, out)


@njit(nogil=True, cache=True)
def nearest(borders: tuple[float, float, float, float], length: int) -> np.ndarray:
    """The source pixel that each visible canvas pixel reads. See `Axis.borders`."""
    scale, shift, low, high = borders
    sources = np.empty(int(high - low), np.uint32)
    for n in range(len(sources)):
        sources[n] = min(max(math.floor((low + n - shift) / scale), 0), length - 1)
    return sources


@njit(nogil=True, cache=True)
def gather(source: np.ndarray, columns: np.ndarray, rows: np.ndarray, rect: Rect, out: np.ndarray) -> None:
    """Fill `rect` of [H, W] from these rows and columns of a label map."""
    x0, y0, x1, _ = rect
    first = np.int64(columns[0])
    straight = np.all(columns[1:] == columns[:-1] + np.uint32(1))
    for n in range(len(rows)):
        row, target = source[rows[n]], out[y0 + n, x0:x1]
        if n and rows[n] == rows[n - 1]:
            previous = out[y0 + n - 1, x0:x1]
            for x in range(len(target)):
                target[x] = previous[x]
        elif straight:
            part = row[first : first + len(target)]
            for x in range(len(target)):
                target[x] = part[x]
        else:
            for x in range(len(target)):
                target[x] = row[columns[x]]


@njit(nogil=True, cache=True)
def count_classes(
    source: np.ndarray, columns: np.ndarray, rows: np.ndarray, divisor: int, top: int
) -> np.ndarray:
    """How many of the pixels at these rows and columns have each class below `top`."""
    counts = np.zeros(top + 1, np.int64)
    for y in rows:
        row = source[y]
        value, since = row[columns[0]], 0
        for x in range(len(columns) + 1):
            if x == len(columns) or row[columns[x]] != value:
                label = value // divisor
                counts[label if 0 <= label < top else top] += x - since
                value, since = row[columns[min(x, len(columns) - 1)]], x
    return counts[:top]
