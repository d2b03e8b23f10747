"""A trained model, from its config and its checkpoint."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from mindspore import nn

from segrecord.config import Config
from segrecord.config.models import MODELS
from segrecord.config.typed import BadOption
from segrecord.core.errors import ConfigError, RunError, UsageError
from segrecord.core.labels import LabelSpace
from segrecord.core.tasks import Task
from segrecord.models.building import config_for, create_model
from segrecord.pipeline.recipe import Mode, Recipe
from segrecord.training.checkpoint import Checkpoint, read
from segrecord.training.config_changes import warn_of_changed_meaning
from segrecord.training.folder import BEST, CHECKPOINT, run_folder
from segrecord.views.view import open_view

_log = logging.getLogger("segrecord")


@dataclass(frozen=True)
class Trained:
    model: nn.Cell
    config: Config  # with the output options that the model wants
    task: Task
    size: tuple[int, int]  # the canvas's height and width
    checkpoint: Checkpoint

    @property
    def classes(self) -> list[str]:
        return self.checkpoint.header.classes

    @property
    def step(self) -> int:
        return self.checkpoint.header.progress.step

    @property
    def path(self) -> Path:
        return self.checkpoint.path


def load_model(config: Config, checkpoint: str | os.PathLike[str] = "best") -> nn.Cell:
    """The config's model with trained weights, in evaluation mode, for the canvas of `eval.steps`.

    `checkpoint` is "best", "latest" or a file. A run that never validated has no best checkpoint, and gives
    its latest with a warning. The records are not needed.
    """
    if not isinstance(config, Config):
        raise UsageError(f"expected a config from segrecord.load_config, not {type(config).__name__}.")
    return load_trained(config, checkpoint).model


def load_trained(config: Config, checkpoint: str | os.PathLike[str] = "best", half: bool = False) -> Trained:
    """As `load_model`, with what is known about the model. With `half` it multiplies in float16."""
    saved = read(find_checkpoint(config, checkpoint))
    task = saved.header.task or _task_of(config)
    size = canvas(config, "eval" if config.eval.steps or config.eval.tiles else "train")
    model = create_model(config, LabelSpace.of_names(task, saved.header.classes), size, half)
    saved.fill(model.parameters_dict())
    warn_of_changed_meaning(saved, config)
    return Trained(model.set_train(False), config_for(model, config), task, size, saved)


def find_checkpoint(config: Config, checkpoint: str | os.PathLike[str]) -> Path:
    """The file that "best", "latest", a run's folder or a file's path stands for."""
    if checkpoint in ("best", "latest"):
        folder = run_folder(config)
    else:
        folder = Path(checkpoint).expanduser()
        if folder.is_file():
            return folder
        if not folder.is_dir():
            raise UsageError(f"there is no checkpoint {folder}", "Name best, latest or a checkpoint's file.")
    if checkpoint != "latest" and (folder / BEST).is_file():
        return folder / BEST
    if not (folder / CHECKPOINT).is_file():
        raise RunError(
            f"there is no checkpoint in {folder}", "Run `segrecord train` first, or set training.folder."
        )
    if checkpoint != "latest":
        _log.warning(
            "%s has no best checkpoint, so its latest is used. With training.eval_epochs a run keeps one.",
            folder,
        )
    return folder / CHECKPOINT


def canvas(config: Config, mode: Mode) -> tuple[int, int]:
    """The height and width that a mode's steps end at."""
    try:
        return Recipe.of(config, mode).size
    except BadOption as error:
        raise ConfigError(f"{config.where}{error}") from None


def _task_of(config: Config) -> Task:
    """For a checkpoint of the first release, which does not say."""
    if config.model.name in MODELS:
        return MODELS[config.model.name].task
    return open_view(config, "eval").labels.task
