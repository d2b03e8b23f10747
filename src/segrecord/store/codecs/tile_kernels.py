"""The loops that put decompressed tiles in their place.

Each takes a run of tiles that covers [left, right) × [top, bottom), one tile after another, and writes the
part of it that falls in `out`, whose first pixel is (out_left, out_top).
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from segrecord.core.kernels import inner_kernel, kernel

_EVEN_BYTES, _EACH_PAIR = np.uint64(0x00FF00FF00FF00FF), np.uint64(0x0001000100010001)
_8, _48 = np.uint64(8), np.uint64(48)
_DOWN, _ACROSS, _WHOLE = 1, 2, 4  # as in `band_tiles`


@kernel
def restore_pixels(
    tiles: np.ndarray,
    left: int,
    top: int,
    right: int,
    bottom: int,
    tile_width: int,
    out: np.ndarray,
    out_left: int,
    out_top: int,
) -> None:
    """Undo the differences from above, from the left and from green. `out` is [h, 3w]."""
    height, rows = bottom - top, min(bottom, out_top + out.shape[0]) - top
    down_words, across_words = (
        np.empty((3, tile_width // 8), np.uint64),
        np.empty((3, tile_width // 8), np.uint64),
    )
    down, across = down_words.view(np.uint8), across_words.view(np.uint8)
    for x in range(left, right, tile_width):
        stride = (min(tile_width, right - x) + 7) // 8 * 8
        first, end = max(out_left - x, 0), min(tile_width, right - x, out_left + out.shape[1] // 3 - x)
        start, count = 3 * height * (x - left), (end + 7) // 8 * 8
        down[:] = 0
        for y in range(rows):
            for plane in range(3):
                _add(tiles[start + (plane * height + y) * stride :], count, down[plane])
            if top + y >= out_top:
                for plane in range(3):
                    _accumulate(down_words[plane], count // 8, across_words[plane])
                row = out[top + y - out_top, 3 * (x + first - out_left) :]
                _interleave(across[0, first:], across[1, first:], across[2, first:], end - first, row)


@kernel
def copy_tiles(
    tiles: np.ndarray,
    left: int,
    top: int,
    right: int,
    bottom: int,
    tile_width: int,
    out: np.ndarray,
    out_left: int,
    out_top: int,
) -> None:
    """For tiles that hold their rows as they are. Widths count bytes."""
    for x in range(left, right, tile_width):
        stride = min(tile_width, right - x)
        first, end = max(out_left - x, 0), min(stride, out_left + out.shape[1] - x)
        for y in range(max(top, out_top), min(bottom, out_top + out.shape[0])):
            source = tiles[(bottom - top) * (x - left) + (y - top) * stride + first :]
            target = out[y - out_top, x + first - out_left :]
            for n in range(end - first):
                target[n] = source[n]


@kernel
def _add(values: np.ndarray, count: int, totals: np.ndarray) -> None:
    for n in range(count):
        totals[n] += values[n]


@kernel
def _accumulate(words: np.ndarray, count: int, out: np.ndarray) -> None:
    """The running sum of bytes, eight at a time: one product sums all four 16-bit pairs of a word."""
    carry = np.uint64(0)
    for n in range(count):
        odd = words[n] >> _8 & _EVEN_BYTES
        sums = ((words[n] & _EVEN_BYTES) + odd + (carry & np.uint64(255))) * _EACH_PAIR
        out[n] = (sums - odd) & _EVEN_BYTES | (sums & _EVEN_BYTES) << _8
        carry += ((words[n] & _EVEN_BYTES) + odd) * _EACH_PAIR >> _48  # It does not wait for `sums`.


@kernel
def _interleave(red: np.ndarray, green: np.ndarray, blue: np.ndarray, count: int, out: np.ndarray) -> None:
    for n in range(count):
        out[3 * n] = red[n] + green[n]
        out[3 * n + 1] = green[n]
        out[3 * n + 2] = blue[n] + green[n]


@kernel
def restore_bands(
    tiles: np.ndarray,
    left: int,
    top: int,
    right: int,
    bottom: int,
    tile_width: int,
    bands: int,
    chosen: np.ndarray,
    out: np.ndarray,
    out_left: int,
    out_top: int,
) -> bool:
    """The chosen bands of `band_tiles`, into [len(chosen), h, w] as unsigned bits. False for bad bytes."""
    height, at = bottom - top, 0
    planes, sums = (
        np.empty((out.itemsize, bands * height * tile_width), np.uint8),
        np.empty(height * tile_width, out.dtype),
    )
    for x in range(left, right, tile_width):
        width, flags = min(tile_width, right - x), tiles[at : at + bands + out.itemsize]
        at += bands + out.itemsize
        for byte in range(out.itemsize):
            if at > len(tiles):
                return False
            at += _unpack_plane(tiles[at:], flags[bands + byte], planes[byte, : bands * height * width])
        if at > len(tiles):
            return False
        rows = min(height, out_top + out.shape[1] - top)
        for n in range(len(chosen)):
            _residuals(planes, chosen[n] * height * width, sums[: rows * width])
            _restore_band(sums, rows, width, flags[chosen[n]], out[n], out_left - x, out_top - top)
    return at == len(tiles)


@inner_kernel
def _unpack_plane(data: np.ndarray, sparse: int, out: np.ndarray) -> int:
    """Returns how many bytes the plane takes, which is more than there are if some are missing."""
    if not sparse:
        for n in range(min(len(out), len(data))):
            out[n] = data[n]
        return len(out)
    at = bitmap = (len(out) + 63) // 64 * 8
    if at > len(data):
        return at
    for n in range(len(out)):
        out[n] = 0
    for start in range(0, bitmap, 8):
        word = np.uint64(0)
        for byte in range(8):
            word |= np.uint64(data[np.uint64(start + byte)]) << np.uint64(8 * byte)
        while word:
            place = 8 * start + _lowest_bit(word)
            if at >= len(data) or place >= len(out):
                return len(data) + 1
            out[np.uint64(place)] = data[np.uint64(at)]
            at, word = at + 1, word & (word - np.uint64(1))
    return at


@intrinsic
def _lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set, in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.uint64), generate


@inner_kernel
def _residuals(planes: np.ndarray, start: int, out: np.ndarray) -> None:
    """Put values together from their bytes, from `start` of each plane on, and undo the zigzag."""
    kind, lowest = out.dtype.type, planes[0, start:]
    for n in range(len(out)):
        out[n] = lowest[n]
    for byte in range(1, out.itemsize):
        higher, shift = planes[byte, start:], kind(8 * byte)
        for n in range(len(out)):
            out[n] |= kind(kind(higher[n]) << shift)
    for n in range(len(out)):
        out[n] = kind(out[n] >> kind(1)) ^ kind(kind(0) - (out[n] & kind(1)))


@inner_kernel
def _restore_band(
    sums: np.ndarray, rows: int, width: int, flags: int, out: np.ndarray, x: int, y: int
) -> None:
    """Undo the differences of one band's residuals. The first pixel of `out` is (x, y) of the tile."""
    kind, first, end = out.dtype.type, max(x, 0), min(width, x + out.shape[1])
    for row in range(1, rows if flags & _DOWN else 0):
        above, own = sums[(row - 1) * width :], sums[row * width :]
        for n in range(width):
            own[n] += above[n]
    for row in range(max(y, 0), rows):
        target, own, total = out[row - y, first - x :], sums[row * width :], kind(0)
        wanted = own[first:]
        if flags & _ACROSS:
            for n in range(first):
                total = kind(total + own[n])
            for n in range(end - first):
                total = kind(total + wanted[n])
                target[n] = total
        else:
            for n in range(end - first):
                target[n] = wanted[n]
        if flags & _WHOLE:
            for n in range(end - first):
                target[n] = np.float32(np.int32(target[n])).view(np.uint32)


@kernel
def contiguous(view: np.ndarray) -> np.ndarray:
    """A copy of a turned view of uint8 [H, W, 3], several times as fast as NumPy's."""
    height, width = view.shape[:2]
    out = np.empty((height, width, 3), np.uint8)
    for left in range(0, width, 64):  # So many rows of the source stay in the processor's cache.
        for y in range(height):
            for x in range(left, min(left + 64, width)):
                at = np.uint64(x)
                out[y, at, 0], out[y, at, 1], out[y, at, 2] = view[y, at, 0], view[y, at, 1], view[y, at, 2]
    return out
