"""From a client's arguments to a loader, and from its batches to the client's MindSpore dataset.

This module imports MindSpore, so the drop-ins import it only when they are asked for a dataset.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mindspore.dataset as ds
import numpy as np

from segrecord.config import Config
from segrecord.config.typed import build
from segrecord.core import parallel
from segrecord.core.errors import ConfigError
from segrecord.pipeline.columns import Batch
from segrecord.pipeline.dataset import LoaderDataset
from segrecord.pipeline.loader import Loader
from segrecord.pipeline.sampler import FILLER
from segrecord.store.records import Records
from segrecord.views.view import View


def seed() -> int:
    """The seed that `mindspore.set_seed` gives MindSpore's own datasets."""
    return ds.config.get_seed()


def make_loader(
    records: Records | View,
    keys: Mapping[str, Any],
    batch_size: int,
    rank: int | None,
    world_size: int | None,
    workers: int | None,
    settings: str,
    epoch: int = 0,
) -> Loader:
    """`keys` are those of a config file, with either `train` or `eval`. No launcher is consulted.

    `settings` lists the client's own that the keys come from, for the error if their values do not work.
    """
    rank, world_size = rank or 0, 1 if world_size is None else world_size
    workers = min(workers or 1, parallel.usable_cpus())
    try:
        config = build(Config, {"seed": seed(), **keys, "batch_size": int(batch_size), "workers": workers})
        return Loader(
            config, "train" if "train" in keys else "eval", rank, world_size, epoch, records=records
        )
    except ConfigError as error:
        raise ConfigError(error.cause.rstrip("."), f"Check {settings}.") from None


def make_dataset(loader: Loader, columns: Sequence[str], adapt: Callable[[Batch], Batch]) -> ds.Dataset:
    """The loader's batches in a client's `columns`. Evaluation has no filler, so its last may be short."""

    def adapted(batch: Batch) -> Batch | None:
        if loader.mode == "eval":
            count = np.count_nonzero(batch["index"] != FILLER)
            if not count:
                return None
            batch = {name: column[:count] for name, column in batch.items()}
        batch = adapt(batch)
        return {name: batch[name] for name in columns}

    if loader.mode == "train":
        return LoaderDataset(loader, columns, adapted)
    sampler = loader.sampler
    steps = len(range(sampler.positions(0).start, sampler.epoch_length, sampler.stride))
    if not steps:  # No image is left for this rank, and MindSpore refuses an empty source.
        return LoaderDataset(loader, columns, lambda _: dict.fromkeys(columns, np.zeros(1))).skip(1)
    return LoaderDataset(loader, columns, adapted, steps)
