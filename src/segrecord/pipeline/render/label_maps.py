"""Rendering label maps, by sampling them at pixel centres. Only the part that shows is decoded."""

from __future__ import annotations

import math

import numpy as np

from segrecord.core.kernels import kernel
from segrecord.pipeline import geometry
from segrecord.pipeline.plan import Layer, Plan
from segrecord.pipeline.render import pixel_kernels, warp_kernels
from segrecord.pipeline.render.pixel_kernels import gather_labels

_COMPARED = 16  # values that are compared at once


def render_label_map(plan: Plan, frame: int, void: int, out: np.ndarray) -> None:
    """Write one frame's labels into int32 [H, W], with `void` where there is no image or no label."""
    layers = plan.image_layers()
    _draw(layers, frame, void, out)
    for layer in layers:
        layer.frames[frame].forget_label_map()


def count_classes(plan: Plan, divisor: int, ignore: int, classes: int) -> np.ndarray:
    """The pixels of each class that the first frame would show. Ignored ones are not counted."""
    layers = plan.image_layers()
    if len(layers) == 1 and layers[0].warp is None:
        sampled = _sampled(layers[0], 0)
    else:
        drawn = np.empty((plan.height, plan.width), np.int32)
        _draw(layers, 0, -1, drawn)
        sampled = drawn, np.arange(plan.width, dtype=np.uint32), np.arange(plan.height, dtype=np.uint32)
    if sampled is None:
        return np.zeros(classes, np.int64)
    counts = count_by_runs(*sampled, divisor, classes)
    counts[ignore : ignore + 1] = 0
    return counts


def _draw(layers: list[Layer], frame: int, void: int, out: np.ndarray) -> None:
    if len(layers) == 1 and layers[0].warp is None and (sampled := _sampled(layers[0], frame)):
        rect, whole = layers[0].rect(), (0, 0, out.shape[1], len(out))
        gather_labels(*sampled, rect, out)
        if rect != whole:
            pixel_kernels.surround(rect, whole, np.array([void], np.int32), out[None])
        return
    out.fill(void)
    for layer in layers:
        if layer.warp is not None:
            _draw_warped(layer, frame, out)
        elif sampled := _sampled(layer, frame):
            gather_labels(*sampled, layer.rect(), out)


def _sampled(layer: Layer, frame: int) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """A part of the label map, and the columns and rows of it that the visible pixels read."""
    source, x, y = layer.frames[frame], layer.x, layer.y
    if geometry.is_empty(layer.rect()):
        return None
    width, height = source.record.width, source.record.height
    columns, rows = nearest_sources(x.borders(), width), nearest_sources(y.borders(), height)
    (x0, x1), (y0, y1) = (sorted((int(indices[0]), int(indices[-1]))) for indices in (columns, rows))
    part = source.label_map_part((x0, y0, x1 + 1, y1 + 1))
    if part is None:
        return None
    if part.left or part.top:
        columns, rows = columns - np.uint32(part.left), rows - np.uint32(part.top)
    return part.pixels, columns, rows


def _draw_warped(layer: Layer, frame: int, out: np.ndarray) -> None:
    source, forms = layer.frames[frame], geometry.canvas_forms(layer.x, layer.y, layer.warp)
    runs = warp_kernels.visible_runs(forms, layer.rect())
    if not len(runs):
        return
    part = source.label_map_part(
        warp_kernels.source_window(forms, runs, source.record.width, source.record.height)
    )
    if part is not None:
        forms[:2, 2] -= part.left, part.top
        warp_kernels.nearest(part.pixels, forms, runs, out)


@kernel
def nearest_sources(borders: tuple[float, float, float, float], length: int) -> np.ndarray:
    """The source pixel that each visible canvas pixel reads. See `Axis.borders`."""
    scale, shift, low, high = borders
    sources = np.empty(int(high - low), np.uint32)
    for n in range(len(sources)):
        sources[n] = min(max(math.floor((low + n - shift) / scale), 0), length - 1)
    return sources


@kernel
def count_by_runs(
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
        while end + _COMPARED <= len(row):
            differs = False
            for x in range(_COMPARED):
                differs |= row[np.uint64(end + x)] != value
            if differs:
                break
            end += _COMPARED
    while end < len(row) and row[np.uint64(end)] == value:
        end += 1
    return end
