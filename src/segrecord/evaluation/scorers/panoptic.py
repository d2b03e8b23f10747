"""Panoptic quality."""

from __future__ import annotations

import collections
import dataclasses
from typing import Any, ClassVar

import numpy as np

from segrecord.core import rle
from segrecord.core.record import Encoded, Record
from segrecord.evaluation.predictions import UNSEEN
from segrecord.evaluation.scorers.base import Scores, mean_of, overlaps, true_labels
from segrecord.evaluation.scorers.rules import check_crowds_are_kept
from segrecord.store import codecs
from segrecord.store.records import Records

_OTHER_CROWD = -2  # among true values: a crowd that excuses no prediction


class PanopticScorer:
    """Panoptic quality, as COCO's and Cityscapes' evaluators compute it.

    Each value of a label map is one segment. A thing's instance 0 is a crowd in the ground truth. A
    prediction that lies mostly on void and on a crowd of its own class is not held against the model.
    """

    headline: ClassVar[str] = "pq"

    def __init__(self, records: Records, max_detections: int | None = None) -> None:
        check_crowds_are_kept(records)
        self._classes, self._things = records.labels.names, records.labels.things
        self._divisor, self._void = records.labels.divisor or 1, records.labels.void

    def compare(self, record: Record, prediction: np.ndarray) -> Any:
        if not len(record.crowds):
            return overlaps(record, prediction)
        # Of several crowds of one class, the official evaluators remember only the last.
        last = {label: index for index, label in enumerate(record.crowds.labels.tolist())}
        truth = true_labels(record).astype(np.int32)
        for index, label in enumerate(record.crowds.labels.tolist()):
            crowd = rle.to_mask(record.crowds.mask(index), record.height, record.width)
            truth[crowd] = label * self._divisor if index == last[label] else _OTHER_CROWD
        with_crowds = Encoded(codecs.RAW, truth.ravel().view(np.uint8).data)
        return overlaps(dataclasses.replace(record, label_map=with_crowds), prediction)

    def summarize(self, compared: dict[int, Any]) -> Scores:
        """A class that is neither present nor predicted has no score."""
        sums = np.zeros((len(self._classes), 3))  # of matched IoUs, of matches, and of unmatched segments
        for pairs in compared.values():
            self._add(pairs, sums)
        pq, sq, rq = {}, {}, {}
        for label in np.flatnonzero(sums.any(axis=1)).tolist():
            iou, matches, unmatched = sums[label].tolist()
            sq[label], rq[label] = iou / max(matches, 1), matches / (matches + unmatched / 2)
            pq[label] = sq[label] * rq[label]
        return {
            "pq": mean_of(pq.values()),
            "sq": mean_of(sq.values()),
            "rq": mean_of(rq.values()),
            "pq_things": mean_of(score for label, score in pq.items() if self._things[label]),
            "pq_stuff": mean_of(score for label, score in pq.items() if not self._things[label]),
            "class_pq": {name: pq.get(label) for label, name in enumerate(self._classes)},
        }

    def _add(self, pairs: list[tuple[int, int, int]], sums: np.ndarray) -> None:
        shared = collections.Counter({(true, guess): pixels for true, guess, pixels in pairs})
        true_areas: collections.Counter[int] = collections.Counter()
        guess_areas: collections.Counter[int] = collections.Counter()
        for true, guess, pixels in pairs:
            true_areas[true] += pixels
            guess_areas[guess] += pixels
        missed = {true for true in true_areas if self._is_segment(true) and not self._is_crowd(true)}
        wrong = set(filter(self._is_segment, guess_areas))
        for true, guess, pixels in pairs:
            if true in missed and true // self._divisor == guess // self._divisor:
                iou = pixels / (true_areas[true] + guess_areas[guess] - pixels - shared[self._void, guess])
                if iou > 0.5:
                    sums[true // self._divisor] += iou, 1, 0
                    missed.remove(true)
                    wrong.remove(guess)
        for true in missed:
            sums[true // self._divisor, 2] += 1
        for guess in wrong:
            crowd = guess - guess % self._divisor
            excused = shared[self._void, guess] + (shared[crowd, guess] if self._is_crowd(crowd) else 0)
            sums[guess // self._divisor, 2] += excused <= guess_areas[guess] / 2

    def _is_segment(self, value: int) -> bool:
        return value not in (self._void, UNSEEN, _OTHER_CROWD)

    def _is_crowd(self, value: int) -> bool:
        return value != self._void and not value % self._divisor and self._things[value // self._divisor]
