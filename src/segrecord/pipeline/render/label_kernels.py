"""Compiled loops that sample at pixel centres. None holds the GIL, and none checks bounds."""

from __future__ import annotations

import math

import numpy as np

from segrecord.core.kernels import inner_kernel, kernel
from segrecord.pipeline.plan import Rect
from segrecord.pipeline.render import vectors

_BLOCK = 16  # values that are compared at once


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
    straight = np.all(columns[1:] == columns[:-1] + np.uint32(1))
    _gather_rows(source, columns, rows, straight, rect, np.empty(len(columns), out.dtype), out)


@inner_kernel
def _gather_rows(
    source: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    straight: bool,
    rect: Rect,
    line: np.ndarray,
    out: np.ndarray,
) -> None:
    (x0, y0, x1, _), first = rect, np.int64(columns[0])
    for n in range(len(rows)):
        if not n or rows[n] != rows[n - 1]:
            row = source[rows[n]]
            if straight:
                part = row[first : first + len(line)]
                for x in range(len(line)):
                    line[x] = part[x]
            else:
                for x in range(len(line)):
                    line[x] = row[columns[x]]
        vectors.stream(line, out[y0 + n, x0:x1], out.strides[0])
    vectors.fence()


@kernel
def count_classes(
    source: np.ndarray, columns: np.ndarray, rows: np.ndarray, divisor: int, top: int
) -> np.ndarray:
    """How many of the pixels at these rows and columns have each class below `top`.

    Label maps are mostly long runs. So each source row is scanned once, in blocks, for the ends of its runs.
    """
    first, last = np.int64(columns.min()), np.int64(columns.max()) + 1
    before = np.zeros(last - first + 1, np.int64)  # how many of the columns lie left of each source column
    for column in columns:
        before[column - first + 1] += 1
    before, counts, repeats = before.cumsum(), np.zeros(top + 1, np.int64), 0
    for n in range(len(rows)):
        repeats += 1
        if n + 1 < len(rows) and rows[n + 1] == rows[n]:
            continue
        row, start = source[rows[n], first:last], 0
        while start < len(row):
            end, label = _end_of_run(row, start), row[start] // divisor
            counts[label if 0 <= label < top else top] += repeats * (before[end] - before[start])
            start = end
        repeats = 0
    return counts[:top]


@kernel
def _end_of_run(row: np.ndarray, start: int) -> int:
    value, end = row[start], start + 1
    if end < len(row) and row[end] == value:
        while end + _BLOCK <= len(row):
            differs = False
            for x in range(_BLOCK):
                differs |= row[np.uint64(end + x)] != value
            if differs:
                break
            end += _BLOCK
    while end < len(row) and row[np.uint64(end)] == value:
        end += 1
    return end
