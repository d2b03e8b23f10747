"""The lossless image codec of format version 1, which is only read.

The image is cut into strips of 32 rows, each a zstd frame. Before that, green is subtracted from red
and blue, and each row of a strip but the first is replaced by its difference from the row above, all
modulo 256. A strip holds its three planes one after another. The data starts with the end offset of
each strip, as little-endian uint32.
"""

from __future__ import annotations

import numpy as np

from segrecord.core.kernels import kernel
from segrecord.store.codecs import zstd

_ROWS = 32


def decode(
    data: bytes | memoryview, height: int, width: int, window: tuple[int, int, int, int] | None = None
) -> np.ndarray:
    """uint8 [H, W, 3]. Given a window (x0, y0, x1, y1), pixels outside it may hold anything."""
    x0, y0, x1, y1 = window or (0, 0, width, height)
    x0, y0, x1, y1 = max(x0, 0), max(y0, 0), min(x1, width), min(y1, height)
    count = -(-height // _ROWS)
    ends = [0, *np.frombuffer(data, "<u4", count).tolist()]
    frames = memoryview(data)[4 * count :]
    pixels = np.empty((height, width, 3), np.uint8)
    for strip in range(y0 // _ROWS, -(-y1 // _ROWS)):
        rows = pixels[strip * _ROWS : (strip + 1) * _ROWS]
        planes = zstd.decompress(frames[ends[strip] : ends[strip + 1]], rows.size)
        _restore(planes.reshape(3, len(rows), width), rows.reshape(len(rows), -1), x0, x1)
    return pixels


@kernel
def _restore(planes: np.ndarray, rows: np.ndarray, x0: int, x1: int) -> None:
    count = max(x1 - x0, 0)
    red, green, blue = np.zeros(count, np.uint8), np.zeros(count, np.uint8), np.zeros(count, np.uint8)
    for y in range(rows.shape[0]):
        reds, greens, blues = planes[0, y, x0:x1], planes[1, y, x0:x1], planes[2, y, x0:x1]
        for x in range(count):
            red[x] += reds[x]
            green[x] += greens[x]
            blue[x] += blues[x]
        row = rows[y, 3 * x0 : 3 * x1]
        for x in range(count):
            row[3 * x] = red[x] + green[x]
            row[3 * x + 1] = green[x]
            row[3 * x + 2] = blue[x] + green[x]
