"""ModelZoo's six columns from the fast path, with the labels that its scripts expect."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from segrecord.core.errors import ConfigError, DataError, UsageError, listed
from segrecord.core.extras import require
from segrecord.core.labels import DROPPED, LabelSpace, Relabelling
from segrecord.dropins.maskrcnn import settings
from segrecord.dropins.maskrcnn.converter import wait_for
from segrecord.dropins.maskrcnn.settings import Preprocessing
from segrecord.formats.modelzoo import numbered_classes
from segrecord.store.file_records import FileRecords
from segrecord.store.modelzoo import ModelZooRecords
from segrecord.store.opening import open_split
from segrecord.store.records import Records
from segrecord.store.statistics import image_sizes
from segrecord.views.statistics import statistics, unlabelled
from segrecord.views.wrappers import Relabel, without_objects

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
    require("mindspore", "this drop-in")
    from segrecord.dropins import adapter

    options = settings.read(Preprocessing, config)
    files = [mindrecord_file] if isinstance(mindrecord_file, (str, os.PathLike)) else mindrecord_file
    stored, keys = _open_set(files, is_training), _config_keys(options, is_training)
    if is_training:
        labelled = _training_records(stored, settings.read(settings.ClassSettings, config).coco_classes)
        loader = adapter.make_loader(labelled, keys, batch_size, rank_id, device_num, num_parallel_workers)
        settings.warn_of_rounding([loader.spec.size], options.dtype)
        return adapter.make_dataset(loader, COLUMNS, partial(_training_batch, options))

    ids = _image_ids(stored) if image_id else None
    if device_num in (1, None):
        batch_size = _lower_test_batch_size(config, batch_size, len(stored), image_id)
    images = _evaluation_records(stored, in_order=not image_id)
    loader = adapter.make_loader(images, keys, batch_size, rank_id, device_num, num_parallel_workers)
    _warn_of_short_batch(loader.sampler)
    settings.warn_of_rounding([size[::-1] for size in image_sizes(statistics(stored))], options.dtype)
    columns = ("image_id", *COLUMNS) if image_id else COLUMNS
    return adapter.make_dataset(loader, columns, partial(_evaluation_batch, options, ids))


def _open_set(files: Sequence[str | os.PathLike[str]], is_training: bool) -> FileRecords:
    """The set that begins with `files[0]`, once it has been written."""
    if not files:
        raise UsageError("mindrecord_file is an empty list", "Name a set's first file.")
    wait_for(Path(files[0]))
    records = open_split(files[0], "train" if is_training else "val")
    names = [shard.name for shard in records.manifest.shards]
    if len(files) > 1 and sorted(Path(file).name for file in files) != sorted(names):
        raise UsageError(f"the files listed are not the set of {files[0]}", "Name only a set's first file.")
    if not records.labels.task.has_objects:
        raise UsageError(
            f"{records.name} holds {records.labels.task} records", "Convert with --task instance."
        )
    records.check_files()
    return records


def _evaluation_records(records: FileRecords, in_order: bool) -> Records:
    """The images without their objects. `in_order` says that the script tells them apart by order alone."""
    files = len(records.manifest.shards)
    if in_order and isinstance(records, ModelZooRecords) and files > 1:
        _log.warning(
            "%s is one of %d files that were filled at random, so its images are not in the JSON's order, "
            "which ModelZoo's eval.py relies on. Convert again with file_num=1.",
            records.name,
            files,
        )
    return without_objects(records)


def _image_ids(records: FileRecords) -> np.ndarray:
    """Each row's id in the annotation file: int32, or whatever wider type the ids need."""
    if isinstance(records, ModelZooRecords):
        lacks_ids = not records.has_ids
    else:  # Of ModelZoo's evaluation files, those without labels are those without ids.
        lacks_ids = records.manifest.source_format == "modelzoo" and unlabelled(records) > 0
    if lacks_ids:
        raise DataError(
            f"{records.name} comes from a ModelZoo converter that stored no image ids, so it cannot give "
            "the column image_id",
            "Delete the set, and let eval.py convert the annotations again.",
        )
    keys = records.column("key")
    if not records.record(0).key_is_number:
        return np.array(keys)
    ids = np.array(list(map(int, keys)))
    return ids.astype(np.int32) if np.abs(ids).max() < 2**31 else ids


def _training_records(records: Records, classes: Sequence[str] | None) -> Records:
    """The records, with labels that index `classes`."""
    if not classes:
        return records
    stored, wanted = list(records.labels.names[1:]), list(classes[1:])
    if stored == wanted[: len(stored)]:
        return records
    if not set(stored) & set(wanted):
        if stored == numbered_classes(len(stored)) and len(stored) <= len(wanted):
            return records  # ModelZoo's files hold only numbers.
        raise ConfigError(
            f"the {len(stored)} classes of {records.name} ({', '.join(stored[:3])}, ...) are not those of "
            "config.coco_classes",
            "List them there, after the background.",
        )
    labels = {name: label for label, name in enumerate(wanted, 1)}
    _log.warning(
        "%s has other classes than config.coco_classes, or another order. Labels follow the config. Left "
        "out, because it lacks them: %s. Without objects, because the records lack them: %s.",
        records.name,
        listed([name for name in stored if name not in labels]) or "none",
        listed([name for name in wanted if name not in stored]) or "none",
    )
    target = LabelSpace.of_names(records.labels.task, classes)
    table = [0, *(labels.get(name, DROPPED) for name in stored)]
    return Relabel(records, Relabelling(records.labels, target, table))


def _config_keys(options: Preprocessing, is_training: bool) -> dict[str, Any]:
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
