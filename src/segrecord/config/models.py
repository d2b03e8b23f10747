"""What a config can name: the built-in models, and a model or a step of the user's as `module:name`.

Nothing here imports MindSpore, though a user's module may.
"""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from segrecord.core.errors import ConfigError, suggest
from segrecord.core.limits import MAX_MODEL_PIXELS
from segrecord.core.tasks import Task

if TYPE_CHECKING:
    from segrecord.config.experiment import Config
    from segrecord.core.labels import LabelSpace


class BuiltInModel(NamedTuple):
    """`module` has a function `build(config, labels, size, class_pixels)`, which returns the model."""

    module: str
    task: Task
    output_options: Mapping[str, Any]
    takes_pretrained: bool = False


MODELS = {  # The first model of a task is its default.
    "maskrcnn": BuiltInModel(
        "segrecord.models.maskrcnn", Task.INSTANCE, {"masks": "roi"}, takes_pretrained=True
    ),
    "enet": BuiltInModel("segrecord.models.enet", Task.SEMANTIC, {}),
    "unet": BuiltInModel("segrecord.models.unet", Task.SEMANTIC, {}, takes_pretrained=True),
}


def default_model(task: Task) -> str | None:
    """The model that learns this task when the config names none."""
    return next((name for name, model in MODELS.items() if model.task is task), None)


def built_in_model(config: Config, labels: LabelSpace, size: tuple[int, int]) -> BuiltInModel | None:
    """The config's model, or None for a user's own. Raises if it does not suit the labels or the canvas."""
    options, default = config.model, default_model(labels.task)
    name = options.name or default
    built_in = MODELS.get(name or "")
    if not name or (built_in and built_in.task is not labels.task):
        cause = f"{name or 'a built-in model'} cannot learn from {labels.task} records"
        choice = "".join(f"{own}, or to " for own, model in MODELS.items() if model.task is labels.task)
        remedy = f"Set model.name to {choice}a model of your own, as module:factory."
    elif options.pretrained and not (built_in and built_in.takes_pretrained):
        cause, remedy = "model.pretrained is for maskrcnn and unet", "Remove it, or set model.name to one."
    elif built_in and options.options:
        cause, remedy = f"model.options is for a module:factory model, not {name}", "Remove it."
    elif built_in and labels.task.has_objects and len(labels.names) < 2:
        cause, remedy = "the records have no class but the background", "Label some objects to detect."
    elif built_in and config.batch_size * size[0] * size[1] > MAX_MODEL_PIXELS:
        cause = (
            f"batch_size ({config.batch_size:,}) times the canvas that train.steps or eval.steps end "
            f"at ({size[1]}x{size[0]}) is past the limit of {MAX_MODEL_PIXELS:,} pixels for {name}"
        )
        remedy = "Lower them, or use tiles."
    else:
        return built_in
    raise ConfigError(cause, remedy, file=config.path)


def own_model(config: Config, labels: LabelSpace, size: tuple[int, int]) -> Any:
    """What the user's factory returns."""
    name, options = config.model.name or "", config.model.options
    factory, arguments = load_reference(name), (list(labels.names), size)
    try:
        inspect.signature(factory).bind(*arguments, **options)
    except TypeError as error:
        raise ConfigError(
            f"cannot call {name}(classes, size, **model.options): {error}",
            "Change the factory or model.options.",
            file=config.path,
        ) from None
    model = factory(*arguments, **options)
    if not isinstance(model, importlib.import_module("mindspore.nn").Cell):
        raise ConfigError(f"{name} returned {type(model).__name__}", "It must return a mindspore.nn.Cell.")
    return model


def config_for(model: object, config: Config) -> Config:
    """The config whose batches have the columns that the model declares in `output_options`."""
    wanted = getattr(model, "output_options", {})
    try:
        config = dataclasses.replace(config, output=dataclasses.replace(config.output, **wanted))
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"the output_options of {config.model.name} must be keys of the config's `output`: {error}."
        ) from None
    config.output.check_scale()  # A model's inputs are normalised even if the batches hold bytes.
    return config


def as_trained(config: Config, labels: LabelSpace, size: tuple[int, int]) -> Config:
    """The config whose batches `train` would read, without training. Only a user's own model is built.

    A config that says nothing of a model or of training is a pipeline for the user's own script. So is one
    that names no model for a task that has no built-in one.
    """
    is_silent = (config.model, config.training) == (type(config.model)(), type(config.training)())
    if is_silent or not (config.model.name or default_model(labels.task)):
        return config
    return config_for(built_in_model(config, labels, size) or own_model(config, labels, size), config)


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
