"""What a config can name: the built-in models, and a model or a step of the user's as `module:name`.

Nothing here imports MindSpore.
"""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any, NamedTuple

from segrecord.core.errors import ConfigError, suggest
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


def load_reference(reference: str) -> Any:
    """The object that `module:name` names. The working directory is searched after Python's own path."""
    module_name, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), name]):
        raise ConfigError(f"'{reference}' is not of the form module:name, as in my_steps:blur.")
    folder = os.getcwd()
    borrowed = folder not in sys.path
    if borrowed:
        sys.path.append(folder)
    try:
        module = importlib.import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise ConfigError(
            f"cannot import '{module_name}' for '{reference}': {error}",
            "Put the module in the working directory or on PYTHONPATH, and check that Python imports it.",
        ) from error
    finally:
        if borrowed and folder in sys.path:
            sys.path.remove(folder)
    if not hasattr(module, name):
        names = [defined for defined in vars(module) if not defined.startswith("_")]
        raise ConfigError(f"module '{module_name}' has no '{name}'", suggest(name, names))
    return getattr(module, name)
