"""Rendering label maps, by sampling them at pixel centres. Only the part that shows is decoded."""

from __future__ import annotations

import numpy as np

from segrecord.pipeline import geometry
from segrecord.pipeline.plan import Layer, Plan
from segrecord.pipeline.render import label_kernels, pixel_kernels, warp_kernels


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
    counts = label_kernels.count_classes(*sampled, divisor, classes)
    counts[ignore : ignore + 1] = 0
    return counts


def _draw(layers: list[Layer], frame: int, void: int, out: np.ndarray) -> None:
    if len(layers) == 1 and layers[0].warp is None and (sampled := _sampled(layers[0], frame)):
        rect, whole = layers[0].rect(), (0, 0, out.shape[1], len(out))
        label_kernels.gather(*sampled, rect, out)
        if rect != whole:
            pixel_kernels.surround(rect, whole, np.array([void], np.int32), out[None])
        return
    out.fill(void)
    for layer in layers:
        if layer.warp is not None:
            _draw_warped(layer, frame, out)
        elif sampled := _sampled(layer, frame):
            label_kernels.gather(*sampled, layer.rect(), out)


def _sampled(layer: Layer, frame: int) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """A part of the label map, and the columns and rows of it that the visible pixels read."""
    source, x, y = layer.frames[frame], layer.x, layer.y
    if geometry.is_empty(layer.rect()):
        return None
    width, height = source.record.width, source.record.height
    columns, rows = label_kernels.nearest(x.borders(), width), label_kernels.nearest(y.borders(), height)
    (x0, x1), (y0, y1) = (sorted((int(each[0]), int(each[-1]))) for each in (columns, rows))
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
