"""Scoring the predictions that any model has left in files."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from segrecord.core.errors import DataError, UsageError
from segrecord.core.record import Record
from segrecord.evaluation.coco_results import CocoResults
from segrecord.evaluation.label_results import LabelFolder, PanopticResults
from segrecord.evaluation.predictions import Prediction
from segrecord.evaluation.scorers.base import Scores
from segrecord.evaluation.tally import Tally
from segrecord.store.records import Records
from segrecord.utils.progress import progress


class _Files(Protocol):
    def read(self, row: int, record: Record) -> Prediction:
        """Raises `DataError` if it is missing or does not fit the image."""

    def warnings(self) -> list[str]:
        """Once every labelled row has been read."""


def score(records: Records, predictions: Path, max_detections: int | None = None) -> Scores:
    if max_detections is not None and not records.task.has_objects:
        raise UsageError(f"--max-detections has no use on {records.task} records. Leave it out.")
    if max_detections is not None and max_detections < 1:
        raise UsageError(f"--max-detections must be at least 1, not {max_detections}.")
    if records.manifest.statistics.unlabelled == len(records):
        raise DataError(f"{records.path} has no labels to score against. Name another split.")
    records.check_files()
    files, tally = _open(predictions, records), Tally(records, max_detections)
    with progress("scoring", len(records), "images") as bar:
        for row in range(len(records)):
            record = records.record(row)
            if record.labelled:
                tally.add(row, files.read(row, record))
            bar.update()
    values, warnings = tally.scores()
    return Scores(values, [*files.warnings(), *warnings])


def _open(path: Path, records: Records) -> _Files:
    """`path` may also be a folder that `predict` wrote."""
    task = records.task
    if not path.exists():
        raise DataError(f"{path} does not exist. Check the path.")
    file = path if path.is_file() else _only_json(path / "annotations")
    if task.has_objects:
        if file is None:
            raise UsageError(
                f"{records.path} holds {task} records, so PREDICTIONS is a COCO results file, and {path} is "
                "a folder. Name the JSON file."
            )
        return CocoResults(file, records)
    if task.has_segments:
        beside = Path(f"{path.absolute()}.json")
        file = file or (beside if beside.is_file() else None)
        if file:
            return PanopticResults(file, records)
    if path.is_file():
        raise UsageError(
            f"{records.path} holds {task} records, so PREDICTIONS is a folder of label PNGs, and {path} is a "
            "file. Name the folder."
        )
    masks = path / "SegmentationClass"
    return LabelFolder(masks if masks.is_dir() else path, records)


def _only_json(folder: Path) -> Path | None:
    files = list(folder.glob("*.json"))
    return files[0] if len(files) == 1 else None
