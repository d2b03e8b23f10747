"""Scoring the predictions that any model has left in files."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from segrecord.core.errors import DataError, UsageError, listed
from segrecord.core.labels import LabelSpace
from segrecord.core.progress import progress
from segrecord.core.record import Record
from segrecord.core.regions import Regions
from segrecord.core.tasks import LabelKind
from segrecord.evaluation.coco_results import CocoResults, PanopticResults
from segrecord.evaluation.label_results import LabelFolder
from segrecord.evaluation.naming import OTHER_CLASSES
from segrecord.evaluation.predictions import Prediction
from segrecord.evaluation.scorers.base import Scores
from segrecord.evaluation.tally import Tally
from segrecord.store.records import Records
from segrecord.views.statistics import statistics, unlabelled


class _Files(Protocol):
    listed: set[int | None]  # the labels of the classes that the files name, if they name any

    def read(self, row: int, record: Record) -> Prediction:
        """Raises `DataError` if it is missing or does not fit the image."""

    def warnings(self) -> list[str]:
        """Once every labelled row has been read."""


def score(records: Records, predictions: Path, max_detections: int | None = None) -> Scores:
    if max_detections is not None and not records.labels.task.has_objects:
        raise UsageError(f"--max-detections has no use on {records.labels.task} records", "Leave it out.")
    if max_detections is not None and max_detections < 1:
        raise UsageError(f"--max-detections must be at least 1, not {max_detections}.")
    if unlabelled(records) == len(records):
        raise DataError(f"{records.name} has no labels to score against", "Name another split.")
    files, tally = _open(predictions, records), Tally(records, max_detections)
    predicted: set[int] = set()
    with progress("scoring", len(records), "images") as bar:
        for row in range(len(records)):
            record = records.record(row)
            if record.labelled:
                prediction = files.read(row, record)
                predicted |= _labels_in(prediction, records.labels)
                tally.add(row, prediction)
            bar.update()
    values, warnings = tally.scores()
    unknown = _unknown_classes(predictions, records, files.listed, predicted)
    return Scores(values, [*files.warnings(), *unknown, *warnings])


def _labels_in(prediction: Prediction, labels: LabelSpace) -> set[int]:
    if isinstance(prediction, list):
        return {each.label for each in prediction}
    return {value // (labels.divisor or 1) for value in Regions(prediction).ids if value != labels.void}


def _unknown_classes(path: Path, records: Records, named: set[int | None], predicted: set[int]) -> list[str]:
    """A model of merged classes names fewer than the records have, or uses just the first labels."""
    highest, present = max(predicted, default=0), statistics(records).class_images
    if records.labels.task.has_tracks or not (named or 2 * len(predicted) > highest):
        return []
    known = named or range(highest + 1)
    names = [
        name for label, name in enumerate(records.labels.names) if label in present and label not in known
    ]
    warning = f"{path} has no prediction of {listed(names)}, which {records.name} labels. {OTHER_CLASSES}"
    return [warning] if names else []


def _open(path: Path, records: Records) -> _Files:
    """`path` may also be a folder that `predict` wrote."""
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
