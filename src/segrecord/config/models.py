"""The built-in models, and the tasks that they learn. Nothing here imports MindSpore."""

from __future__ import annotations

from typing import NamedTuple

from segrecord.core.tasks import Task


class BuiltInModel(NamedTuple):
    """`module` has a function `build(config, labels, size, class_pixels)`, which returns the model."""

    module: str
    task: Task
    takes_pretrained: bool = False


MODELS = {  # The first model of a task is its default.
    "maskrcnn": BuiltInModel("segrecord.models.maskrcnn", Task.INSTANCE, takes_pretrained=True),
    "enet": BuiltInModel("segrecord.models.enet", Task.SEMANTIC),
}


def default_model(task: Task) -> str | None:
    """The model that learns this task when the config names none."""
    return next((name for name, model in MODELS.items() if model.task is task), None)


def misfit(name: str | None, task: Task) -> str | None:
    """Why a config's `model.name` cannot learn this task, if it cannot. A user's own model may learn any."""
    default = default_model(task)
    name = name or default
    if name and (name not in MODELS or MODELS[name].task is task):
        return None
    choice = f"{default}, or to " if default else ""
    return (
        f"{name or 'a built-in model'} cannot learn from {task} records. "
        f"Set model.name to {choice}a model of your own, as module:factory."
    )
