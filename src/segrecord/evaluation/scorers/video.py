"""DAVIS's J (region IoU) and F (boundary F-measure), for its semi-supervised task."""

from __future__ import annotations

import math
from typing import Any, ClassVar, NamedTuple

import cv2
import numpy as np

from segrecord.core.record import Record
from segrecord.evaluation.scorers.base import Scores, mean, true_labels
from segrecord.store.records import Records, videos

_TOLERANCE = 0.008  # of the frame's diagonal: how far apart two boundaries may lie and still match


class _Object(NamedTuple):
    """How one id fares in one frame."""

    id: int
    is_there: bool
    j: float
    f: float


class VideoScorer:
    """Predicted ids are the labelled ones. As in DAVIS's evaluator, void counts as background.

    An object is scored in each labelled frame after the one that introduces it, except for the video's last.
    """

    headline: ClassVar[str] = "j_and_f"

    def __init__(self, records: Records, max_detections: int | None = None) -> None:
        self._videos, self._void = videos(records), records.labels.void

    def compare(self, record: Record, prediction: np.ndarray) -> Any:
        truth = true_labels(record)
        radius = math.ceil(_TOLERANCE * math.hypot(record.height, record.width))
        objects = []
        for id in np.union1d(np.unique(truth), np.unique(prediction)).tolist():
            if id > 0 and id != self._void:
                true, guess = truth == id, prediction == id
                j = np.count_nonzero(true & guess) / np.count_nonzero(true | guess)
                objects.append(_Object(id, bool(true.any()), j, _f_measure(true, guess, radius)))
        if ((prediction == self._void) & (truth != self._void)).any():
            objects.append(_Object(self._void, False, 0, 0))  # It is no object's id, and is reported as such.
        return objects

    def summarize(self, compared: dict[int, Any]) -> Scores:
        """Each object counts once, however long its video is."""
        js, fs, short, strays = [], [], [], []
        for name, rows in self._videos.items():
            frames = [{each[0]: _Object(*each) for each in compared[row]} for row in rows if row in compared]
            introduced: dict[int, int] = {}
            for number, frame in enumerate(frames):
                for id in (each.id for each in frame.values() if each.is_there):
                    introduced.setdefault(id, number)
            for id, number in introduced.items():
                scored = [frame.get(id, _Object(id, False, 1, 1)) for frame in frames[number + 1 : -1]]
                js.append(mean(each.j for each in scored))
                fs.append(mean(each.f for each in scored))
            if len(frames) < 3:
                short.append(name)
            strays += [(id, name) for id in sorted(set().union(*frames) - introduced.keys())]
        warnings = []
        if short:
            warnings.append(
                f"{len(short):,} of {len(self._videos):,} videos, such as '{short[0]}', are not scored. J&F "
                "leaves out the first and the last labelled frame, so it needs three."
            )
        if strays:
            warnings.append(
                f"{len(strays):,} predicted ids, such as {strays[0][0]} in '{strays[0][1]}', belong to no "
                "labelled object, and count as background. Give each object the id that its labels have."
            )
        j, f = mean(js), mean(fs)
        return Scores({"j_and_f": mean([j, f]), "j": j, "f": f}, warnings)


def _f_measure(true: np.ndarray, guess: np.ndarray, radius: int) -> float:
    outlines = _boundary(true), _boundary(guess)
    if not all(outline.any() for outline in outlines):
        return float(not any(outline.any() for outline in outlines))
    x, y, width, height = cv2.boundingRect(outlines[0] | outlines[1])
    true, guess = (outline[y : y + height, x : x + width] for outline in outlines)
    squares = np.arange(-radius, radius + 1) ** 2
    disk = (squares[:, None] + squares <= radius**2).astype(np.uint8)
    precision = np.count_nonzero(guess & cv2.dilate(true, disk)) / np.count_nonzero(guess)
    recall = np.count_nonzero(true & cv2.dilate(guess, disk)) / np.count_nonzero(true)
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _boundary(mask: np.ndarray) -> np.ndarray:
    """uint8: the pixels that differ from their neighbor to the right, below, or both."""
    around = np.pad(mask, ((0, 1), (0, 1)), "edge")
    return ((mask != around[:-1, 1:]) | (mask != around[1:, :-1]) | (mask != around[1:, 1:])).view(np.uint8)
