"""Scoring a model on a view of records, on any number of ranks."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from segrecord.core.tasks import LabelKind
from segrecord.evaluation.coco_results import write_results
from segrecord.evaluation.predicting import Predicting, Predictor, tile_counts
from segrecord.evaluation.predictions import Detection, Prediction
from segrecord.evaluation.scorers.base import Scores
from segrecord.evaluation.scorers.instances import official_limit
from segrecord.evaluation.tally import Tally
from segrecord.pipeline.columns import Batch
from segrecord.views.view import View


class Evaluation:
    """One rank's share. Give it that rank's batches, and then give one rank the `part` of each.

    Objects are also written to the COCO results file `results`, if that is given.
    """

    def __init__(self, view: View, predict: Predictor, results: Path | None = None) -> None:
        self._view, self._results = view, results if view.labels.task.has_objects else None
        self._predicting = Predicting(view, predict)
        # Each tile is an image to the model, and may contribute as many detections as one.
        most_tiles = max(tile_counts(view).values(), default=1)
        self._tally = Tally(view.images, official_limit(view.labels) * most_tiles)
        self._detections: dict[int, Any] = {}

    def add(self, batch: Batch) -> None:
        self._take(self._predicting.add(batch))

    def part(self) -> Any:
        """What this rank has found, as a JSON value."""
        return {
            "compared": self._tally.compared,
            "cut": sorted(self._predicting.cut),
            "leftovers": self._predicting.leftovers(),
            "detections": msgspec.to_builtins(list(self._detections.items())),
        }

    def finish(self, parts: list[Any]) -> Scores:
        self._take(self._predicting.finish(part["leftovers"] for part in parts))
        values, warnings = self._tally.scores(part["compared"] for part in parts)
        cut = set().union(*(part["cut"] for part in parts))
        task = self._view.labels.task
        if cut and LabelKind.CLASS_MAP not in task.labels:  # IoU's scorer leaves such pixels out.
            warnings = [f"eval.steps cut off parts of {len(cut):,} images, which count as missed.", *warnings]
        if self._results is None:
            return Scores(values, warnings)
        for part in parts:
            self._detections.update(msgspec.convert(part["detections"], list[tuple[int, list[Detection]]]))
        notes = write_results(self._results, self._view.images, self._detections)
        return Scores({**values, "results": str(self._results)}, [*warnings, *notes])

    def _take(self, predictions: Iterable[tuple[int, Prediction]]) -> None:
        for row, prediction in predictions:
            self._tally.add(row, prediction)
            if self._results is not None:
                self._detections[row] = prediction
