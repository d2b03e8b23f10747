"""The loops that put decompressed tiles in their place.

`restore_pixels` and `copy_tiles` take a run of tiles that covers [left, right) × [top, bottom), one tile
after another, and write the part of it that falls in `out`, whose first pixel is (out_left, out_top).
"""

from __future__ import annotations

import numpy as np

from segrecord.core.kernels import inlined, kernel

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
    tile: np.ndarray, bands: int, height: int, width: int, chosen: np.ndarray, out: np.ndarray, x: int, y: int
) -> None:
    """Write the chosen bands of one of `band_tiles`' tiles into [len(chosen), h, w], as unsigned bits.

    The first pixel of `out` is (x, y) of the tile, which may lie outside it.
    """
    kind, plane = out.dtype.type, bands * height * width
    first, end, rows = max(x, 0), min(width, x + out.shape[2]), min(height, y + out.shape[1])
    line, sums = np.empty(end, out.dtype), np.empty(end, out.dtype)
    for n in range(len(chosen)):
        flags = tile[chosen[n]]
        sums[:] = 0
        for row in range(0 if flags & _DOWN else max(y, 0), rows):
            _gather(tile[bands + (chosen[n] * height + row) * width :], plane, end, line)
            keep = kind(0) - kind(flags & _DOWN)
            for at in range(end):
                sums[at] = (sums[at] & keep) + ((line[at] >> kind(1)) ^ (kind(0) - (line[at] & kind(1))))
            if row < y:
                continue
            target, wanted = out[n, row - y, first - x :], sums[first:]
            if flags & _ACROSS:
                total = kind(0)
                for at in range(first):
                    total = kind(total + sums[at])
                for at in range(end - first):
                    total = kind(total + wanted[at])
                    target[at] = total
            else:
                for at in range(end - first):
                    target[at] = wanted[at]
            if flags & _WHOLE:
                for at in range(end - first):
                    target[at] = np.float32(np.int32(target[at])).view(np.uint32)


@inlined
def _gather(planes: np.ndarray, plane: int, count: int, out: np.ndarray) -> None:
    """Put values together from their bytes, which lie `plane` apart."""
    kind = out.dtype.type
    for at in range(count):
        out[at] = planes[at]
    for byte in range(1, out.itemsize):
        higher, shift = planes[byte * plane :], kind(8 * byte)
        for at in range(count):
            out[at] |= kind(higher[at]) << shift
