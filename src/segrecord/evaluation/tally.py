"""The scores of a split, gathered image by image on any number of ranks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from segrecord.evaluation.predictions import Prediction
from segrecord.evaluation.scorers import SCORERS
from segrecord.evaluation.scorers.base import Scores
from segrecord.store.records import Records


class Tally:
    def __init__(self, records: Records, max_detections: int | None = None) -> None:
        self._records = records
        self._scorer = SCORERS[records.labels.task](records, max_detections)
        self.compared: list[tuple[int, Any]] = []  # a JSON value: rows, and what the scorer made of them

    def add(self, row: int, prediction: Prediction) -> None:
        record = self._records.record(row)
        if record.labelled:
            self.compared.append((row, self._scorer.compare(record, prediction)))

    def scores(self, others: Iterable[Any] = ()) -> Scores:
        """Of this tally together with what other ranks have `compared`."""
        compared = dict(pair for part in (self.compared, *others) for pair in part)
        values, warnings = self._scorer.summarize(dict(sorted(compared.items())))
        total = len(self._records)
        if len(compared) < total:
            unlabelled = f"{total - len(compared):,} of the {total:,} images in {self._records.name}"
            warnings = [f"{unlabelled} have no labels to score.", *warnings]
        return Scores({**values, "images": total}, warnings)
