"""The scores of a model's outputs on a view, with the keys of `segrecord eval --json`.

`file_scores.py` gives the same scores for predictions that are in files.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Generator, Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from segrecord.core.errors import ConfigError
from segrecord.core.progress import progress
from segrecord.core.record import Record
from segrecord.evaluation.canvas import ImageAssembler, is_cropped
from segrecord.evaluation.coco_results import write_results
from segrecord.evaluation.predictions import Detection, Prediction, WildPrediction
from segrecord.evaluation.scorers import SCORERS
from segrecord.evaluation.scorers.base import Scores
from segrecord.evaluation.scorers.instances import official_limit
from segrecord.evaluation.tracking import Tracking
from segrecord.store.records import Records
from segrecord.views.view import View

if TYPE_CHECKING:  # Importing the pipeline loads Numba, which `segrecord score` does not need.
    from segrecord.pipeline.batcher import Batcher
    from segrecord.pipeline.columns import Batch

_log = logging.getLogger("segrecord")


def detection_limit(view: View, max_detections: int | None) -> int:
    """How many count in an image. Each tile is an image to the model, and may contribute as many as one."""
    most_tiles = 1 if view.tiles is None else int(view.tiles.per_image.max())
    return (max_detections or official_limit(view.labels)) * most_tiles


def check_whole_images(batcher: Batcher) -> None:
    """Refuse steps that crop the largest, the widest or the tallest sample, before any model has run.

    Steps that draw random numbers may still crop others, which `Evaluation.run` refuses when they come.
    """
    view, maker = batcher.view, batcher.maker
    heights, widths = np.array(view.records.column("size")).T
    for row in {int(sizes.argmax()) for sizes in (heights, widths, heights / widths, widths / heights)}:
        image_shape = maker.prepare(maker.after_steps([row], 0, row), [row]).image_shape
        if is_cropped(view, row, image_shape, batcher.spec.size):
            check_cropped(batcher, [view.image_row(row)])


def check_cropped(batcher: Batcher, rows: Collection[int]) -> None:
    """What a model is not shown costs less than what it gets wrong, so a crop can even raise a score."""
    if rows and batcher.config.eval.cropped == "error":
        raise ConfigError(
            f"eval.steps cut off part of the image '{batcher.view.images.record(min(rows)).key}', and scores "
            "are of whole images",
            "Use rescale and pad in place of a crop, or tiles. To count what is cut off as missed, set "
            "eval.cropped to miss.",
            file=batcher.config.path,
        )


class Tally:
    """What the scorer has made of each labelled image so far."""

    def __init__(self, records: Records, max_detections: int | None = None) -> None:
        self._records = records
        self._scorer = SCORERS[records.labels.task](records, max_detections)
        self.compared: list[tuple[int, Any]] = []  # a JSON value: each row with its `Scorer.compare`

    def add(self, row: int, record: Record, prediction: Prediction) -> None:
        if record.labelled:
            self.compared.append((row, self._scorer.compare(record, prediction)))

    def scores(self, others: Iterable[Any] = ()) -> Scores:
        """The scores of this tally's images, together with those that other ranks have `compared`."""
        compared = dict(pair for part in (self.compared, *others) for pair in part)
        total = len(self._records)
        if len(compared) < total:
            _log.warning(
                "%s of the %s images in %s have no labels to score.",
                f"{total - len(compared):,}",
                f"{total:,}",
                self._records.name,
            )
        return {**self._scorer.summarize(dict(sorted(compared.items()))), "images": total}


class Evaluation:
    """One rank's share of scoring a model on a view.

        evaluation.run(batcher, predict, shown=False)
        scores = evaluation.finish([evaluation.part()])  # on one rank, with the part of every rank

    Objects are also written to the COCO results file `results`, if that is given. While a model is
    `in_training`, a `WildPrediction` is no error, and leaves the evaluation without a score.
    """

    def __init__(
        self,
        view: View,
        max_detections: int | None = None,
        results: Path | None = None,
        in_training: bool = False,
    ) -> None:
        self._view, self._results = view, results if view.labels.task.has_objects else None
        self._assembler = ImageAssembler(view)
        self._tally = Tally(view.images, detection_limit(view, max_detections))
        self._detections: dict[int, Any] = {}
        self._in_training, self._fault = in_training, ""

    def run(self, batcher: Batcher, predict: Callable[[Batch], Batch], shown: bool) -> None:
        """Add the predictions for all of this rank's share, with a progress bar if it is `shown`."""
        with closing(model_outputs(batcher, predict, "evaluating", shown)) as predicted:
            for batch, outputs in predicted:
                self._take(self._assembler.add(batch, outputs))
                check_cropped(batcher, self._assembler.cropped_rows)

    def part(self) -> Any:
        """All that this rank contributes, as a JSON value."""
        return {
            "compared": self._tally.compared,
            "leftovers": self._assembler.leftovers(),
            "detections": msgspec.to_builtins(list(self._detections.items())),
            "fault": self._fault,
        }

    def finish(self, parts: list[Any]) -> Scores:
        self._take(self._assembler.finish(part["leftovers"] for part in parts))
        if fault := max(self._fault, *(part["fault"] for part in parts)):
            _log.warning("the model cannot be scored yet: %s", fault)
            return {SCORERS[self._view.labels.task].headline: None, "images": len(self._view.images)}
        scores = self._tally.scores(part["compared"] for part in parts)
        if self._results is None:
            return scores
        for part in parts:
            self._detections.update(msgspec.convert(part["detections"], list[tuple[int, list[Detection]]]))
        write_results(self._results, self._view, self._detections)
        return {**scores, "results": str(self._results)}

    def _take(self, predictions: Iterable[tuple[int, Prediction]]) -> None:
        try:
            for row, prediction in predictions:
                self._tally.add(row, self._view.images.record(row), prediction)
                if self._results is not None:
                    self._detections[row] = prediction
        except WildPrediction as error:
            if not self._in_training:
                raise
            self._fault = str(error)


def model_outputs(
    batcher: Batcher, predict: Callable[[Batch], Batch], verb: str, shown: bool = True
) -> Generator[tuple[Batch, Batch], None, None]:
    """Each batch with the model's outputs, under a progress bar. Videos follow DAVIS's protocol."""
    if batcher.view.labels.task.has_tracks:
        tracking = Tracking(batcher)
        steps, predicted = len(tracking), tracking.predicted(predict)
    else:
        steps, predicted = batcher.sampler.steps(), _predicted(batcher, predict)
    with progress(verb, steps, "steps", shown=shown) as bar, closing(predicted):
        for pair in predicted:
            yield pair
            bar.update()


def _predicted(
    batcher: Batcher, predict: Callable[[Batch], Batch]
) -> Generator[tuple[Batch, Batch], None, None]:
    with closing(batcher.batches()) as batches:
        for batch in batches:
            yield batch, predict(batch)
