"""From a model's outputs on the canvas back to the source image."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from segrecord.core import rle
from segrecord.core.errors import RunError
from segrecord.core.labels import LabelSpace
from segrecord.evaluation.predictions import UNSEEN, Detection, unknown_value
from segrecord.views.tiles import Window

_BAND = 1024  # rows of a mask that are interpolated at once


def detections_in(
    window: Window, image_shape: np.ndarray, outputs: Mapping[str, np.ndarray], classes: int
) -> tuple[list[Detection], int]:
    """One sample's objects, cut to a window of the image; and how many had an unusable label or box."""
    height, width, scale_y, scale_x, offset_y, offset_x = image_shape.tolist()
    found, unusable = [], 0
    for box, label, score, mask in zip(outputs["box"], outputs["label"], outputs["score"], outputs["mask"]):
        if score < 0 or label <= 0:
            continue
        corners = (box.reshape(2, 2).astype(np.float64) - (offset_x, offset_y)) / (scale_x, scale_y)
        if not (label < classes and np.isfinite(score) and np.isfinite(corners).all()):
            unusable += 1
            continue
        low, high = np.sort(corners, axis=0).clip(window[:2], window[2:])
        if (high > low).all():
            edges = _paste(mask, corners, window, int(width))
            counts = rle.to_coco(edges, int(height), int(width))["counts"]
            bbox = np.concatenate((low, high - low)).round(3).tolist()
            found.append(Detection(int(label), float(score), tuple(bbox), counts))
    return found, unusable


def label_map_in(
    window: Window, image_shape: np.ndarray, canvas: np.ndarray, labels: LabelSpace
) -> np.ndarray:
    """The predicted label under the center of each pixel of a window, and `UNSEEN` off the canvas."""
    unknown = unknown_value(canvas, labels)
    if unknown is not None:
        wanted = f"class × {labels.divisor} + instance" if labels.divisor else "indices into the classes"
        raise RunError(
            f"the model predicts the label {unknown}, but the records have {len(labels.names)} classes",
            f"Make its predict() return {'object ids from 0' if labels.task.has_tracks else wanted}.",
        )
    rows, columns = _under_centers(window, image_shape, canvas.shape)
    narrow = canvas.astype(np.int16 if canvas.max() < 2**15 else np.int32)
    return np.pad(narrow, 1, constant_values=UNSEEN).take(columns, axis=1)[rows]


def cuts_off(window: Window, image_shape: np.ndarray, size: Sequence[int]) -> bool:
    """Whether part of a window lies off a canvas of this height and width."""
    axes = zip(_under_centers(window, image_shape, size), size)
    return any(pixels.min() == 0 or pixels.max() > side for pixels, side in axes)


def _paste(grid: np.ndarray, corners: np.ndarray, window: Window, width: int) -> np.ndarray:
    """The edges of a grid of probabilities laid over a box. It is mirrored if `corners` run backwards."""
    (x0, y0), (x1, y1) = corners
    top, down = _spread(y0, y1, grid.shape[0], window[1], window[3])
    left, across = _spread(x0, x1, grid.shape[1], window[0], window[2])
    tall = down @ grid.astype(np.float32)
    bands = range(0, len(tall), _BAND)
    patches = ((tall[y : y + _BAND] @ across.T >= 0.5, top + y) for y in bands)
    return rle.union(*(rle.from_patch(patch, left, y, window[3], width) for patch, y in patches))


def _spread(start: float, end: float, cells: int, low: int, high: int) -> tuple[int, np.ndarray]:
    """The first pixel from `start` to `end`, and each one's bilinear weights on a row of cells laid there."""
    first, last = max(math.floor(min(start, end)), low), min(math.ceil(max(start, end)), high)
    at = (np.arange(first, last) + 0.5 - start) / (end - start) * cells - 0.5
    return first, np.maximum(1 - np.abs(at[:, None] - np.arange(cells)), 0).astype(np.float32)


def _under_centers(window: Window, image_shape: np.ndarray, size: Sequence[int]) -> list[np.ndarray]:
    """The canvas's rows and columns under a window's pixel centers, as indices past a border of one."""
    scales, offsets = image_shape[2:].reshape(2, 2).tolist()
    centers = np.arange(window[1], window[3]) + 0.5, np.arange(window[0], window[2]) + 0.5
    return [
        np.floor(each * scale + offset).astype(np.int64).clip(-1, side) + 1
        for each, scale, offset, side in zip(centers, scales, offsets, size)
    ]
