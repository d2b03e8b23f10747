"""Counting the objects that do not fit `output.max_instances`, once the steps have cropped and pasted."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from segrecord.pipeline.loader import Loader
from segrecord.pipeline.render.objects import VisibleObjects
from segrecord.pipeline.steps.user_step import UserStep
from segrecord.views.statistics import statistics

_MOST_SAMPLES = 2_000  # Of a longer epoch, this many stand for all.


class Losses(NamedTuple):
    """In the first epoch."""

    objects: int = 0  # crowds included
    crowds: int = 0
    samples: int = 0
    most: int = 0  # objects in one sample
    estimated: bool = False
    crowded: int = 0  # stored images that are over the limit before any step


def count_losses(loader: Loader) -> Losses:
    """Takes samples through the steps, but draws no pixels unless a user's step needs them."""
    limit, length = loader.config.output.max_instances, loader.sampler.epoch_length
    stored = [statistics(member.records).objects_per_image for member in loader.view.members]
    adds = any(isinstance(step, UserStep) or step.images_after(1) > 1 for step in loader.recipe.steps)
    crowded = sum(images for each in stored for objects, images in each.items() if objects > limit)
    if not loader.records.labels.task.has_objects or not (adds or crowded):
        return Losses()
    order = loader.sampler.order.epoch(0)

    def count(position: int) -> tuple[int, int]:
        plan = loader.maker.after_steps(loader.sampler.samples[order[position]].tolist(), 0, position)
        crowd = VisibleObjects(plan).column("crowd")
        return len(crowd), int(crowd.sum())

    positions = np.linspace(0, length - 1, min(length, _MOST_SAMPLES)).round().astype(int).tolist()
    with ThreadPoolExecutor(loader.workers) as pool:
        objects, crowds = np.array(list(pool.map(count, positions))).T
    lost = np.maximum(objects - limit, 0)
    totals = (
        round(each.sum() * length / len(positions)) for each in (lost, np.minimum(lost, crowds), lost > 0)
    )
    return Losses._make([*totals, int(objects.max()), len(positions) < length, crowded])
