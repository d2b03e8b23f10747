"""How many objects a sample has room for: `output.max_instances`, settled against the records.

The number depends only on the config and on the records, so every rank finds the same one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from segrecord.config import Config
from segrecord.core.errors import ConfigError
from segrecord.core.limits import MAX_OBJECTS
from segrecord.pipeline.recipe import Recipe
from segrecord.views.statistics import statistics, unlabelled
from segrecord.views.view import View

AMPLE = 128  # slots. Up to this many, `auto` has room for all that the steps may add.
MOST_ROOM = 4  # times the fullest sample, past that
_MOST_READ = 1_000  # rows, in search of the fullest sample


class Slots(NamedTuple):
    number: int
    strict: bool  # whether an object that finds no slot is an error, crowds aside


class Overfull(NamedTuple):
    """A stored sample with too many objects."""

    key: str
    objects: int  # crowds aside


def settle_slots(config: Config, view: View, recipe: Recipe, labels_used: bool) -> Slots:
    """Raises if a stated number is too small. Without `labels_used`, no one reads the batches' objects."""
    stated, strict = config.output.max_instances, labels_used and not config.output.drop_extra_objects
    if not view.labels.task.has_objects:
        return Slots(0, False)
    if stated == "auto":
        return Slots(_with_room(fullest(view), recipe), strict)
    strict = strict and not recipe.crops
    if strict and (sample := overfull(view, stated)):
        raise too_many_objects(sample, stated, config)
    return Slots(stated, strict)


def too_many_objects(sample: Overfull, slots: int, config: Config, when: str = "") -> ConfigError:
    raised = f"{sample.objects} or more" if when else "auto"
    return ConfigError(
        f"sample '{sample.key}' has {sample.objects:,} objects{when}, and output.max_instances has room for "
        f"{slots:,}, so the others would lose their labels",
        f"Set output.max_instances to {raised}, or set output.drop_extra_objects to true.",
        file=config.path,
    )


def fullest(view: View) -> int:
    """The most objects in a stored sample, crowds included.

    Where `classes` leaves out so many that a long search would be needed, it is an upper bound.
    """
    if view.records in view.stored:
        return _most_in_manifests(view)
    most = 0
    for read, (row, bound) in enumerate(_by_objects(view)):
        if bound <= most or read == _MOST_READ:
            return max(most, bound)
        most = max(most, len(view.records.record(row).objects))
    return most


def overfull(view: View, limit: int) -> Overfull | None:
    """A stored sample with more than `limit` objects that are no crowds, if there is one."""
    if len(view.stored) == len(view.members) and _most_in_manifests(view) <= limit:
        return None
    for row, bound in _by_objects(view):
        if bound <= limit:
            break
        record = view.records.record(row)
        if (objects := int((~record.objects.crowd).sum())) > limit:
            return Overfull(record.key, objects)
    return None


def _with_room(objects: int, recipe: Recipe) -> int:
    """For example, a mosaic and a mixup make 8 images of one: 10 objects get 80 slots, and 50 get 200."""
    slots = min(objects * recipe.images, max(objects * MOST_ROOM, AMPLE))
    if recipe.has_user_step:
        slots = max(slots, 2 * objects, AMPLE)
    return min(max(slots, 1), MAX_OBJECTS)


def _most_in_manifests(view: View) -> int:
    """The most objects in any image of the stored sets, without reading anything."""
    return max(max(statistics(records).objects_per_image, default=0) for records in view.stored)


def _by_objects(view: View) -> Iterator[tuple[int, int]]:
    """Each row with the most objects that it can have, from the fullest down."""
    if unlabelled(view.images) < len(view.images):
        bounds = np.where(view.repeats > 0, view.records.column("objects"), 0)
        for row in np.argsort(-bounds, kind="stable"):
            yield int(row), int(bounds[row])
