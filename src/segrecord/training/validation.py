"""Validating during a run: the scores' log and plot, and the best checkpoint."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import msgspec
from mindspore import Tensor, nn

from segrecord.config import Config
from segrecord.core.errors import ConfigError, DataError
from segrecord.core.labels import LabelSpace
from segrecord.evaluation.evaluating import Evaluation
from segrecord.evaluation.predictions import output_names
from segrecord.evaluation.scorers import SCORERS
from segrecord.models.building import config_for, create_model, seed_weights
from segrecord.pipeline.loader import Loader
from segrecord.training import checkpoint, evaluate
from segrecord.training.checkpoint import Header, Progress, Score
from segrecord.training.cluster import Cluster
from segrecord.training.config_changes import changes
from segrecord.training.folder import BEST, SCORE_PLOT, SCORES, run_folder
from segrecord.training.inference import predictor
from segrecord.training.loading import canvas
from segrecord.training.metrics_log import MetricsLog
from segrecord.views.statistics import unlabelled
from segrecord.views.view import View

_log = logging.getLogger("segrecord")
_SCORE_KEYS = ("eval.", "model.min_score", "model.detections")  # A change makes scores incomparable.


class Validator:
    """It scores a copy of the model, on evaluation's canvas, so that the one in training is never touched."""

    def __init__(self, config: Config, labels: LabelSpace, cluster: Cluster, half: bool) -> None:
        self._config, self._cluster, self._folder = config, cluster, run_folder(config)
        seed_weights(config)
        self._copy = create_model(config, labels, canvas(config, "eval"), half)
        config = config_for(self._copy, config)
        self._loader = Loader(config, "eval", cluster.rank, cluster.size)
        _check_split(self._loader.view, labels)
        self._predict = predictor(config, self._copy, output_names(labels.task))
        self._metric, self._has_warned = SCORERS[labels.task].headline, False
        self._scores: MetricsLog | None = None  # Only the leading rank keeps these two.
        self._best: Header | None = None

    def start(self, at: Progress) -> bool:
        """Take up the folder's scores. Returns whether the run stopped before a validation that was due."""
        missed = False
        if self._cluster.leads:
            self._scores = MetricsLog(self._folder / SCORES, at.step, lambda name: True)
            missed = self.is_due(at) and self._scores.last_step < at.step
            if (self._folder / BEST).exists():
                self._best = checkpoint.read(self._folder / BEST).header
        return any(self._cluster.each(missed))

    def is_due(self, at: Progress) -> bool:
        """The last epoch is always validated."""
        options = self._config.training
        ends_period = at.epoch % options.eval_epochs == 0 or at.epoch >= options.epochs
        return at.step > 0 and at.consumed == 0 and ends_period

    def validate(self, model: nn.Cell, header: Header) -> str:
        """Every rank calls this. Returns a line about the result on the leading rank."""
        weights = model.parameters_dict()
        for name, parameter in self._copy.parameters_dict().items():
            parameter.set_data(Tensor(weights[name].asnumpy()))
        evaluation = Evaluation(self._loader.view, self._predict)
        found = evaluate.run(
            evaluation, self._loader, self._cluster, self._folder / ".validation", shown=False
        )
        if found is None or self._scores is None:
            return ""
        for warning in () if self._has_warned else found.warnings:
            _log.warning("%s", warning)
        self._has_warned = True
        scores, metric, at = found.values, self._metric, header.progress
        line = f"after epoch {at.epoch}, {metric} has nothing to score"
        if scores[metric] is not None:
            score = Score(metric, scores[metric], scores["images"])
            line = f"after epoch {at.epoch}, {metric} is {score.value:.3f}"
            if self._is_best(score):
                self._best = msgspec.structs.replace(header, score=score)
                checkpoint.save(self._folder / BEST, self._best, weights)
                line += ", the best so far"
        self._scores.add({**scores, "step": at.step, "epoch": at.epoch - 1})
        self._scores.plot(self._folder / SCORE_PLOT, metric, "validation score", smoothed=False)
        return line

    def summary(self) -> dict[str, Any]:
        if self._best is None or self._best.score is None:
            return {}
        score = self._best.score
        return {"best": {"metric": score.metric, "score": score.value, "step": self._best.progress.step}}

    def _is_best(self, score: Score) -> bool:
        """A tie goes to the longer training."""
        if self._best is None or self._best.score is None:
            return True
        best, changed = self._best.score, changes(self._best.config, self._config)
        reasons = [phrase for key, phrase in changed.items() if key.startswith(_SCORE_KEYS)]
        if best.images != score.images:
            reasons.append(f"it was scored on {best.images:,} images, and there are {score.images:,}")
        if reasons:
            _log.warning("the best score so far does not compare with this one: %s.", "; ".join(reasons))
            set_best_aside(self._folder)
        return bool(reasons) or score.value >= best.value


def _check_split(view: View, labels: LabelSpace) -> None:
    if unlabelled(view.images) == len(view.images) or (
        view.labels.task.has_objects and not any(view.images.column("present"))
    ):
        raise DataError(
            f"{view.records.name} has no labels to validate on",
            "Set eval.split to another split, set holdout, or remove training.eval_epochs.",
        )
    if view.labels.names != labels.names:
        raise ConfigError(
            f"to validate, both splits need the same classes, but training has {list(labels.names)} and "
            f"evaluation has {list(view.labels.names)}",
            "Convert them together, or set `classes`.",
        )


def set_best_aside(folder: Path) -> None:
    """Keep a best checkpoint that this run must not take for its own, under a name that is free."""
    if (folder / BEST).exists():
        number = 1
        while (kept := folder / f"earlier-{number}-{BEST}").exists():
            number += 1
        (folder / BEST).rename(kept)
        _log.warning("the earlier best checkpoint is kept as %s.", kept)
