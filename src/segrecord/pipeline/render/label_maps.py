"""Rendering label maps, by sampling them at pixel centres."""

from __future__ import annotations

import numpy as np

from segrecord.pipeline.plan import Layer, Plan
from segrecord.pipeline.render import label_kernels, pixel_kernels


def render_label_map(plan: Plan, frame: int, void: int, out: np.ndarray) -> None:
    """Write one frame's labels into int32 [H, W], with `void` where there is no image or no label."""
    layer = plan.layers[0]
    source, rect = layer.frames[frame].take_label_map(), layer.rect()
    if source is None or rect[0] == rect[2] or rect[1] == rect[3]:
        out.fill(void)
        return
    label_kernels.gather(source, *_sampled(layer, source), rect, out)
    pixel_kernels.surround(rect, (0, 0, plan.width, plan.height), np.array([void], np.int32), out[None])


def count_classes(plan: Plan, divisor: int, ignore: int, classes: int) -> np.ndarray:
    """The pixels of each class that the first frame would show. Ignored ones are not counted."""
    layer = plan.layers[0]
    source, rect = layer.frames[0].label_map(), layer.rect()
    if source is None or rect[0] == rect[2] or rect[1] == rect[3]:
        return np.zeros(classes, np.int64)
    counts = label_kernels.count_classes(source, *_sampled(layer, source), divisor, classes)
    counts[ignore : ignore + 1] = 0
    return counts


def _sampled(layer: Layer, source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    height, width = source.shape
    return label_kernels.nearest(layer.x.borders(), width), label_kernels.nearest(layer.y.borders(), height)
