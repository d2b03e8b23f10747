"""One audit, from its arguments to its findings. `page.py` draws them."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from segrecord.audit.dataset import Dataset
from segrecord.audit.duplicates import duplicates
from segrecord.audit.predictions import Model, from_files
from segrecord.audit.results import Results
from segrecord.audit.survey import Finding, Survey
from segrecord.config import Config
from segrecord.evaluation.file_scores import ScoreOptions
from segrecord.store.manifest import Statistics


@dataclasses.dataclass(frozen=True)
class Report:
    dataset: Dataset
    counts: dict[str, Statistics]  # by part
    duplicates: list[list[int]]
    outliers: list[Finding]
    results: Results | None

    def class_amounts(self, part: str) -> dict[int, int]:
        """How many objects or pixels a part has of each class that any part has. Videos have no classes."""
        labels = self.dataset.labels
        used = sorted({label for counts in self.counts.values() for label in counts.class_images})
        own = self.counts[part].class_objects if labels.task.has_objects else self.counts[part].class_pixels
        return {} if labels.task.has_tracks else {label: own.get(label, 0) for label in used}

    def lacked(self, part: str) -> list[str]:
        """The classes that only other parts have. A part with no labels at all lacks none."""
        amounts = self.class_amounts(part)
        is_labelled = self.counts[part].unlabelled < self.dataset.parts.count(part)
        return [self.dataset.labels.names[label] for label in amounts if is_labelled and not amounts[label]]

    def as_json(self) -> dict[str, Any]:
        dataset, results = self.dataset, self.results

        def described(finding: Finding) -> dict[str, Any]:
            place = {"split": dataset.splits[finding.row], "key": dataset.keys[finding.row]}
            return {**place, "kind": finding.kind, "reason": finding.reason}

        document = {
            "classes": list(results.classes if results else dataset.labels.names),
            "splits": {part: self._part_json(part) for part in dataset.part_names},
            "duplicates": [list(map(dataset.name, group)) for group in self.duplicates],
            "outliers": list(map(described, self.outliers)),
        }
        if results is None:
            return document
        suspects = [{**described(suspect), "score": suspect.score} for suspect in results.suspects]
        return {
            **document,
            "suspects": suspects,
            "confusion": results.confusion.tolist(),
            "scores": results.scores,
        }

    def _part_json(self, part: str) -> dict[str, Any]:
        counts, amounts, names = self.counts[part], self.class_amounts(part), self.dataset.labels.names
        total = max(sum(amounts.values()), 1)
        return {
            "images": self.dataset.parts.count(part),
            "unlabelled": counts.unlabelled,
            "class_shares": {names[label]: amount / total for label, amount in amounts.items()},
            "missing_classes": self.lacked(part),
            "image_sizes": counts.image_sizes,
            "object_sides": dict(sorted(counts.object_sides.items())),
        }


@contextmanager
def audit(
    path: str | None,
    config: Config,
    model: Model | None,
    files: Sequence[str],
    options: ScoreOptions,
    min_score: float,
) -> Iterator[Report]:
    """The report on the records at `path`, or on the config's. Its predictions last until the block ends."""
    dataset, results = Dataset(path, config, bool(model and model.legacy)), None
    with tempfile.TemporaryFile() as spool:
        if model or files:  # First, since predictions that do not fit the records are the likeliest error.
            source, trained = (model.name, model.trained_rows(dataset)) if model else (", ".join(files), None)
            results = Results(dataset, source, trained, min_score, config.eval.max_detections, spool)
            results.take(model.predictions(dataset) if model else from_files(dataset, files, options))
        survey = Survey(dataset)
        yield Report(dataset, survey.counts, duplicates(dataset, survey.thumbnails), survey.outliers, results)
