"""YOLO's label files, filled as Ultralytics does: vertices cut to whole pixels, the outline included."""

from __future__ import annotations

import bisect
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segrecord.core import rle
from segrecord.core.files import decode_text
from segrecord.core.limits import MAX_OUTLINE, MAX_ROW_BYTES, MAX_VERTICES
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.sources.base import Draft, Labels, check_edge_count, check_object_count

_REACH = 0.5  # how far outside the image a coordinate may lie, as a fraction of its size


class YoloLine(NamedTuple):
    """One line of a label file."""

    line: int
    label: int
    numbers: np.ndarray  # float32 fractions of the image: x, y, x, y, ...; or a box's center and size


@dataclass(frozen=True)
class YoloLabels:
    files: Sequence[Path]  # none for an image with no objects
    numbers: Sequence[int]  # of the classes, in rising order

    def fingerprint(self) -> object:
        return list(self.numbers)

    def read(self, height: int, width: int, report: Report) -> Labels:
        rows = []
        for row in read_rows(self.files[0], report) if self.files else ():
            label = bisect.bisect_left(self.numbers, row.label)
            if label < len(self.numbers) and self.numbers[label] == row.label:
                rows.append(row._replace(label=label))
            else:
                with report.item("", f"line {row.line}"):
                    known = f"the {len(self.numbers)} named ones, {self.numbers[0]} to {self.numbers[-1]}"
                    report.add(Kind.UNKNOWN_CLASS, f"its class {row.label} is not among {known}")
        return Labels(drafts_of(rows, height, width))


def read_rows(path: Path, report: Report) -> list[YoloLine]:
    """The good lines of a file. As in Ultralytics, a repeated line counts once. Raises `BadItem`."""
    try:
        if path.stat().st_size > MAX_ROW_BYTES // 4:
            raise BadItem(
                Kind.OVER_LIMIT, f"its label file is past the limit of {MAX_ROW_BYTES // 4:,} bytes", path
            )
        lines = decode_text(path.read_bytes()).splitlines()
    except OSError as error:
        raise BadItem(Kind.MISSING_LABEL, f"its label file cannot be read: {error.strerror}", path) from None
    except UnicodeError:
        raise BadItem(Kind.BAD_LABEL, "its label file is not text", path) from None
    check_object_count(len(lines))
    rows: dict[tuple[int, bytes], YoloLine] = {}
    for number, line in enumerate(lines, 1):
        if words := line.partition("#")[0].split():
            with report.item(path, f"line {number}"):
                row = _row(number, words)
                first = rows.setdefault((row.label, row.numbers.tobytes()), row)
                if first is not row:
                    report.add(Kind.REPEATED_OBJECT, f"it repeats line {first.line}")
    return list(rows.values())


def _row(line: int, words: list[str]) -> YoloLine:
    if len(words) > 2 * MAX_VERTICES:
        raise BadItem(Kind.OVER_LIMIT, f"its polygon is past the limit of {MAX_VERTICES:,} vertices")
    try:
        label, numbers = float(words[0]), np.array(words[1:], np.float64)
    except ValueError:
        cause = f"it is not a class and coordinates, with spaces between: {reprlib.repr(' '.join(words))}"
        raise BadItem(Kind.BAD_ENTRY, cause) from None
    if not (0 <= label < 2**31 and label.is_integer()):
        raise BadItem(Kind.UNKNOWN_CLASS, f"its class, {words[0]}, is not a whole number from 0 up")
    if len(numbers) % 2:
        cause = f"it has an odd count of coordinates, {len(numbers)}"
        raise BadItem(
            Kind.BAD_POLYGON, cause, remedy="Remove any confidence, track id or keypoints from the line."
        )
    if len(numbers) < 4:
        raise BadItem(Kind.EMPTY_OBJECT, f"it has {len(numbers)} coordinates")
    wild = np.flatnonzero(~(np.abs(numbers - 0.5) <= 0.5 + _REACH))
    if len(wild):
        cause = f"it has the coordinate {words[1 + wild[0]]}, which is not a fraction of the image's size"
        raise BadItem(Kind.BAD_POLYGON, cause, remedy="Divide x by the image's width, and y by its height.")
    return YoloLine(line, int(label), numbers.astype(np.float32))


def drafts_of(rows: Iterable[YoloLine], height: int, width: int) -> list[Draft]:
    """The rows' objects in an image of this size. Raises `BadItem`."""
    drafts = []
    count = 0
    for line, label, numbers in rows:
        points = numbers.reshape(-1, 2) * np.array((width, height), np.float32)
        if len(points) == 2:
            # Six decimals leave a box that touches the border a hair outside it.
            x, y, w, h = (
                (np.array([points[0] - points[1] / 2, points[1]], float).round(2) + 0).ravel().tolist()
            )
            drafts.append(Draft(f"line {line}", label, None, (x, y, w, h)))
            continue
        edges = _filled(points.astype(np.int32), height, width)
        drafts.append(
            Draft(f"line {line}", label, edges, overhangs=bool(numbers.min() < 0 or numbers.max() > 1))
        )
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
