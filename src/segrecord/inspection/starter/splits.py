"""Choosing what to train on and what to evaluate on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from segrecord.core.errors import DataError
from segrecord.store.opening import open_splits
from segrecord.store.records import Records
from segrecord.views import holdout
from segrecord.views.statistics import statistics

_FOR_EVALUATION = ("val", "test")  # the best first


class Splits(NamedTuple):
    records: Records  # those of `train`
    train: str
    eval: str | None  # None: a holdout, or else there is nothing to evaluate on
    holdout: float


def choose_splits(path: str) -> Splits:
    labelled = {
        name: records for name, records in open_splits(path).items() if statistics(records).class_images
    }
    if not labelled:
        raise DataError(f"{path} has no labels to train on", "Convert a split that has some.")
    train = training_split(labelled)
    other = next((name for name in _FOR_EVALUATION if name in labelled and name != train), None)
    if other and other in train:  # trainval holds the images of val.
        other = None
    return Splits(labelled[train], train, other, 0.0 if other else _share(labelled[train]))


def training_split(splits: Mapping[str, Records]) -> str:
    """`train`, or else the largest split with labels, if possible one that is not meant for evaluation."""

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        labelled = bool(statistics(splits[name]).class_images)
        return name == "train", labelled, name not in _FOR_EVALUATION, len(splits[name])

    return max(splits, key=rank)


def _share(records: Records) -> float:
    """The usual share, or the nearest that gives a small set about as many samples on each side."""
    usual = 0.2 if len(records) < 2_000 else 0.1 if len(records) < 20_000 else 0.05
    scores = np.sort(holdout.scores([records])[0])
    shares = sorted((n / 100 for n in range(1, 100)), key=lambda share: abs(share - usual))
    held = {share: scores.searchsorted(share) / len(scores) for share in shares}
    possible = [share for share in shares if 0 < held[share] < 1]
    return min(possible, key=lambda share: max(abs(held[share] - usual), usual / 3), default=0.0)
