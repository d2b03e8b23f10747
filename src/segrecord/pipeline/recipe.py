"""A config's list of steps, built and checked."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from segrecord.config import Config, read_config
from segrecord.config.typed import BadOption, Key, build
from segrecord.core.errors import ConfigError, suggest
from segrecord.pipeline.steps import STEPS
from segrecord.pipeline.steps.base import Size, Step
from segrecord.pipeline.steps.user_step import UserStep

Mode = Literal["train", "eval"]


@dataclass(frozen=True)
class Recipe:
    names: tuple[str, ...]
    steps: tuple[Step, ...]
    size: tuple[int, int]  # height and width of every sample

    @classmethod
    def of(cls, config: Config, mode: Mode) -> Recipe:
        """Raises `BadOption`."""
        names, steps = [], []
        tiles = getattr(getattr(config, mode), "tiles", None)
        size: Size = (tiles.height, tiles.width) if tiles else None
        for index, entry in enumerate(getattr(config, mode).steps):
            name, step = _build_step(entry, (mode, "steps", index))
            names.append(name)
            steps.append(step)
            size = step.size_after(size)
        if size is None:
            raise BadOption(
                (mode, "steps"),
                "the steps must end at a fixed size, so that all batches have one shape. End them with "
                "pad, resize or crop, as in `- pad: {width: 1280, height: 768}`.",
            )
        return cls(tuple(names), tuple(steps), size)


def load_config(path: str | os.PathLike[str] | Mapping[str, Any], overrides: Iterable[str] = ()) -> Config:
    """The checked config in a file or a mapping. Each override is `key=value`, as for `--set`."""
    return read_config(path, overrides, _check_steps)


def _check_steps(config: Config) -> None:
    modes: tuple[Mode, ...] = ("train", "eval")
    for mode in modes:
        if getattr(config, mode).steps:
            Recipe.of(config, mode)


def _build_step(entry: Any, key: Key) -> tuple[str, Step]:
    if isinstance(entry, Step):  # The drop-ins bring steps of their own.
        return type(entry).__name__, entry
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, Mapping) or len(entry) != 1:
        raise BadOption(key, "expected one step with its options under it, as in `- flip: {prob: 0.5}`.")
    ((name, options),) = entry.items()
    if name in STEPS:
        return name, build(STEPS[name], options, (*key, name))
    if ":" not in name:
        raise BadOption((*key, name), f"unknown step '{name}'. {suggest(name, STEPS)}")
    try:
        return name, UserStep(name, options or {})
    except (ConfigError, ValueError) as error:
        raise BadOption((*key, name), str(error)) from None
