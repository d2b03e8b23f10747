"""Per-class IoU and its mean, as Cityscapes defines them."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from segrecord.core.record import Record
from segrecord.evaluation.predictions import UNSEEN
from segrecord.evaluation.scorers.base import Scores, mean, overlaps
from segrecord.store.records import Records


class SemanticScorer:
    """Pixels that are truly ignore do not count. To predict ignore for any other pixel is a miss."""

    headline: ClassVar[str] = "miou"

    def __init__(self, records: Records, max_detections: int | None = None) -> None:
        self._classes, self._ignore = records.labels.names, records.labels.ignore

    def compare(self, record: Record, prediction: np.ndarray) -> Any:
        return [each for each in overlaps(record, prediction) if self._is_class(each[0])]

    def summarize(self, compared: dict[int, Any]) -> Scores:
        """A class that is neither present nor predicted has no score."""
        hits, unions = [0] * len(self._classes), [0] * len(self._classes)
        unseen = declined = labelled = 0
        for true, predicted, pixels in (pair for pairs in compared.values() for pair in pairs):
            labelled += pixels
            if predicted == UNSEEN:
                unseen += pixels
                continue
            unions[true] += pixels
            if predicted == true:
                hits[true] += pixels
            elif self._is_class(predicted):
                unions[predicted] += pixels
            else:
                declined += pixels
        ious = [hit / union if union else None for hit, union in zip(hits, unions)]
        warnings = []
        if unseen:
            share = unseen / labelled
            warnings.append(f"eval.steps cut off {share:.1%} of the labelled pixels, which are not scored.")
        if declined:
            warnings.append(
                f"{declined:,} labelled pixels are predicted as {self._ignore}, which means ignore. They "
                "count as missed."
            )
        return Scores({"miou": mean(ious), "iou": dict(zip(self._classes, ious))}, warnings)

    def _is_class(self, label: int) -> bool:
        return label < len(self._classes) and label != self._ignore
