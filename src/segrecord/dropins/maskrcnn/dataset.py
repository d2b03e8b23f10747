"""ModelZoo's six columns, from the fast path."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from segrecord.config import Config
from segrecord.config.typed import build
from segrecord.core.errors import UsageError
from segrecord.dropins.maskrcnn import settings
from segrecord.dropins.maskrcnn.records import open_for
from segrecord.dropins.maskrcnn.settings import Preprocessing
from segrecord.utils import cpus

if TYPE_CHECKING:
    from segrecord.pipeline.batches import Batches
    from segrecord.pipeline.columns import Batch

COLUMNS = ("image", "image_shape", "box", "label", "valid_num", "mask")

_log = logging.getLogger("segrecord")


def create_maskrcnn_dataset(
    mindrecord_file: str | os.PathLike[str] | Sequence[str],
    batch_size: int = 2,
    device_num: int = 1,
    rank_id: int = 0,
    is_training: bool = True,
    num_parallel_workers: int = 8,
    *,
    config: Any = None,
) -> Any:
    """One device's batches, as a MindSpore dataset. Its seed is MindSpore's, as `set_seed` leaves it.

    `mindrecord_file` is the first file of a set, ours or ModelZoo's, or a folder of records.
    """
    import mindspore.dataset as ds

    from segrecord.pipeline.batches import Batches
    from segrecord.pipeline.dataset import BatchDataset

    options = settings.read(Preprocessing, config)
    files = [mindrecord_file] if isinstance(mindrecord_file, (str, os.PathLike)) else mindrecord_file
    if not files:
        raise UsageError("mindrecord_file is an empty list. Name a set's first file.")
    records = open_for(files, is_training, settings.read(settings.Classes, config).coco_classes)
    keys = {
        **_recipe(options, is_training),
        "seed": ds.config.get_seed(),
        "batch_size": int(batch_size),
        "workers": min(num_parallel_workers or 1, cpus.available()),
    }
    batches = Batches(build(Config, keys), "train" if is_training else "eval", rank_id, device_num, records)
    source = _Training(batches, options) if is_training else _Evaluation(batches, options)
    if not source.steps:  # Evaluation has no image left for this rank, and MindSpore refuses an empty source.
        return BatchDataset(lambda _: [dict.fromkeys(COLUMNS, np.zeros(1))], 1, COLUMNS, 1).skip(1)
    return BatchDataset(source.next_pass, source.steps, COLUMNS, int(batch_size))


def _recipe(options: Preprocessing, is_training: bool) -> dict[str, Any]:
    """`preprocess_fn`, in the keys of a config file."""
    size: dict[str, float] = {"width": options.img_width, "height": options.img_height}
    steps = [{"rescale": size}, {"pad": size}] if options.keep_ratio else [{"resize": size}]
    output = {"dtype": options.dtype, "max_instances": options.max_instance_count}
    if not is_training:  # With no objects, masks of one pixel are the placeholders.
        return {"eval": {"steps": steps}, "output": {**output, "masks": "roi", "roi_size": 1}}
    steps = [{"expand": {"prob": options.expand_prob}}, *steps, {"flip": {"prob": options.flip_ratio}}]
    return {"train": {"steps": steps}, "output": output}


def _adapted(batch: Batch, shapes: Sequence[Sequence[float]], dtype: str) -> Batch:
    """The first `len(shapes)` samples. Images and masks are not copied."""
    labels = batch["label"]
    labels[labels[:, 0] < 0, 0] = 0
    batch = {**batch, "image_shape": np.array(shapes, np.float32).astype(dtype)}
    batch["box"] = batch["box"].astype(dtype, copy=False)
    return {name: batch[name][: len(shapes)] for name in COLUMNS}


class _Training:
    """Counts epochs across iterators, since scripts that make one for each epoch expect new samples."""

    def __init__(self, batches: Batches, options: Preprocessing) -> None:
        self._batches, self._dtype, self._epoch = batches, options.dtype, 0
        self.steps = batches.steps()
        settings.warn_of_rounding([batches.size], options.dtype)

    def next_pass(self, _: int) -> Iterator[Batch]:
        epoch = self._epoch
        for step, batch in enumerate(self._batches.iterate(epoch), 1):
            if step == self.steps:  # A mere look at the first batch, as for its shapes, is no epoch.
                self._epoch = epoch + 1
            yield _adapted(batch, [(*self._batches.size, 1)] * len(batch["image"]), self._dtype)


class _Evaluation:
    """Every image once: the filler is cut from the last batch."""

    def __init__(self, batches: Batches, options: Preprocessing) -> None:
        self._batches, self._options = batches, options
        sharding, images = batches.sharding, len(batches.records)
        self.steps = len(range(sharding.rank * sharding.batch_size, images, sharding.stride))
        last = images - sharding.positions(self.steps - 1, 0).start
        if self.steps and last < sharding.batch_size:
            _log.warning(
                "the last batch has %d of %d images, so that none is skipped. ModelZoo's network takes only "
                "full batches: set test_batch_size=1.",
                last,
                sharding.batch_size,
            )
        sizes = (size.split("x") for size in batches.records.manifest.statistics.image_sizes)
        settings.warn_of_rounding([(int(height), int(width)) for width, height in sizes], options.dtype)

    def next_pass(self, _: int) -> Iterator[Batch]:
        for batch in self._batches.iterate():
            shapes = batch["image_shape"][batch["index"] >= 0, :4].tolist()
            if self._options.keep_ratio:  # ModelZoo gives one factor, from before the sizes were rounded.
                shapes = [[*shape[:2], *[self._options.fit(*shape[:2])] * 2] for shape in shapes]
            if shapes:
                yield _adapted(batch, shapes, self._options.dtype)
