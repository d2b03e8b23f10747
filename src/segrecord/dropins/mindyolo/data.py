"""From MindYOLO's `dataset_path` to records."""

from __future__ import annotations

import logging
import os
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Union

from segrecord.config import Config
from segrecord.config.typed import build
from segrecord.core.errors import DataError, UsageError
from segrecord.core.labels import LabelSpace, Relabelling
from segrecord.dropins.mindyolo import image_lists
from segrecord.store.manifest import Shard
from segrecord.store.opening import holds_records
from segrecord.store.records import Records
from segrecord.views.view import Member, View, open_view
from segrecord.views.wrappers import Relabel, without_objects

Paths = Union[str, os.PathLike, Sequence[Union[str, os.PathLike]]]

# The stages of a run share one source, so that labels are checked once and one cache serves them all.
_open: weakref.WeakValueDictionary[Hashable, YoloData] = weakref.WeakValueDictionary()

_log = logging.getLogger("segrecord")


@dataclass
class YoloData:
    """What one `dataset_path` holds. The stages of a run share it."""

    whole: Records
    view: View  # what a loader reads: no crowds, since YOLO has none, and no objects at all in evaluation
    converted: bool
    shards: list[Shard]  # of converted records, to tell them from earlier ones at the same path
    boxes_only: Path | None  # the first label file with an object that has no polygon


def open_data(dataset_path: Paths, training: bool) -> YoloData:
    listed = [dataset_path] if isinstance(dataset_path, (str, os.PathLike)) else dataset_path
    if not listed or not all(listed):
        raise UsageError("dataset_path is empty", "Name records, a list of images or a folder of images.")
    paths, mode = [Path(path) for path in listed], "train" if training else "eval"
    for path in paths:
        if not path.exists():
            raise DataError(f"{path} does not exist", "Check train_set and val_set in the config.")
    converted = list(map(holds_records, paths))
    if any(converted) != all(converted):
        raise UsageError(
            "dataset_path mixes records with images", "Convert the rest with `segrecord convert`."
        )

    whole: Records
    shards: list[Shard] = []
    if converted[0]:
        opened = open_view(build(Config, {"records": list(map(str, paths))}), mode)
        whole = opened.records
        shards = [shard for stored in opened.stored for shard in stored.manifest.shards]
        if not whole.labels.task.has_objects:
            raise UsageError(
                f"{whole.name} holds {whole.labels.task} records", "Convert with --task instance."
            )
        state: Hashable = tuple(shards)
    else:
        images = image_lists.list_images(paths)
        state = image_lists.fingerprint(images)
    key = tuple(path.resolve() for path in paths), mode, state
    if source := _open.get(key):
        return source

    boxes_only = None
    if not converted[0]:
        whole = listing = image_lists.ListedImages(paths[0], images, labelled=training)
        boxes_only = listing.boxes_only
    view = View([Member(_without_crowds(whole) if training else without_objects(whole))], Config(), mode)
    if converted[0]:
        _warn_of_other_classes(whole)
    _open[key] = source = YoloData(whole, view, converted[0], shards, boxes_only)
    return source


def _without_crowds(records: Records) -> Records:
    target = LabelSpace.of_names(records.labels.task, records.labels.names)
    return Relabel(records, Relabelling(records.labels, target, range(len(target.names))), keep_crowds=False)


def _warn_of_other_classes(records: Records) -> None:
    """MindYOLO knows classes by number alone, so records that were converted apart must number them alike."""
    for other in [source.whole for source in _open.values() if source.converted]:
        for number, (mine, theirs) in enumerate(zip(records.labels.names[1:], other.labels.names[1:])):
            if mine != theirs:
                _log.warning(
                    "class %d is %r in %s but %r in %s, so a model that is trained on one is scored wrongly "
                    "on the other. Convert both with the same --classes A,B,..., which sets their order.",
                    number,
                    mine,
                    records.name,
                    theirs,
                    other.name,
                )
                return
