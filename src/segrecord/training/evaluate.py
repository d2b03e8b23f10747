"""Scoring a model on the evaluation split, during a run or from its checkpoint, on any number of ranks."""

from __future__ import annotations

import logging
from contextlib import closing
from pathlib import Path
from typing import Any

from segrecord.config import Config
from segrecord.core.errors import RunError
from segrecord.core.progress import progress
from segrecord.evaluation.evaluating import Evaluation
from segrecord.evaluation.predictions import output_names
from segrecord.evaluation.scorers.base import Scores
from segrecord.pipeline.loader import Loader
from segrecord.training import device
from segrecord.training.cluster import Cluster
from segrecord.training.config_changes import warn_of_trained_holdout
from segrecord.training.folder import run_folder
from segrecord.training.inference import predictor
from segrecord.training.loading import load_trained
from segrecord.views.view import open_view

_log = logging.getLogger("segrecord")


def evaluate(config: Config, checkpoint: str = "latest") -> dict[str, Any] | None:
    """Score a checkpoint. Returns the scores on the leading rank, and None on the others."""
    target = device.activate(config)
    cluster = Cluster.join(target)
    view, folder = open_view(config, "eval"), run_folder(config)
    trained = load_trained(config, checkpoint, device.uses_half(config, target))
    trained.checkpoint.check_labels(view.labels)
    warn_of_trained_holdout(trained.checkpoint, config)
    if not cluster.agree(trained.step):
        raise RunError(
            f"the ranks read different checkpoints from {folder}", "Evaluate when training has stopped."
        )
    loader = Loader(trained.config, "eval", cluster.rank, cluster.size, records=view)
    predict = predictor(trained.config, trained.model, output_names(view.labels.task))
    folder.mkdir(parents=True, exist_ok=True)
    evaluation = Evaluation(view, predict, folder / f"results-{view.records.split}.json")
    scores = run(evaluation, loader, cluster, folder / ".eval", shown=cluster.leads)
    if scores is None:
        return None
    for warning in scores.warnings:
        _log.warning("%s", warning)
    return {**scores.values, "step": trained.step}


def run(evaluation: Evaluation, loader: Loader, cluster: Cluster, parts: Path, shown: bool) -> Scores | None:
    """Only the leading rank gets the scores. `parts` starts the names of the files that ranks exchange."""
    with (
        progress("evaluating", len(loader), "steps", shown=shown) as bar,
        closing(loader.batches()) as batches,
    ):
        for batch in batches:
            evaluation.add(batch)
            bar.update()
    found = cluster.gather(evaluation.part(), parts)
    return evaluation.finish(found) if cluster.leads else None
