"""Compiled loops for maps that rotate or shear.

`forms` is the result of `geometry.canvas_forms`. An area of the canvas is int32 [R, 4] rectangles, as a shape
is in `mask_kernels`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from segrecord.core.kernels import inlined, kernel
from segrecord.pipeline.geometry import Rect

_f = np.float32


@kernel
def visible_runs(forms: np.ndarray, rect: Rect) -> np.ndarray:
    """The pixels of `rect` whose centres lie within the borders: at most one run in each row."""
    runs, count = np.empty((rect[3] - rect[1], 4), np.int32), 0
    for y in range(rect[1], rect[3]):
        x0, x1 = float(rect[0]), float(rect[2])
        for n in range(2, len(forms)):
            slope, rest = forms[n, 0], forms[n, 1] * (y + 0.5) + forms[n, 2]
            if slope > 0:
                x0 = max(x0, np.ceil(-rest / slope - 0.5))
            elif slope < 0:
                x1 = min(x1, np.floor(-rest / slope - 0.5) + 1)
            elif rest < 0:
                x1 = x0
        if x0 < x1:
            runs[count, 0], runs[count, 1], runs[count, 2], runs[count, 3] = int(x0), y, int(x1), y + 1
            count += 1
    return runs[:count]


@inlined
def _source_point(forms: np.ndarray, x: Any, y: int) -> tuple[float, float]:
    """Where the centre of a pixel of the canvas lies in the source."""
    u = forms[0, 0] * (x + 0.5) + forms[0, 1] * (y + 0.5) + forms[0, 2]
    v = forms[1, 0] * (x + 0.5) + forms[1, 1] * (y + 0.5) + forms[1, 2]
    return u, v


@kernel
def source_window(forms: np.ndarray, runs: np.ndarray, width: int, height: int) -> Rect:
    """The source pixels under some runs, and one more on each side."""
    left, top, right, bottom = np.inf, np.inf, -np.inf, -np.inf
    for run in runs:
        for x in (np.int64(run[0]), np.int64(run[2] - 1)):
            u, v = _source_point(forms, x, run[1])
            left, top, right, bottom = min(left, u), min(top, v), max(right, u), max(bottom, v)
    return (
        min(max(math.floor(left) - 1, 0), width - 1),
        min(max(math.floor(top) - 1, 0), height - 1),
        max(min(math.floor(right) + 2, width), 1),
        max(min(math.floor(bottom) + 2, height), 1),
    )


@inlined
def _clipped(value: Any, top: float) -> float:
    """Clipped in a way that compiles to vector instructions, which `min` and `max` do not."""
    value = value if value > 0.0 else 0.0
    return value if value < top else top


@inlined
def _channel(pixel: np.uint32, shift: int) -> np.float32:
    return _f(np.int32((pixel >> np.uint32(shift)) & np.uint32(255)))


@kernel
def _locate(start: float, step: float, length: int, pixels: np.ndarray, weights: np.ndarray) -> None:
    """Along a run and one source axis: the first of the two pixels to mix, and the weight of the second."""
    last, last_first = length - 1.0, max(length - 2.0, 0.0)
    for n in range(len(pixels)):
        position = _clipped(start + step * np.int32(n) - 0.5, last)
        first = _clipped(np.floor(position), last_first)
        pixels[n], weights[n] = np.int32(first), _f(position - first)


@kernel
def _mix(taps: np.ndarray, across: np.ndarray, down: np.ndarray, shift: int, out: np.ndarray) -> None:
    """One channel of the four pixels around each point."""
    top_left, top_right, bottom_left, bottom_right = taps[0], taps[1], taps[2], taps[3]
    for n in range(len(out)):
        upper, lower = _channel(top_left[n], shift), _channel(bottom_left[n], shift)
        above = upper + (_channel(top_right[n], shift) - upper) * across[n]
        below = lower + (_channel(bottom_right[n], shift) - lower) * across[n]
        out[n] = np.int32(above + (below - above) * down[n] + _f(0.5))


@kernel
def bilinear(
    words: np.ndarray, size: tuple[int, int], forms: np.ndarray, runs: np.ndarray, out: np.ndarray
) -> None:
    """Fill the runs of uint8 [3, H, W] from an RGB image of this width and height.

    `words[n]` is the eight bytes from the image's byte n on, so one load fetches two neighbouring pixels.
    Only those loads are scalar: the loops before and after them compile to vector instructions.
    """
    (width, height), room = size, out.shape[2]
    places, weights = np.empty((2, room), np.int32), np.empty((2, room), np.float32)
    columns, rows, across, down = places[0], places[1], weights[0], weights[1]
    taps = np.empty((4, room), np.uint32)
    stride, last = 3 * width, len(words) - 1
    below = stride if height > 1 else 0
    for run in runs:
        x0, y, count = run[0], run[1], run[2] - run[0]
        u, v = _source_point(forms, x0, y)
        _locate(u, forms[0, 0], width, columns[:count], across)
        _locate(v, forms[1, 0], height, rows[:count], down)
        for n in range(count):
            at = rows[n] * stride + 3 * columns[n]
            if at + below <= last:
                upper, lower = words[np.uint64(at)], words[np.uint64(at + below)]
            else:  # No word starts in the image's last seven bytes.
                upper = words[min(at, last)] >> np.uint64(8 * max(at - last, 0))
                lower = words[last] >> np.uint64(8 * (at + below - last))
            taps[0, n], taps[1, n] = np.uint32(upper), np.uint32(upper >> np.uint64(24))
            taps[2, n], taps[3, n] = np.uint32(lower), np.uint32(lower >> np.uint64(24))
        for plane in range(3):
            _mix(taps, across, down, 8 * plane, out[plane, y, x0 : x0 + count])


@kernel
def bilinear_planes(source: np.ndarray, forms: np.ndarray, runs: np.ndarray, out: np.ndarray) -> None:
    """Fill the runs of float32 [planes, H, W] from float32 planes."""
    (_, height, width), room = source.shape, out.shape[2]
    places, weights = np.empty((2, room), np.int32), np.empty((2, room), np.float32)
    columns, rows, across, down = places[0], places[1], weights[0], weights[1]
    beside, below = np.uint64(width > 1), np.uint64(width if height > 1 else 0)
    for run in runs:
        x0, y, count = run[0], run[1], run[2] - run[0]
        u, v = _source_point(forms, x0, y)
        _locate(u, forms[0, 0], width, columns[:count], across)
        _locate(v, forms[1, 0], height, rows[:count], down)
        for plane in range(len(source)):
            flat, target = source[plane].reshape(-1), out[plane, y, x0:]
            for n in range(count):
                at, left = np.uint64(rows[n] * width + columns[n]), _f(1) - across[n]
                upper = flat[at] * left + flat[at + beside] * across[n]
                lower = flat[at + below] * left + flat[at + below + beside] * across[n]
                target[n] = upper * (_f(1) - down[n]) + lower * down[n]


@kernel
def _places(shape: tuple[int, int], forms: np.ndarray, x0: int, y: int, out: np.ndarray) -> None:
    """The flat index of the source pixel under each centre of a run, or of the nearest one at an edge."""
    height, width = shape
    u, v = _source_point(forms, x0, y)
    along_u, along_v = forms[0, 0], forms[1, 0]
    for n in range(len(out)):
        column = np.floor(_clipped(u + along_u * np.int32(n), width - 1.0))
        row = np.floor(_clipped(v + along_v * np.int32(n), height - 1.0))
        out[n] = np.int32(row * width + column)


@kernel
def nearest(source: np.ndarray, forms: np.ndarray, runs: np.ndarray, out: np.ndarray) -> None:
    """Fill the runs of [H, W] from a label map."""
    flat, places = source.reshape(-1), np.empty(out.shape[1], np.uint32)
    for run in runs:
        target = out[run[1], run[0] : run[2]]
        _places(source.shape, forms, run[0], run[1], places[: len(target)])
        for n in range(len(target)):
            target[n] = flat[places[n]]


@kernel
def _stencil(edges: np.ndarray, width: int, window: Rect, forms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mask's pixels within a window, cut to their box with a blank margin, and the forms for that."""
    left, top, right, bottom = window[2], window[3], window[0], window[1]
    stencil = np.zeros((1, 1), np.uint8)
    for painting in (False, True):
        if painting and left < right:
            stencil = np.zeros((bottom - top + 2, right - left + 2), np.uint8)
        for n in range(0, len(edges) - 1, 2):
            start, end = int(edges[n]), int(edges[n + 1])
            for y in range(max(start // width, window[1]), min((end - 1) // width + 1, window[3])):
                x0, x1 = max(start - y * width, window[0]), min(end - y * width, window[2])
                if x0 < x1 and painting:
                    stencil[y - top + 1, x0 - left + 1 : x1 - left + 1] = 1
                elif x0 < x1:
                    left, top, right, bottom = min(left, x0), min(top, y), max(right, x1), max(bottom, y + 1)
    shifted = forms.copy()
    shifted[0, 2] -= left - 1
    shifted[1, 2] -= top - 1
    return stencil, shifted


@kernel
def project(
    edges: np.ndarray,
    starts: np.ndarray,
    chosen: np.ndarray,
    width: int,
    window: Rect,
    forms: np.ndarray,
    rect: Rect,
) -> tuple[np.ndarray, np.ndarray]:
    """As `mask_kernels.project`. `window` holds the source pixels that show, and `rect` the canvas's."""
    rects, offsets = np.empty((1024, 4), np.int32), np.zeros(len(chosen) + 1, np.int64)
    bounded, places = np.zeros((len(forms) + 4, 3)), np.empty(rect[2] - rect[0] + 1, np.uint32)
    count = 0
    for shape, index in enumerate(chosen):
        stencil, shifted = _stencil(edges[starts[index] : starts[index + 1]], width, window, forms)
        # Four more borders keep the search to the stencil. They run through its blank margin.
        for term in range(3):
            for n in range(len(forms)):
                bounded[n, term] = shifted[n, term]
            for axis in range(2):
                constant = 1.0 if term == 2 else 0.0
                bounded[len(forms) + axis, term] = shifted[axis, term] - 0.5 * constant
                far = stencil.shape[1 - axis] - 0.5
                bounded[len(forms) + 2 + axis, term] = far * constant - shifted[axis, term]
        flat = stencil.reshape(-1)
        for run in visible_runs(bounded, rect):
            x0, y, length = run[0], run[1], run[2] - run[0]
            if count + length > len(rects):
                rects = np.concatenate((rects, np.empty((len(rects) + length, 4), np.int32)))
            _places(stencil.shape, shifted, x0, y, places[:length])
            places[length], inside = 0, 0  # The stencil's first pixel is blank, and ends the last run.
            for n in range(length + 1):
                if flat[places[n]] != inside:
                    rects[count, 2 * inside], rects[count, 2 * inside + 1] = x0 + n, y + inside
                    count, inside = count + inside, 1 - inside
        offsets[shape + 1] = count
    return rects[:count], offsets


@kernel
def paint_rois(
    edges: np.ndarray,
    starts: np.ndarray,
    chosen: np.ndarray,
    width: int,
    window: Rect,
    forms: np.ndarray,
    nudges: tuple[float, float],
    boxes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sample each mask at the centres of a square grid over its canvas box, into uint8 [N, S, S]."""
    size = out.shape[1]
    for slot, index in enumerate(chosen):
        stencil, grid = _stencil(edges[starts[index] : starts[index + 1]], width, window, forms)
        for n in range(len(grid)):
            for axis in range(2):
                cell = max(boxes[slot, axis + 2] - boxes[slot, axis], 1e-6) / size
                grid[n, 2] += grid[n, axis] * (boxes[slot, axis] + nudges[axis] * cell)
                grid[n, axis] *= cell
        nearest(stencil, grid, visible_runs(grid, (0, 0, size, size)), out[slot])
