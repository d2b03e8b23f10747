"""Compiled loops that sample at pixel centres. None holds the GIL, and none checks bounds."""

from __future__ import annotations

import math

import numpy as np

from segrecord.pipeline.plan import Rect
from segrecord.utils.kernels import kernel


@kernel
def nearest(borders: tuple[float, float, float, float], length: int) -> np.ndarray:
    """The source pixel that each visible canvas pixel reads. See `Axis.borders`."""
    scale, shift, low, high = borders
    sources = np.empty(int(high - low), np.uint32)
    for n in range(len(sources)):
        sources[n] = min(max(math.floor((low + n - shift) / scale), 0), length - 1)
    return sources


@kernel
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


@kernel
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
