"""How a config differs from the one that a checkpoint was trained with, and whether that matters."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from segrecord.config import Config
from segrecord.config.typed import to_plain
from segrecord.training.checkpoint import Checkpoint

_log = logging.getLogger("segrecord")
# With another value, the same weights load without complaint and predict something else.
_MEANING_KEYS = ("output.mean", "output.std", "output.channels", "model.anchor_size")


def flattened(config: Config) -> dict[str, Any]:
    """Every key as `--set` names it, with its value."""
    flat = {}
    for section, value in to_plain(config).items():
        keys = value.items() if isinstance(value, dict) else [("", value)]
        flat.update({f"{section}.{key}".rstrip("."): each for key, each in keys})
    return flat


def changes(then: Mapping[str, Any], config: Config) -> dict[str, str]:
    """A phrase for each key that has changed. A key that did not exist then had its default."""
    then = {**flattened(Config()), **then}
    return {
        key: f"{key} was {then.get(key)} and is {value}"
        for key, value in flattened(config).items()
        if then.get(key) != value
    }


def warn_of_changed_meaning(saved: Checkpoint, config: Config) -> None:
    changed = changes(saved.header.config, config)
    if phrases := [changed[key] for key in _MEANING_KEYS if key in changed]:
        _log.warning(
            "%s was trained with other settings, so its weights will predict worse with these: %s.",
            saved.path,
            "; ".join(phrases),
        )
