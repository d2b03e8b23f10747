"""Compiled loops over run-length masks. None looks at a pixel outside a mask.

A *shape* is a mask on the canvas as rectangles (x0, y0, x1, y1), one for each run in each source row.
Shapes come as one int32 [R, 4] array, and the int64 [N + 1] offsets at which each shape begins.
`axes` is float64 [10]: the `Axis` of x and then that of y.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from segrecord.core.kernels import brief_kernel, helper, kernel

_int: Any = np.int64  # Numba keeps an int32's type in `int`, and compiles a callee again for each literal.
_Borders = tuple[float, float, float, float]  # see `Axis.borders`


@helper
def _span(first: int, last: int, borders: _Borders) -> tuple[int, int]:
    """The canvas pixels that read source pixels from `first` to before `last`."""
    scale, shift, low, high = borders
    one, other = first * scale + shift, last * scale + shift
    one, other = (one, other) if one < other else (other, one)
    one, other = low if one < low else one, low if other < low else other
    return math.ceil(high if one > high else one), math.ceil(high if other > high else other)


@helper
def _room(edges: np.ndarray, first: int, last: int, width: int) -> int:
    """The most rectangles of the mask between these edges: one for each run, and one for each row's end."""
    return (last - first) // 2 + (edges[last - 1] - edges[first]) // width + 1 if first < last else 0


@helper
def _add_shape(
    edges: np.ndarray,
    first: int,
    last: int,
    width: int,
    across: _Borders,
    down: _Borders,
    rects: np.ndarray,
    count: int,
) -> int:
    """Append that mask's rectangles to the `count` that there are. Returns the new count."""
    if first == last:
        return count
    y, row_start = -1, -width
    y0, y1 = _span(edges[first] // width, (edges[last - 1] - 1) // width + 1, down)
    if y0 == y1:  # Most objects of a scene lie above or below a tile.
        return count
    for n in range(first, last - 1, 2):
        start, end = _int(edges[n]), _int(edges[n + 1])
        while start < end:
            if start >= row_start + width:  # Dividing is slow, and mostly this is the next row.
                y = y + 1 if start < row_start + 2 * width else start // width
                row_start = y * width
                y0, y1 = _span(y, y + 1, down)
            stop = end if end < row_start + width else row_start + width
            if y0 < y1:
                x0, x1 = _span(start - row_start, stop - row_start, across)
                if x0 < x1:
                    rects[count, 0], rects[count, 1], rects[count, 2], rects[count, 3] = x0, y0, x1, y1
                    count += 1
            start = stop
    return count


@kernel
def project(
    edges: np.ndarray, starts: np.ndarray, chosen: np.ndarray, width: int, across: _Borders, down: _Borders
) -> tuple[np.ndarray, np.ndarray]:
    """The shapes of the chosen masks. Their array may have unused room at its end."""
    most = 0
    for n in range(len(chosen)):
        most += _room(edges, starts[chosen[n]], starts[chosen[n] + 1], width)
    rects, offsets = np.empty((most, 4), np.int32), np.empty(len(chosen) + 1, np.int64)
    offsets[0] = 0
    for n in range(len(chosen)):
        first, last = starts[chosen[n]], starts[chosen[n] + 1]
        offsets[n + 1] = _add_shape(edges, first, last, width, across, down, rects, offsets[n])
    return rects, offsets


@brief_kernel
def tight_boxes(
    edges: np.ndarray, starts: np.ndarray, chosen: np.ndarray, width: int, across: _Borders, down: _Borders
) -> np.ndarray:
    """float64 [N, 4]: the xyxy box of each shape that `project` would give, or zeros for an empty one."""
    boxes = np.empty((len(chosen), 4), np.float64)
    for n in range(len(chosen)):
        first, last = starts[chosen[n]], starts[chosen[n] + 1]
        rects = np.empty((_room(edges, first, last, width), 4), np.int32)
        _bound(
            rects,
            _int(0),
            _add_shape(edges, first, last, width, across, down, rects, _int(0)),
            boxes,
            n,
        )
    return boxes


@helper
def _bound(rects: np.ndarray, first: int, last: int, boxes: np.ndarray, box: int) -> None:
    for side in range(4):
        edge = rects[first, side] if first < last else 0
        for n in range(first, last):
            edge = rects[n, side] if (rects[n, side] < edge) == (side < 2) else edge
        boxes[box, side] = edge


@helper
def _open_runs(row: np.ndarray, level: int, x0: int, y: int, out: np.ndarray, count: int) -> tuple[int, bool]:
    """Append the runs where a row is not above `level`. Returns the new count, and whether any of it is."""
    hidden, start = False, 0
    for x in range(len(row)):
        hidden |= row[x] > np.uint8(level)
    for x in range(0 if hidden else len(row), len(row) + 1):
        if x == len(row) or row[x] > level:
            if start < x:
                out[count, 0], out[count, 1], out[count, 2], out[count, 3] = x0 + start, y, x0 + x, y + 1
                count += 1
            start = x + 1
    return count, hidden


@kernel
def uncover(
    rects: np.ndarray, offsets: np.ndarray, cover: np.ndarray, level: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The shapes less the pixels where `cover` is above `level`, and which of them lost any."""
    left = np.empty((len(rects) + 16, 4), np.int32)
    left_offsets, lost = np.zeros_like(offsets), np.zeros(len(offsets) - 1, np.bool_)
    count = 0
    for shape in range(len(lost)):
        for rect in rects[offsets[shape] : offsets[shape + 1]]:
            for y in range(rect[1], rect[3]):
                row = cover[y, rect[0] : rect[2]]
                if count + len(row) > len(left):
                    left = np.concatenate((left, np.empty((len(left) + len(row), 4), np.int32)))
                count, hidden = _open_runs(row, level, rect[0], y, left, count)
                lost[shape] |= hidden
        left_offsets[shape + 1] = count
    return left[:count], left_offsets, lost


@kernel
def fit_boxes(
    boxes: np.ndarray,
    chosen: np.ndarray,
    size: tuple[int, int],
    axes: np.ndarray,
    rects: np.ndarray,
    offsets: np.ndarray,
    known_cut: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The shapes that are still there, and their source xywh boxes as xyxy on the canvas.

    The box of an object that is partly cropped away or covered tightens to what is left of its shape.
    """
    kept, placed = np.empty(len(chosen), np.int64), np.empty((len(chosen), 4), np.float64)
    count = 0
    for shape in range(len(chosen)):
        cut = known_cut[shape]
        for axis in range(2):
            scale, offset = axes[5 * axis], axes[5 * axis + 1]
            start, end = axes[5 * axis + 2], axes[5 * axis + 3]
            one = boxes[chosen[shape], axis]
            other = one + boxes[chosen[shape], axis + 2]
            one = (one if one > 0 else 0.0) * scale + offset
            other = (other if other < size[axis] else size[axis]) * scale + offset
            low, high = (one, other) if one < other else (other, one)
            cut |= low < start - 1e-6 or high > end + 1e-6
            placed[count, axis] = low if low > start else start
            placed[count, axis + 2] = high if high < end else end
        if cut:
            _bound(rects, offsets[shape], offsets[shape + 1], placed, _int(count))
        kept[count] = shape
        count += not cut or offsets[shape] < offsets[shape + 1]
    return kept[:count], placed[:count]


@kernel
def paint_rois(
    edges: np.ndarray,
    starts: np.ndarray,
    chosen: np.ndarray,
    width: int,
    axes: np.ndarray,
    boxes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sample each mask at the centres of a square grid over its canvas box, into uint8 [N, S, S]."""
    for slot in range(len(chosen)):
        first, last, size = starts[chosen[slot]], starts[chosen[slot] + 1], out.shape[1]
        across = _grid(axes[0], axes[1], axes[4], boxes[slot, 0], boxes[slot, 2], size)
        down = _grid(axes[5], axes[6], axes[9], boxes[slot, 1], boxes[slot, 3], size)
        rects = np.empty((_room(edges, first, last, width), 4), np.int32)
        for n in range(_add_shape(edges, first, last, width, across, down, rects, _int(0))):
            for y in range(rects[n, 1], rects[n, 3]):
                for x in range(rects[n, 0], rects[n, 2]):
                    out[slot, y, np.uint64(x)] = 1


@helper
def _grid(scale: float, offset: float, nudge: float, start: float, end: float, size: int) -> _Borders:
    """An axis onto a grid of this size, from `start` to `end` on the canvas."""
    zoom = size / (end - start if end - start > 1e-6 else 1e-6)
    return scale * zoom, (offset - start) * zoom - 0.5 - nudge, 0.0, 1.0 * size


@kernel
def uncover_rois(boxes: np.ndarray, cover: np.ndarray, level: int, out: np.ndarray) -> None:
    """Clear the cells of each roi mask whose centre lies where `cover` is above `level`."""
    size, (height, width) = out.shape[1], cover.shape
    centres = (np.arange(size) + 0.5) / size
    for n in range(len(boxes)):
        x0, y0, x1, y1 = boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3]
        columns = np.clip(x0 + centres * (x1 - x0), 0, width - 1).astype(np.uint32)
        for cell_y in range(size):
            row = cover[min(max(int(y0 + centres[cell_y] * (y1 - y0)), 0), height - 1)]
            for cell_x in range(size):
                if row[columns[cell_x]] > level:
                    out[n, cell_y, cell_x] = 0


@kernel
def paint(rects: np.ndarray, offsets: np.ndarray, shapes: np.ndarray, value: int, out: np.ndarray) -> None:
    """Set these shapes' pixels, each in its own plane of uint8 [N, H, W], or all in the one of [1, H, W]."""
    for slot, shape in enumerate(shapes):
        plane = out[slot % len(out)]
        for rect in rects[offsets[shape] : offsets[shape + 1]]:
            for y in range(rect[1], rect[3]):
                plane[y, rect[0] : rect[2]] = value


@kernel
def paint_packed(rects: np.ndarray, offsets: np.ndarray, shapes: np.ndarray, out: np.ndarray) -> None:
    """As `paint`, with eight pixels to a byte, the leftmost in the high bit."""
    for slot, shape in enumerate(shapes):
        for rect in rects[offsets[shape] : offsets[shape + 1]]:
            first, last = rect[0] >> 3, (rect[2] - 1) >> 3
            head, tail = 0xFF >> (rect[0] & 7), 0xFF00 >> ((rect[2] - 1 & 7) + 1) & 0xFF
            for y in range(rect[1], rect[3]):
                row = out[slot, y]
                if first == last:
                    row[first] |= head & tail
                else:
                    row[first] |= head
                    row[first + 1 : last] = 0xFF
                    row[last] |= tail


@helper
def _cells(first: int, last: int, length: int, stride: int) -> tuple[int, int]:
    """The cells whose middle pixel is from `first` to before `last`.

    A cell whose middle lies past the canvas's edge reads the outermost pixel.
    """
    shift = stride - 1 - stride // 2
    return (first + shift) // stride, -(-length // stride) if last == length else (last + shift) // stride


@kernel
def paint_index(
    rects: np.ndarray,
    offsets: np.ndarray,
    shapes: np.ndarray,
    first: int,
    size: tuple[int, int],
    stride: int,
    areas: np.ndarray,
    cells: np.ndarray,
    out: np.ndarray,
) -> None:
    """Number the shapes from `first`, in each cell that no smaller one has.

    `areas` and `cells` count each number's pixels on the canvas, and the cells that have it.
    """
    for slot, shape in enumerate(shapes):
        own, area = rects[offsets[shape] : offsets[shape + 1]], 0
        for rect in own:
            area += (rect[2] - rect[0]) * (rect[3] - rect[1])
        areas[first + slot] = area
        for rect in own:
            y0, y1 = _cells(rect[1], rect[3], size[0], stride)
            for y in range(y0, y1):
                x0, x1 = _cells(rect[0], rect[2], size[1], stride)
                row = out[y, x0:x1]
                for x in range(len(row)):
                    if area <= areas[row[x]]:
                        cells[row[x]] -= 1
                        cells[first + slot] += 1
                        row[x] = first + slot


@brief_kernel
def fitting_mirrored(boxes: np.ndarray, tried: np.ndarray, width: int, most: float) -> np.ndarray:
    """For each tried xyxy box, whether its mirror image covers less than this share of every box.

    The mirror images that fit count as boxes for the ones after them.
    """
    taken, fits = np.empty((len(boxes) + len(tried), 4)), np.ones(len(tried), np.bool_)
    flat, count = taken.reshape(-1), len(boxes)
    for n, value in enumerate(boxes.reshape(-1)):
        flat[n] = value
    for n, index in enumerate(tried):
        x0, y0, x1, y1 = width - boxes[index, 2], boxes[index, 1], width - boxes[index, 0], boxes[index, 3]
        for box in taken[:count]:
            across, down = min(x1, box[2]) - max(x0, box[0]), min(y1, box[3]) - max(y0, box[1])
            if across > 0 and down > 0 and across * down >= most * (box[2] - box[0]) * (box[3] - box[1]):
                fits[n] = False
                break
        if fits[n]:
            taken[count, 0], taken[count, 1], taken[count, 2], taken[count, 3] = x0, y0, x1, y1
            count += 1
    return fits
