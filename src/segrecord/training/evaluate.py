"""Scoring a model on the evaluation split, during a run or from its checkpoint, on any number of ranks."""

from __future__ import annotations

import logging
from contextlib import closing
from pathlib import Path
from typing import Any

from segrecord.config import Config
from segrecord.core.errors import DataError, RunError
from segrecord.evaluation.evaluating import Evaluation
from segrecord.evaluation.predicting import Predictor
from segrecord.evaluation.predictions import output_names
from segrecord.evaluation.scorers import SCORERS
from segrecord.evaluation.scorers.base import Scores
from segrecord.pipeline.loader import Loader
from segrecord.pipeline.views import open_view
from segrecord.training import device
from segrecord.training.cluster import Cluster
from segrecord.training.config_changes import warn_of_trained_holdout
from segrecord.training.folder import run_folder
from segrecord.training.inference import predictor
from segrecord.training.loading import load_trained
from segrecord.utils.progress import progress

_log = logging.getLogger("segrecord")


def evaluate(config: Config, checkpoint: str = "latest") -> dict[str, Any] | None:
    """Score a checkpoint. Returns the scores on the leading rank, and None on the others."""
    target = device.activate(config)
    cluster = Cluster.join(target)
    view, folder = open_view(config, "eval"), run_folder(config)
    trained = load_trained(config, checkpoint, device.uses_half(config, target))
    trained.check_classes(view.classes)
    warn_of_trained_holdout(trained.checkpoint, config)
    if not cluster.agree(trained.step):
        raise RunError(
            f"the ranks read different checkpoints from {folder}. Evaluate when training has stopped."
        )
    loader = Loader(trained.config, "eval", cluster.rank, cluster.size, records=view)
    predict = predictor(trained.config, trained.model, output_names(view.task))
    folder.mkdir(parents=True, exist_ok=True)
    evaluation = Evaluation(view, predict, folder / f"results-{view.manifest.split}.json")
    scores = _run(evaluation, loader, cluster, folder, shown=cluster.leads)
    if scores is None:
        return None
    for warning in scores.warnings:
        _log.warning("%s", warning)
    return {**scores.values, "step": trained.step}


class Validation:
    """The evaluation split, opened once to be scored again and again during a run."""

    def __init__(self, config: Config, cluster: Cluster) -> None:
        self._cluster, self._loader = cluster, Loader(config, "eval", cluster.rank, cluster.size)
        view = self._loader.records
        if view.whole.manifest.statistics.unlabelled == len(view.whole) or (
            view.task.has_objects and not any(view.whole.present())
        ):
            raise DataError(
                f"{view.path} has no labels to validate on. Set eval.split to another split, set holdout, or "
                "remove training.eval_epochs."
            )
        self.classes = view.classes
        self.outputs = output_names(view.task)  # what the model's `predict` must return
        self.metric = SCORERS[view.task].headline  # the key of the score that ranks checkpoints
        self._has_warned = False

    def score(self, predict: Predictor, folder: Path) -> dict[str, Any] | None:
        """Every rank calls this, with a folder that they share. Only the leading rank gets the scores."""
        evaluation = Evaluation(self._loader.records, predict)
        scores = _run(evaluation, self._loader, self._cluster, folder, shown=False)
        if scores is None:
            return None
        for warning in () if self._has_warned else scores.warnings:
            _log.warning("%s", warning)
        self._has_warned = True
        return scores.values


def _run(
    evaluation: Evaluation, loader: Loader, cluster: Cluster, folder: Path, shown: bool
) -> Scores | None:
    with (
        progress("evaluating", len(loader), "steps", shown=shown) as bar,
        closing(loader.batches()) as batches,
    ):
        for batch in batches:
            evaluation.add(batch)
            bar.update()
    parts = cluster.gather(evaluation.part(), folder)
    return evaluation.finish(parts) if cluster.leads else None
