"""Which split of some records to train on, and what to evaluate on, where no config says so yet."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from segrecord.config import read_config
from segrecord.core.errors import ConfigError, DataError
from segrecord.store.opening import open_splits
from segrecord.store.records import Records
from segrecord.views import holdout
from segrecord.views.opening import open_view
from segrecord.views.statistics import statistics

_FOR_EVALUATION = ("val", "test")  # the best first


class SplitChoice(NamedTuple):
    path: str
    records: Records  # of the training split
    train: str
    eval: str | None  # None: a holdout, or else there is nothing to evaluate on
    holdout: float

    def as_keys(self, tiles: object = None) -> dict[str, Any]:
        return {
            "records": self.path,
            "holdout": self.holdout,
            "train": {"split": self.train, "tiles": tiles},
            "eval": {"split": self.eval or self.train, "tiles": tiles},
        }


def choose_splits(path: str) -> SplitChoice:
    labelled = {
        name: records for name, records in open_splits(path).items() if statistics(records).class_images
    }
    if not labelled:
        raise DataError(f"{path} has no labels to train on", "Convert a split that has some.")
    train = training_split(labelled)
    alone = SplitChoice(path, labelled[train], train, None, 0.0)
    # trainval holds the images of val.
    others = (alone._replace(eval=name) for name in _FOR_EVALUATION if name in labelled and name not in train)
    holdouts = (alone._replace(holdout=share) for share in _holdout_shares(alone.records))
    return next(filter(_can_validate, itertools.chain(others, holdouts)), alone)


def _can_validate(splits: SplitChoice) -> bool:
    """Whether both sides have examples, under the same classes. A val that is a copy of train leaves none."""
    try:
        train, held = (
            open_view(read_config(splits.as_keys()), mode, warn=False) for mode in ("train", "eval")
        )
    except (ConfigError, DataError):
        return False
    have_examples = all(any(view.images.column("present")) for view in (train, held))
    return have_examples and train.labels.names == held.labels.names


def training_split(splits: Mapping[str, Records]) -> str:
    """`train`, or else the largest split with labels, if possible one that is not meant for evaluation."""

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        labelled = bool(statistics(splits[name]).class_images)
        return name == "train", labelled, name not in _FOR_EVALUATION, len(splits[name])

    return max(splits, key=rank)


def _holdout_shares(records: Records) -> Iterator[float]:
    """The usual holdout first, or for a small set the nearest one that really holds out about that share."""
    usual = 0.2 if len(records) < 2_000 else 0.1 if len(records) < 20_000 else 0.05
    scores = np.sort(holdout.scores([records])[0])
    shares = sorted((n / 100 for n in range(1, 100)), key=lambda share: abs(share - usual))
    held = {share: scores.searchsorted(share) / len(scores) for share in shares}
    possible = [share for share in shares if 0 < held[share] < 1]
    yield from sorted(possible, key=lambda share: max(abs(held[share] - usual), usual / 3))
