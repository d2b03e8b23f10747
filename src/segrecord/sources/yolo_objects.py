"""YOLO's objects, filled as Ultralytics does: vertices cut to whole pixels, the outline included."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segrecord.core import rle
from segrecord.core.limits import MAX_OUTLINE
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats.yolo import YoloLine, read_rows
from segrecord.sources.base import Draft, Labels, check_edge_count


@dataclass(frozen=True)
class YoloLabels:
    files: Sequence[Path]  # none for an image with no objects
    labels: Mapping[int, int]  # by each class's number

    def fingerprint(self) -> object:
        return list(self.labels)

    def read(self, height: int, width: int, report: Report) -> Labels:
        rows = []
        for row in read_rows(self.files[0], report) if self.files else ():
            if row.label in self.labels:
                rows.append(row._replace(label=self.labels[row.label]))
            else:
                with report.item("", f"line {row.line}"):
                    known = f"the {len(self.labels)} named ones, {min(self.labels)} to {max(self.labels)}"
                    report.add(Kind.UNKNOWN_CLASS, f"its class {row.label} is not among {known}")
        return Labels(drafts_of(rows, height, width))


def drafts_of(rows: Iterable[YoloLine], height: int, width: int) -> list[Draft]:
    """The rows' objects in an image of this size. Raises `BadItem`."""
    drafts = []
    count = 0
    for line, label, numbers in rows:
        points = numbers.reshape(-1, 2) * np.array((width, height), np.float32)
        if len(points) == 2:
            # Six decimals leave a box that touches the border a hair outside it.
            center, size = points
            box = np.array([center - size / 2, size], float).round(2) + 0  # Adding 0 turns -0.0 into 0.0.
            x, y, w, h = box.ravel().tolist()
            drafts.append(Draft(f"line {line}", label, None, (x, y, w, h)))
            continue
        edges = _filled(points.astype(np.int32), height, width)
        drafts.append(Draft(f"line {line}", label, edges, overhangs=numbers.min() < 0 or numbers.max() > 1))
        count += len(edges)
        check_edge_count(count)
    return drafts


def _filled(points: np.ndarray, height: int, width: int) -> np.ndarray:
    import cv2

    if np.abs(np.diff(points, axis=0)).sum() > MAX_OUTLINE:
        raise BadItem(Kind.OVER_LIMIT, f"a polygon is past the limit of {MAX_OUTLINE:,} pixels of outline")
    left, top = np.maximum(points.min(axis=0), 0).tolist()
    right, bottom = np.minimum(points.max(axis=0) + 1, (width, height)).tolist()
    patch = np.zeros((max(bottom - top, 0), max(right - left, 0)), np.uint8)
    if patch.size:
        cv2.fillPoly(patch, [points - np.array((left, top), np.int32)], 1)
    return rle.from_patch(patch, left, top, height, width)
