"""ModelZoo's six columns, from the fast path."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from segrecord.dropins.maskrcnn import records, settings
from segrecord.dropins.maskrcnn.settings import Preprocessing
from segrecord.store.statistics import image_sizes
from segrecord.views.statistics import statistics

if TYPE_CHECKING:
    from segrecord.pipeline.columns import Batch
    from segrecord.pipeline.sampler import Sampler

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
    image_id: bool = False,
) -> Any:
    """One device's batches, as a MindSpore dataset. Its seed is MindSpore's, as `set_seed` leaves it.

    `mindrecord_file` is the first file of a set, ours or ModelZoo's, or a folder of records. With
    `image_id`, evaluation has that column first, as PointRend's has.
    """
    from segrecord.dropins import feeding

    options = settings.read(Preprocessing, config)
    files = [mindrecord_file] if isinstance(mindrecord_file, (str, os.PathLike)) else mindrecord_file
    stored, keys = records.open_set(files, is_training), _recipe(options, is_training)
    if is_training:
        labelled = records.for_training(stored, settings.read(settings.Classes, config).coco_classes)
        loader = feeding.make_loader(labelled, keys, batch_size, rank_id, device_num, num_parallel_workers)
        settings.warn_of_rounding([loader.spec.size], options.dtype)
        return feeding.make_dataset(loader, COLUMNS, partial(_training_batch, options))

    ids = records.image_ids(stored) if image_id else None
    if device_num in (1, None):
        batch_size = _lower_test_batch_size(config, batch_size, len(stored), image_id)
    images = records.for_evaluation(stored, in_order=not image_id)
    loader = feeding.make_loader(images, keys, batch_size, rank_id, device_num, num_parallel_workers)
    _warn_of_short_batch(loader.sampler)
    settings.warn_of_rounding([size[::-1] for size in image_sizes(statistics(stored))], options.dtype)
    columns = ("image_id", *COLUMNS) if image_id else COLUMNS
    return feeding.make_dataset(loader, columns, partial(_evaluation_batch, options, ids))


def _recipe(options: Preprocessing, is_training: bool) -> dict[str, Any]:
    """`preprocess_fn`, in the keys of a config file."""
    size: dict[str, float] = {"width": options.img_width, "height": options.img_height}
    steps = [{"rescale": size}, {"pad": size}] if options.keep_ratio else [{"resize": size}]
    output = {"dtype": options.dtype, "max_instances": options.max_instance_count}
    if not is_training:  # With no objects, masks of one pixel are the placeholders.
        return {"eval": {"steps": steps}, "output": {**output, "masks": "roi", "roi_size": 1}}
    steps = [{"expand": {"prob": options.expand_prob}}, *steps, {"flip": {"prob": options.flip_ratio}}]
    return {"train": {"steps": steps}, "output": output}


def _training_batch(options: Preprocessing, batch: Batch) -> Batch:
    return _adapted(batch, [(options.img_height, options.img_width, 1)] * len(batch["image"]), options.dtype)


def _evaluation_batch(options: Preprocessing, ids: np.ndarray | None, batch: Batch) -> Batch:
    shapes = batch["image_shape"][:, :4].tolist()
    if options.keep_ratio:  # ModelZoo gives one factor, from before the sizes were rounded.
        shapes = [[*shape[:2], *[options.fit(*shape[:2])] * 2] for shape in shapes]
    if ids is not None:
        batch = {**batch, "image_id": ids[batch["index"]]}
    return _adapted(batch, shapes, options.dtype)


def _adapted(batch: Batch, shapes: Sequence[Sequence[float]], dtype: str) -> Batch:
    """Images and masks are not copied."""
    labels = batch["label"]
    labels[labels[:, 0] < 0, 0] = 0
    shape = np.array(shapes, np.float32).astype(dtype)
    return {**batch, "image_shape": shape, "box": batch["box"].astype(dtype, copy=False)}


def _lower_test_batch_size(config: Any, batch_size: int, images: int, image_id: bool) -> int:
    """The batch size with which eval.py scores every image, also written to the config that it reads.

    The script and its network take only batches of `config.test_batch_size`, and the script wants as many
    results as there are images. So neither a short last batch nor one that is filled up will do.
    """
    if getattr(config, "test_batch_size", None) != batch_size or batch_size < 2:
        return batch_size
    if image_id:
        lowered, cause = 1, "PointRend's eval.py gives a whole batch the id of its first image"
    else:
        lowered = next(size for size in range(batch_size, 0, -1) if images % size == 0)
        cause = f"eval.py takes only full batches, and there are {images:,} images"
    if lowered != batch_size:
        _log.warning("config.test_batch_size is lowered from %d to %d: %s.", batch_size, lowered, cause)
        config.test_batch_size = lowered
    return lowered


def _warn_of_short_batch(sampler: Sampler) -> None:
    last = sampler.epoch_length - sampler.positions(sampler.steps() - 1).start
    if 0 < last < sampler.batch_size:
        _log.warning(
            "the last batch has %d of %d images, so that none is skipped. ModelZoo's network takes only "
            "full batches: set test_batch_size=1.",
            last,
            sampler.batch_size,
        )
