"""How many pixels each object, or each class of a label map, has in each tile of an image.

A tile spans `height` rows from one of `tops`, and `width` columns from one of `lefts`. Both rise, and tiles
are numbered row by row. Each kernel returns int64 [3, N]: the tile, the object or the label, and its pixels
there. Pairs without a pixel are left out, so the work and the memory follow what the tiles show.
"""

from __future__ import annotations

import numpy as np

from segrecord.core.kernels import inlined, kernel


@kernel
def object_areas(
    edges: np.ndarray,
    starts: np.ndarray,
    image_width: int,
    tops: np.ndarray,
    lefts: np.ndarray,
    height: int,
    width: int,
) -> np.ndarray:
    """`edges` and `starts` are those of `Objects`."""
    areas, touched = np.zeros(len(tops) * len(lefts), np.int64), np.empty(len(tops) * len(lefts), np.int64)
    table = []
    for index in range(len(starts) - 1):
        count = 0
        for edge in range(starts[index], starts[index + 1], 2):
            start, end = edges[edge], edges[edge + 1]
            for y in range(start // image_width, (end - 1) // image_width + 1):  # A run may span rows.
                x0, x1 = max(start - y * image_width, 0), min(end - y * image_width, image_width)
                for row in range(_up_to(tops, y - height), _up_to(tops, y)):
                    for column in range(_up_to(lefts, x0 - width), _up_to(lefts, x1 - 1)):
                        tile = row * len(lefts) + column
                        area = min(x1, lefts[column] + width) - max(x0, lefts[column])
                        if area and not areas[tile]:
                            touched[count] = tile
                            count += 1
                        areas[tile] += area
        for tile in touched[:count]:
            table.append((tile, index, areas[tile]))
            areas[tile] = 0
    return _columns(table)


@kernel
def label_areas(
    label_map: np.ndarray,
    divisor: int,
    labels: int,
    tops: np.ndarray,
    lefts: np.ndarray,
    height: int,
    width: int,
) -> np.ndarray:
    """A pixel's label is its value // `divisor`. One that is not below `labels` is counted as `labels`."""
    areas = np.zeros((len(lefts), labels + 1), np.int64)
    touched = np.empty((areas.size, 2), np.int64)
    table = []
    for row in range(len(tops)):
        count = 0
        for y in range(tops[row], tops[row] + height):  # Whole lines in turn suit the processor's caches.
            line = label_map[y]
            for column in range(len(lefts)):
                x, right = lefts[column], lefts[column] + width
                while x < right:
                    value, end = line[x], _end_of_run(line, x, right, x == lefts[column])
                    label = value // divisor if divisor > 1 else value
                    label = label if 0 <= label < labels else labels
                    if not areas[column, label]:
                        touched[count, 0], touched[count, 1] = column, label
                        count += 1
                    areas[column, label] += end - x
                    x = end
        for column, label in touched[:count]:
            table.append((row * len(lefts) + column, label, areas[column, label]))
            areas[column, label] = 0
    return _columns(table)


@inlined
def _end_of_run(line: np.ndarray, start: int, limit: int, is_first: bool) -> int:
    """Most lines of a tile hold one value. The loop that shows it is vectorised, as its index is unsigned."""
    value, end = line[start], start + 1
    if is_first:
        low = high = value
        for x in range(start, limit):
            low, high = min(low, line[np.uint64(x)]), max(high, line[np.uint64(x)])
        if low == high:
            return limit
    while end < limit and line[np.uint64(end)] == value:
        end += 1
    return end


@kernel
def _up_to(values: np.ndarray, most: int) -> int:
    """How many of the rising values are at most `most`."""
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] <= most else (low, middle)
    return low


@kernel
def _columns(table: list[tuple[int, int, int]]) -> np.ndarray:
    columns = np.empty((3, len(table)), np.int64)
    for n in range(len(table)):
        columns[0, n], columns[1, n], columns[2, n] = table[n]
    return columns
