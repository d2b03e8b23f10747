"""Noticing predictions that number their classes otherwise than the records do, such as from 1 for 0."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from segrecord.core.labels import LabelSpace
from segrecord.core.record import Record
from segrecord.evaluation.predictions import UNSEEN, Detection, Prediction
from segrecord.evaluation.scorers.base import overlaps

_MATCH_IOU = 0.5
_FACTOR = 1.5  # Another numbering must fit this many times as well, and better still by its margin.
_SHIFT_MARGIN = 0.05
_ORDER_MARGIN = 0.25  # Wider, since the order is chosen to fit the images that it is measured on.
_FEWEST_IMAGES = 3  # in which a predicted class must meet a true one to be taken for it


class Renumbering(NamedTuple):
    shift: int | None  # how much too high every predicted label is; None for another order
    predicted: int  # As an example: this predicted label mostly lies on the `true` one.
    true: int


class ClassAgreement:
    """Counts which predicted classes lie on which true ones, in pixels or in objects.

    Whether the predictions are misnumbered is a heuristic:

    1. A numbering's fit is the mean IoU of the true classes, less what chance gives (Gilbert's skill score).
       So noise, or one class painted everywhere, fits no numbering.
    2. The numberings tried are both shifts by one, and the order that pairs the classes best.
    3. One that fits far better than the records' own shows the predictions to be misnumbered.

    It fails on a model that really takes each class for the next, as a few objects may by chance. It does not
    notice a few swapped classes among many, or classes that were merged.
    """

    def __init__(self, labels: LabelSpace) -> None:
        self._labels = labels
        self._shared: collections.Counter[tuple[int, int]] = collections.Counter()  # by true and predicted
        self._images: collections.Counter[tuple[int, int]] = collections.Counter()  # that have such a pair
        self._true: collections.Counter[int] = collections.Counter()
        self._predicted: collections.Counter[int] = collections.Counter()

    def add(self, record: Record, prediction: Prediction) -> None:
        if isinstance(prediction, list):
            shared = self._add_objects(record, prediction)
        else:
            shared = self._add_pixels(record, prediction)
        self._shared.update(shared)
        self._images.update(shared.keys())

    def renumbering(self) -> Renumbering | None:
        """The numbering that the predictions plainly have, unless it is the records' own."""
        if not self._true:
            return None
        shifted = {shift: {label: label + shift for label in self._true} for shift in (0, 1, -1)}
        least = _FACTOR * max(self._fit(shifted.pop(0)), 0)
        tried: dict[int | None, dict[int, int]] = {**shifted, None: self._best_order()}  # type: ignore[dict-item]
        for shift, pairs in sorted(tried.items(), key=lambda entry: -self._fit(entry[1])):
            if self._fit(pairs) > least + (_SHIFT_MARGIN if shift else _ORDER_MARGIN):
                moved = (pair for pair in pairs.items() if pair[0] != pair[1])
                true, predicted = max(moved, key=lambda pair: self._skill(*pair))
                return Renumbering(shift, predicted, true)
        return None

    def is_all_first_class(self) -> bool:
        """Whether only class 0 is predicted, although the labels have others."""
        return self._predicted.keys() == {0} < self._true.keys() | {0}

    def _add_pixels(self, record: Record, prediction: np.ndarray) -> collections.Counter[tuple[int, int]]:
        divisor, void = self._labels.divisor or 1, self._labels.void
        shared: collections.Counter[tuple[int, int]] = collections.Counter()
        for true, predicted, pixels in overlaps(record, prediction):
            if true != void and predicted not in (void, UNSEEN):
                shared[true // divisor, predicted // divisor] += pixels
                self._true[true // divisor] += pixels
                self._predicted[predicted // divisor] += pixels
        return shared

    def _add_objects(
        self, record: Record, prediction: list[Detection]
    ) -> collections.Counter[tuple[int, int]]:
        """Only the surest detections count, as many as there are objects. Boxes of any class match."""
        objects = record.objects
        labels, boxes = objects.labels[~objects.crowd].tolist(), objects.boxes[~objects.crowd]
        surest = sorted(prediction, key=lambda detection: -detection.score)[: len(labels)]
        shared: collections.Counter[tuple[int, int]] = collections.Counter()
        if not surest:
            return shared
        self._true.update(labels)
        self._predicted.update(detection.label for detection in surest)
        iou: Any = coco_mask.iou
        ious = iou(np.array([detection.box for detection in surest], float), boxes, [0] * len(labels))
        for detection, row in zip(surest, ious):
            best = int(row.argmax())
            if row[best] >= _MATCH_IOU:
                shared[labels[best], detection.label] += 1
                ious[:, best] = 0
        return shared

    def _best_order(self) -> dict[int, int]:
        """For each true label, the predicted one that is taken for it. The surest pairs choose first."""
        likely = [pair for pair, images in self._images.items() if images >= _FEWEST_IMAGES]
        ranked = sorted(likely, key=lambda pair: -self._skill(*pair))
        pairs: dict[int, int] = {}
        for true, predicted in (*ranked, *zip(self._true, self._true)):
            if true not in pairs and predicted not in pairs.values():
                pairs[true] = predicted
        return pairs

    def _fit(self, pairs: Mapping[int, int]) -> float:
        return sum(self._skill(*pair) for pair in pairs.items()) / len(self._true)

    def _skill(self, true: int, predicted: int) -> float:
        """The IoU of two classes beyond chance. No box meets an object by chance."""
        shared, own, other = self._shared[true, predicted], self._true[true], self._predicted[predicted]
        chance = 0 if self._labels.task.has_objects else own * other / sum(self._true.values())
        union = own + other - shared
        return (shared - chance) / (union - chance) if union > shared else 1.0
