"""What `train` refuses beyond its loader and its model. `info --config` asks too, without MindSpore."""

from __future__ import annotations

import dataclasses

from segrecord.config import Config
from segrecord.core.errors import ConfigError, DataError, Error
from segrecord.core.files import local_path
from segrecord.core.labels import LabelSpace
from segrecord.evaluation.scorers import SCORERS
from segrecord.evaluation.scores import check_whole_images
from segrecord.inference.runs import CHECKPOINT, find_checkpoint, run_folder
from segrecord.pipeline.batcher import Batcher
from segrecord.views.opening import open_view
from segrecord.views.statistics import unlabelled
from segrecord.views.view import View


def check_run(config: Config) -> None:
    """Raise if a run names a URL, could not validate, or could not find the weights that it starts from."""
    folder = run_folder(config)
    local_path(config.model.pretrained or "")
    if config.training.eval_epochs:
        view = open_view(config, "eval", warn=False)
        check_validation(view, open_view(config, "train", warn=False).labels)
        check_whole_images(Batcher(dataclasses.replace(config, batch_size=1), "eval", records=view))
    if config.model.weights and not (folder / CHECKPOINT).exists():
        try:
            find_checkpoint(config, config.model.weights)
        except Error as error:
            error.item = "model.weights"
            raise


def check_validation(view: View, labels: LabelSpace) -> None:
    """Raise unless a model that learns these labels can be scored on this view."""
    if unlabelled(view.images) == len(view.images) or (
        view.labels.task.has_objects and not any(view.images.column("present"))
    ):
        raise DataError(
            f"{view.records.name} has no labels to validate on",
            "Set eval.split to another split, set holdout, or remove training.eval_epochs.",
        )
    try:
        SCORERS[labels.task](view.images)  # It refuses records that lack the labels for a score.
    except DataError as error:
        error.remedy += " To train without validating, remove training.eval_epochs."
        raise
    if view.labels.names != labels.names:
        raise ConfigError(
            f"to validate, both splits need the same classes, but training has {list(labels.names)} and "
            f"evaluation has {list(view.labels.names)}",
            "Convert them together, or set `classes`.",
        )
