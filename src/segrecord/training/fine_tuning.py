"""Starting a run from another run's weights, which may know other classes."""

from __future__ import annotations

import logging
from collections.abc import Mapping

import numpy as np
from mindspore import Tensor, nn

from segrecord.config import Config
from segrecord.core.errors import ConfigError, Error, listed
from segrecord.core.labels import LabelSpace
from segrecord.models.building import create_model
from segrecord.models.weight_files import first_mismatch
from segrecord.training import checkpoint
from segrecord.training.config_changes import warn_of_changed_meaning, warn_of_trained_holdout
from segrecord.training.loading import find_checkpoint

_log = logging.getLogger("segrecord")


def load_weights(model: nn.Cell, config: Config, labels: LabelSpace, size: tuple[int, int]) -> None:
    """Fill a new model from `model.weights`. Its heads keep their random rows only for new classes."""
    try:
        saved = checkpoint.read(find_checkpoint(config, config.model.weights or ""))
    except Error as error:
        raise type(error)(f"model.weights: {error}") from None
    parameters, arrays = model.parameters_dict(), saved.weights
    old, new = saved.header.classes, list(labels.names)
    left_random = []
    if old != new:
        for name, growth in _growth_per_class(model, config, labels, size).items():
            if name in arrays:
                fresh = parameters[name].asnumpy()
                merged = _with_rows_by_name(fresh, arrays[name], growth, new, old)
                left_random += [name] if merged is None else []
                arrays[name] = fresh if merged is None else merged
    if mismatch := first_mismatch(arrays, parameters):
        raise ConfigError(
            f"model.weights: {saved.path} is of another model: {mismatch}",
            "Give the config the `model` section that it was trained with.",
        )
    for name, parameter in parameters.items():
        parameter.set_data(Tensor(np.ascontiguousarray(arrays[name])))
    warn_of_changed_meaning(saved, config)
    warn_of_trained_holdout(saved, config)
    if unknown := [name for name in new if name not in old]:
        _log.warning(
            "%s does not know %d of the %d classes, so their rows in the heads start at random: %s.",
            *(saved.path, len(unknown), len(new), listed(unknown)),
        )
    if left_random:
        _log.warning(
            "these weights have no plain rows for each class, and start at random: %s.", listed(left_random)
        )


def _growth_per_class(
    model: nn.Cell, config: Config, labels: LabelSpace, size: tuple[int, int]
) -> Mapping[str, np.ndarray]:
    """The heads: the parameters that grow with one more class, and by how much along each axis."""
    more = LabelSpace.of_names(labels.task, [*labels.names, "one more"])
    larger = create_model(config, more, size).parameters_dict()
    return {
        name: np.subtract(larger[name].shape, parameter.shape)
        for name, parameter in model.parameters_dict().items()
        if name in larger and larger[name].shape != parameter.shape
    }


def _with_rows_by_name(
    fresh: np.ndarray, saved: np.ndarray, growth: np.ndarray, new: list[str], old: list[str]
) -> np.ndarray | None:
    """`fresh`, with the saved rows of each class that both have. None if it is no table of classes.

    Each class has the same number of neighbouring rows. A head may leave out the first class, the background.
    """
    axis = int(growth.argmax())
    rows = int(growth[axis])
    if np.count_nonzero(growth) != 1 or fresh.shape[axis] not in (rows * len(new), rows * (len(new) - 1)):
        return None
    if saved.shape != tuple(fresh.shape + growth * (len(old) - len(new))):
        return saved  # It is of another model, which the caller reports.
    skipped = len(new) - fresh.shape[axis] // rows
    places = {name: place for place, name in enumerate(old[skipped:])}
    merged = fresh.copy()
    target, source = np.moveaxis(merged, axis, 0), np.moveaxis(saved, axis, 0)
    for place, name in enumerate(new[skipped:]):
        if name in places:
            target[place * rows :][:rows] = source[places[name] * rows :][:rows]
    return merged
