"""The scores of a split, from a model's outputs (`Evaluation`) or from files of predictions (`score_files`).

Both compare one image at a time with the task's scorer. The result has the keys of `segrecord eval --json`.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from segrecord.core.errors import DataError, UsageError, listed
from segrecord.core.labels import LabelSpace
from segrecord.core.progress import progress
from segrecord.core.record import Record
from segrecord.core.regions import Regions
from segrecord.core.tasks import LabelKind
from segrecord.evaluation.canvas import ImageAssembler
from segrecord.evaluation.coco_results import CocoResults, PanopticResults, write_results
from segrecord.evaluation.label_results import LabelFolder
from segrecord.evaluation.lookup import OTHER_CLASSES
from segrecord.evaluation.predictions import Detection, Prediction
from segrecord.evaluation.scorers import SCORERS
from segrecord.evaluation.scorers.base import Scores
from segrecord.evaluation.scorers.instances import official_limit
from segrecord.store.records import Records
from segrecord.views.statistics import statistics, unlabelled
from segrecord.views.view import View

if TYPE_CHECKING:  # Importing the pipeline loads Numba, which `segrecord score` does not need.
    from segrecord.pipeline.batcher import Batcher
    from segrecord.pipeline.columns import Batch

_log = logging.getLogger("segrecord")


class _Tally:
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

        for batch in loader:
            evaluation.add(batch, predict(batch))
        scores = evaluation.finish([evaluation.part()])  # on one rank, with the part of every rank

    Objects are also written to the COCO results file `results`, if that is given.
    """

    def __init__(self, view: View, max_detections: int | None = None, results: Path | None = None) -> None:
        self._view, self._results = view, results if view.labels.task.has_objects else None
        self._assembler = ImageAssembler(view)
        # Each tile is an image to the model, and may contribute as many detections as one.
        most_tiles = max(self._assembler.tile_counts.values(), default=1)
        self._tally = _Tally(view.images, (max_detections or official_limit(view.labels)) * most_tiles)
        self._detections: dict[int, Any] = {}

    def run(self, batcher: Batcher, predict: Callable[[Batch], Batch], shown: bool) -> None:
        """Add the predictions for all of this rank's batches, with a progress bar if it is `shown`."""
        bar = progress("evaluating", batcher.sampler.steps(), "steps", shown=shown)
        with bar, closing(batcher.batches()) as batches:
            for batch in batches:
                self.add(batch, predict(batch))
                bar.update()

    def add(self, batch: Batch, outputs: Batch) -> None:
        self._take(self._assembler.add(batch, outputs))

    def part(self) -> Any:
        """All that this rank contributes, as a JSON value."""
        return {
            "compared": self._tally.compared,
            "cropped": sorted(self._assembler.cropped_rows),
            "leftovers": self._assembler.leftovers(),
            "detections": msgspec.to_builtins(list(self._detections.items())),
        }

    def finish(self, parts: list[Any]) -> Scores:
        self._take(self._assembler.finish(part["leftovers"] for part in parts))
        cropped = set().union(*(part["cropped"] for part in parts))
        # The semantic scorer leaves cropped pixels out, and has its own warning.
        if cropped and LabelKind.CLASS_MAP not in self._view.labels.task.labels:
            _log.warning("eval.steps cut off parts of %s images, which count as missed.", f"{len(cropped):,}")
        scores = self._tally.scores(part["compared"] for part in parts)
        if self._results is None:
            return scores
        for part in parts:
            self._detections.update(msgspec.convert(part["detections"], list[tuple[int, list[Detection]]]))
        write_results(self._results, self._view.images, self._detections)
        return {**scores, "results": str(self._results)}

    def _take(self, predictions: Iterable[tuple[int, Prediction]]) -> None:
        for row, prediction in predictions:
            self._tally.add(row, self._view.images.record(row), prediction)
            if self._results is not None:
                self._detections[row] = prediction


def score_files(records: Records, predictions: Path, max_detections: int | None = None) -> Scores:
    """Score what any model has written: COCO results, label PNGs, or the folder of `segrecord predict`."""
    if max_detections is not None and not records.labels.task.has_objects:
        raise UsageError(f"--max-detections has no use on {records.labels.task} records", "Leave it out.")
    if max_detections is not None and max_detections < 1:
        raise UsageError(f"--max-detections must be at least 1, not {max_detections}.")
    if unlabelled(records) == len(records):
        raise DataError(f"{records.name} has no labels to score against", "Name another split.")
    files, tally = _open(predictions, records), _Tally(records, max_detections)
    predicted: set[int] = set()
    missed = []  # the keys of images with objects and without any detection
    with progress("scoring", len(records), "images") as bar:
        for row in range(len(records)):
            record = records.record(row)
            if record.labelled:
                prediction = files.read(row, record)
                predicted |= _labels_in(prediction, records.labels)
                tally.add(row, record, prediction)
                if isinstance(prediction, list) and not prediction and len(record.objects):
                    missed.append(record.key)
            bar.update()
    if missed:
        _log.warning(
            "%s has no prediction for %s images with objects, such as '%s'. Their objects count as missed. "
            "To score a holdout, use `segrecord eval`.",
            predictions,
            f"{len(missed):,}",
            missed[0],
        )
    _warn_of_unpredicted_classes(predictions, records, files.listed, predicted)
    return tally.scores()


def _labels_in(prediction: Prediction, labels: LabelSpace) -> set[int]:
    if isinstance(prediction, list):
        return {detection.label for detection in prediction}
    return {value // (labels.divisor or 1) for value in Regions(prediction).ids if value != labels.void}


def _warn_of_unpredicted_classes(
    path: Path, records: Records, named: set[int | None], predicted: set[int]
) -> None:
    """A heuristic for a model that was trained on merged classes, and so knows fewer than the records have.

    1. If the files name their classes, the model knows the `named` ones.
    2. Otherwise, if over half of the labels up to the highest `predicted` one occur, the model is taken to
       know just that range. The labels 0, 1 and 2 suggest three classes, and 0 and 17 suggest nothing.

    Rule 2 also fires for a model that knows every class, but never predicts the last ones.
    """
    highest = max(predicted, default=0)
    if records.labels.task.has_tracks or not (named or 2 * len(predicted) > highest):
        return
    known, present = named or range(highest + 1), statistics(records).class_images
    names = [
        name for label, name in enumerate(records.labels.names) if label in present and label not in known
    ]
    if names:
        _log.warning(
            "%s has no prediction of %s, which %s labels. %s",
            path,
            listed(names),
            records.name,
            OTHER_CLASSES,
        )


def _open(path: Path, records: Records) -> CocoResults | PanopticResults | LabelFolder:
    """The reader of the predictions at `path`.

    Its `read` raises `DataError` for a prediction that is missing or does not fit the image. Its `listed` has
    the labels of the classes that the files name, if they name any.
    """
    task = records.labels.task
    if not path.exists():
        raise DataError(f"{path} does not exist", "Check the path.")
    file = path if path.is_file() else _only_json(path / "annotations")
    if task.has_objects:
        if file is None:
            raise UsageError(
                f"{records.name} holds {task} records, so PREDICTIONS is a COCO results file, and {path} is "
                "a folder",
                "Name the JSON file.",
            )
        return CocoResults(file, records)
    if task.has_segments:
        beside = Path(f"{path.absolute()}.json")
        file = file or (beside if beside.is_file() else None)
        if file:
            return PanopticResults(file, records)
    if path.is_file():
        raise UsageError(
            f"{records.name} holds {task} records, so PREDICTIONS is a folder of label PNGs, and {path} is "
            "a file",
            "Name the folder.",
        )
    masks = path / "SegmentationClass" if (path / "SegmentationClass").is_dir() else path
    labelmap = masks.resolve().parent / "labelmap.txt"
    is_named = LabelKind.CLASS_MAP in task.labels and masks.resolve().name == "SegmentationClass"
    return LabelFolder(masks, records, labelmap if is_named and labelmap.is_file() else None)


def _only_json(folder: Path) -> Path | None:
    files = list(folder.glob("*.json"))
    return files[0] if len(files) == 1 else None
