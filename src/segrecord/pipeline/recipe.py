"""A config's list of steps, built and checked."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Optional

from segrecord.config import Config, read_config
from segrecord.config.typed import BadOption, Key, at_least, build
from segrecord.core.errors import ConfigError, suggest
from segrecord.pipeline.steps import STEPS
from segrecord.pipeline.steps.base import Size, Step
from segrecord.pipeline.steps.user_step import UserStep

Mode = Literal["train", "eval"]

_log = logging.getLogger("segrecord")

MAX_STEPS = 64
MAX_IMAGES = 64  # in one sample. Each step that combines samples multiplies them.


@dataclass(frozen=True)
class _Schedule:
    """The option that every step takes."""

    until_epoch: Optional[int] = None

    def __post_init__(self) -> None:
        at_least(self, 0, "until_epoch")


class _ListedStep(NamedTuple):
    key: Key
    name: str
    step: Step
    until_epoch: float


@dataclass(frozen=True)
class Recipe:
    """The steps of one mode, as they run in each epoch."""

    names: tuple[str, ...]
    steps: tuple[Step, ...]  # of all epochs
    size: tuple[int, int]  # height and width of every sample
    stages: tuple[tuple[float, tuple[Step, ...]], ...]  # each one's first epoch and its steps, the last first

    @classmethod
    def of(cls, config: Config, mode: Mode) -> Recipe:
        """Raises `BadOption`."""
        options, key = getattr(config, mode), (mode, "steps")
        if len(options.steps) > MAX_STEPS:
            raise BadOption(key, f"there are {len(options.steps):,} steps, past the limit of {MAX_STEPS}.")
        entries = [_build_step(entry, (*key, index)) for index, entry in enumerate(options.steps)]
        _check_images(entries)
        if mode == "eval":
            _check_for_evaluation(entries)
        start = (options.tiles.height, options.tiles.width) if options.tiles else None
        steps, size = _stage(entries, 0, start)
        if size is None:
            raise BadOption(
                key,
                "the steps must end at a fixed size, so that all batches have one shape",
                "End them with pad, resize or crop, as in `- pad: {width: 1280, height: 768}`.",
            )
        stages: list[tuple[float, tuple[Step, ...]]] = [(0, steps)]
        ending = {entry.until_epoch: entry for entry in entries if 0 < entry.until_epoch < math.inf}
        for epoch in sorted(ending):
            steps, reached = _stage(entries, epoch, start)
            if reached != size:
                raise _changed_size(ending[epoch], size, reached)
            stages.insert(0, (epoch, steps))
        names, steps = tuple(entry.name for entry in entries), tuple(entry.step for entry in entries)
        return cls(names, steps, size, tuple(stages))

    def steps_in(self, epoch: int) -> tuple[Step, ...]:
        for first, steps in self.stages:
            if epoch >= first:
                return steps
        raise ValueError(f"epochs count from 0, not from {epoch}")


def build_recipe(config: Config, mode: Mode) -> Recipe:
    """`Recipe.of` for a config that is already loaded: an error names its file, but no longer a line."""
    try:
        return Recipe.of(config, mode)
    except BadOption as error:
        raise ConfigError(error.cause, error.remedy, file=config.path, item=error.item) from None


def load_config(path: str | os.PathLike[str] | Mapping[str, Any], overrides: Iterable[str] = ()) -> Config:
    """The checked config in a file or a mapping. Each override is `key=value`, as for `--set`."""
    config = read_config(path, overrides, _check_steps)
    if max(config.output.std) < 1 and config.output.dtype != "uint8":
        _warn(
            config,
            "output.std is below 1, as for pixels from 0 to 1, but they run from 0 to 255. If that is not "
            "meant, multiply output.mean and output.std by 255.",
        )
    return config


def _warn(config: Config, text: str) -> None:
    _log.warning("%s", f"{config.path}: {text}" if config.path else text)


def _check_steps(config: Config) -> None:
    modes: tuple[Mode, ...] = ("train", "eval")
    for mode in modes:
        if not getattr(config, mode).steps:
            continue
        recipe = Recipe.of(config, mode)
        if mode == "eval" and "copy_paste" in recipe.names:
            _warn(
                config,
                "eval.steps has copy_paste, whose pasted objects are not among the stored labels that a "
                "model is scored against. Use this step in train.steps only.",
            )


def _stage(entries: list[_ListedStep], epoch: float, size: Size) -> tuple[tuple[Step, ...], Size]:
    """The steps that run in an epoch, and the size that they end at."""
    active = [entry.step for entry in entries if epoch < entry.until_epoch]
    steps = tuple(step.followed_by(active[n + 1 :]) for n, step in enumerate(active))
    for step in steps:
        size = step.size_after(size)
    return steps, size


def _check_images(entries: list[_ListedStep]) -> None:
    images = 1
    for entry in entries:
        images = entry.step.images_after(images)
        if images > MAX_IMAGES:
            raise BadOption(
                entry.key,
                f"with this step a sample is made of up to {images} images, past the limit of {MAX_IMAGES}",
                "Each copy_paste and mixup doubles them, and each mosaic multiplies them by four. Use fewer.",
            )


def _check_for_evaluation(entries: list[_ListedStep]) -> None:
    for entry in entries:
        if entry.until_epoch != math.inf:
            raise BadOption(
                (*entry.key, "until_epoch"), "evaluation is the same in every epoch", "Remove this key."
            )
        if not entry.step.keeps_place():
            raise BadOption(
                entry.key,
                "predictions cannot be mapped back to the stored image once it is turned, sheared or "
                "combined with others",
                "Use this step in train.steps only.",
            )


def _changed_size(ending: _ListedStep, before: tuple[int, int], after: Size) -> BadOption:
    reached = "no fixed size" if after is None else f"{after[1]}x{after[0]}"
    return BadOption(
        (*ending.key, "until_epoch"),
        f"the steps end at {before[1]}x{before[0]}, but from epoch {ending.until_epoch} on at {reached}, and "
        "all batches must have one shape",
        "End them with a step that sets the size and has no until_epoch.",
    )


def _build_step(entry: Any, key: Key) -> _ListedStep:
    if isinstance(entry, Step):  # The drop-ins bring steps of their own.
        return _ListedStep(key, type(entry).__name__, entry, math.inf)
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, Mapping) or len(entry) != 1:
        raise BadOption(key, "expected one step with its options under it, as in `- flip: {prob: 0.5}`.")
    ((name, options),) = entry.items()
    key, until = (*key, name), None
    if isinstance(options, Mapping) and "until_epoch" in options:
        options = dict(options)
        until = build(_Schedule, {"until_epoch": options.pop("until_epoch")}, key).until_epoch
    return _ListedStep(key, name, _named_step(name, options, key), math.inf if until is None else until)


def _named_step(name: str, options: Any, key: Key) -> Step:
    if name in STEPS:
        return build(STEPS[name], options, key)
    if ":" not in str(name):
        raise BadOption(key, f"unknown step '{name}'", suggest(str(name), STEPS))
    try:
        return UserStep(name, options or {})
    except ConfigError as error:
        raise BadOption(key, error.cause, error.remedy) from None
    except ValueError as error:
        raise BadOption(key, str(error)) from None
