"""Per-class IoU and its mean, as Cityscapes defines them."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from segrecord.core.errors import RunError
from segrecord.store.records import Records

_log = logging.getLogger("segrecord")


class SemanticScorer:
    """Counts source pixels by true class (rows) and predicted class; the last column is "off the canvas"."""

    outputs = ("label_map",)

    def __init__(self, records: Records) -> None:
        self._records, self._classes = records, len(records.classes)
        self._counts = np.zeros((self._classes, self._classes + 1), np.int64)

    def add(self, row: int, image_shape: np.ndarray, prediction: Mapping[str, np.ndarray]) -> None:
        """One image's predicted label map, which is on the canvas that `image_shape` describes."""
        truth, canvas = self._records[row].label_map, prediction["label_map"].astype(np.int64)
        if truth is None:
            return
        if canvas.min() < 0 or canvas.max() >= self._classes:
            raise RunError(
                f"the model predicts labels from {canvas.min()} to {canvas.max()}, but the records have "
                f"{self._classes} classes. Make its predict() return indices into the classes."
            )
        _, _, scale_y, scale_x, offset_y, offset_x = image_shape.tolist()
        rows = _under_centres(truth.shape[0], scale_y, offset_y, canvas.shape[0])
        columns = _under_centres(truth.shape[1], scale_x, offset_x, canvas.shape[1])
        predicted = np.pad(canvas, 1, constant_values=self._classes)[rows][:, columns]
        known = (truth < self._classes) & (truth != self._records.manifest.ignore)
        pairs = truth[known].astype(np.int64) * (self._classes + 1) + predicted[known]
        self._counts += np.bincount(pairs, minlength=self._counts.size).reshape(self._counts.shape)

    def part(self) -> list[list[int]]:
        return self._counts.tolist()

    def finish(self, parts: list[list[list[int]]], folder: Path) -> dict[str, Any]:
        """The scores, given every rank's `part`. A class that is neither present nor predicted has none."""
        counts = np.sum(parts, axis=0)
        if counts[:, -1].any():
            share = 100 * counts[:, -1].sum() / counts.sum()
            _log.warning("eval.steps cut off %.1f%% of the labelled pixels, which are not scored.", share)
        counts = counts[:, :-1]
        hits = np.diag(counts)
        unions = counts.sum(0) + counts.sum(1) - hits
        ious = [float(hit / union) if union else None for hit, union in zip(hits, unions)]
        scored = [iou for iou in ious if iou is not None]
        return {
            "miou": sum(scored) / len(scored) if scored else None,
            "iou": dict(zip(self._records.classes, ious)),
        }


def _under_centres(count: int, scale: float, offset: float, limit: int) -> np.ndarray:
    """The canvas pixel under each source pixel's centre, as an index into a canvas with a border of one."""
    return np.floor((np.arange(count) + 0.5) * scale + offset).astype(np.int64).clip(-1, limit) + 1
