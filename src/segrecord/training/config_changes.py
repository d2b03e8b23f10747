"""How a config differs from the one that a checkpoint was trained with, and whether that matters."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any

import msgspec

from segrecord.config import Config
from segrecord.config.typed import to_plain
from segrecord.core.errors import ConfigError
from segrecord.pipeline.loader import Loader
from segrecord.training.checkpoint import Checkpoint
from segrecord.views.view import record_paths

_log = logging.getLogger("segrecord")
_ORDER_KEYS = (
    *("seed", "classes", "holdout"),
    *("train.shuffle", "train.skip_empty", "train.repeat_threshold", "train.tiles"),
)
_FREE_KEYS = (
    *("records", "workers", "engine", "cache_mb", "device", "eval.", "convert."),
    *("training.folder", "training.epochs", "training.eval_epochs"),
)
# With another value, the same weights load without complaint and predict something else.
_MEANING_KEYS = ("output.mean", "output.std", "output.channels", "model.anchor_size")


def flattened(config: Config) -> dict[str, Any]:
    """Every key as `--set` names it, with its value."""
    flat = {}
    for name, value in to_plain(config).items():
        is_section = dataclasses.is_dataclass(getattr(config, name))
        flat.update({f"{name}.{key}": each for key, each in value.items()} if is_section else {name: value})
    return flat


def changes(then: Mapping[str, Any], config: Config) -> dict[str, str]:
    """A phrase for each key that has changed. A key that did not exist then had its default."""
    then = {**flattened(Config()), **then}
    now = msgspec.json.decode(msgspec.json.encode(flattened(config)))  # as a checkpoint would hold it
    return {key: f"{key} was {then[key]} and is {value}" for key, value in now.items() if then[key] != value}


def check_resumable(saved: Checkpoint, config: Config, loader: Loader, warn: bool) -> None:
    """Refuse a change that would alter the order of the samples, and warn of others that alter the result."""
    header, folder, epoch_length = saved.header, saved.path.parent, loader.sampler.epoch_length
    changed = changes(header.config, config)
    fatal = [changed[key] for key in _ORDER_KEYS if key in changed]
    if header.epoch_length != epoch_length:
        fatal.append(f"the number of samples in an epoch was {header.epoch_length} and is {epoch_length}")
    if header.samples != loader.view.digest:
        fatal.append("`records` holds other samples, in another order or with other repeats")
    if fatal:
        raise ConfigError(
            f"the run in {folder} cannot go on in the same order: {fatal[0]}",
            "Change it back, or set training.folder to start a new run.",
        )
    if config.model.weights and "model.weights" in changed:
        if not header.config.get("model.weights"):
            raise ConfigError(
                f"model.weights starts a new run, but {folder} holds one already",
                "Set training.folder to another folder, or remove model.weights to go on with that run.",
            )
        changed["model.weights"] += ", but only a new run reads it"
    else:
        changed.pop("model.weights", None)
    notable = [phrase for key, phrase in changed.items() if not key.startswith(_FREE_KEYS)]
    if notable and warn:
        _log.warning("resuming %s with another config: %s.", folder, "; ".join(notable))


def warn_of_changed_meaning(saved: Checkpoint, config: Config) -> None:
    changed = changes(saved.header.config, config)
    if phrases := [changed[key] for key in _MEANING_KEYS if key in changed]:
        _log.warning(
            "%s was trained with other settings, so its weights will predict worse with these: %s.",
            saved.path,
            "; ".join(phrases),
        )


def warn_of_trained_holdout(saved: Checkpoint, config: Config) -> None:
    """A holdout that is larger than the checkpoint's takes in samples that the checkpoint has learned."""
    then = {**flattened(Config()), **saved.header.config}
    if config.holdout <= then["holdout"] or config.train.split != then["train.split"]:
        return
    entries = [then["records"]] if isinstance(then["records"], str) else then["records"] or []
    trained = {os.path.realpath(each if isinstance(each, str) else each["path"]) for each in entries}
    if shared := [each.path for each in record_paths(config) if os.path.realpath(each.path) in trained]:
        _log.warning(
            "%s was trained on %s with holdout: %g, so it has seen samples that holdout: %g evaluates on, "
            "and the scores will be too high. Use the holdout that it was trained with, or other records.",
            *(saved.path, shared[0], then["holdout"], config.holdout),
        )
