"""The work on one shard: the unit that is run in a worker, here or on a cluster, and that is resumed."""

from __future__ import annotations

import itertools
import shutil
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion import images, labels
from segrecord.conversion.classes import SplitClasses
from segrecord.conversion.orientation import Turns
from segrecord.core.bands import BandStatistics, added
from segrecord.core.files import storable
from segrecord.core.labels import DROPPED
from segrecord.core.limits import MAX_PIXELS, MAX_ROW_BYTES
from segrecord.core.problems import BadItem, Kind, Problem, Report, errors_in
from segrecord.core.record import NO_OBJECTS, Objects, Record
from segrecord.formats.text_files import encoded_as
from segrecord.mindrecord.writer import ledger_hash
from segrecord.sources.base import Item, Labels
from segrecord.store import codecs, schema, statistics, tile_files
from segrecord.store.manifest import Statistics
from segrecord.store.writer import ShardWriter


@dataclass(frozen=True)
class ShardTask:
    number: int
    items: Sequence[Item]
    origin: Path  # the split's annotation file or folder
    classes: SplitClasses
    options: ConvertOptions
    may_stop: bool  # see `SplitPlan`
    form: images.Form
    digest: str = ""  # of all the above, and of the state of the items' files
    target: Path | None = None  # The shard is written in a new folder beside this path. None only checks.
    dry_run: bool = False
    imageless: bool = False  # The items have no images, and only their labels are checked.
    exif_of_set: str | None = None  # see `Turns.of_set`


class Outcome(msgspec.Struct):
    """What came of a task."""

    digest: str
    folder: str = ""  # where the worker left the shard, within the staging folder; empty if it wrote none
    ledger_hash: str = ""  # see `mindrecord.writer.is_intact`
    tile_hash: str = ""  # of its file of tiles, if it has one
    rows: int = 0
    problems: list[Problem] = []
    statistics: Statistics = msgspec.field(default_factory=Statistics)
    band_statistics: list[BandStatistics] = []
    unused: int = 0  # objects of items whose image is bad or lost
    painted: int = 0  # objects that became label maps
    videos: dict[str, int] = {}
    other_classes: int = 0  # objects left out because their class was not chosen
    tiled_jpegs: int = 0
    images: dict[str, str] = {}  # each image's hash: its file name
    turns: Turns = msgspec.field(default_factory=Turns)


def run_task(task: ShardTask, stream: Iterable[Item] = ()) -> Outcome:
    """Check the task's items and then those of `stream`, one at a time, and write those that can be used."""
    outcome, items = Outcome(task.digest, turns=Turns(task.exif_of_set)), itertools.chain(task.items, stream)
    if task.target is None:
        _fill(task, items, outcome, None)
        return outcome
    # A folder of its own, because a worker that was given up for dead may still be writing.
    folder = task.target.with_name(f"work-{uuid.uuid4().hex[:12]}")
    folder.mkdir()
    try:
        with ShardWriter(folder / task.target.name, task.number) as writer:
            _fill(task, items, outcome, writer)
        outcome.ledger_hash, outcome.folder = ledger_hash(folder / task.target.name), folder.name
        outcome.tile_hash = tile_files.state(folder / task.target.name)[1]
    finally:
        if not outcome.folder:
            shutil.rmtree(folder, ignore_errors=True)
    return outcome


def _fill(task: ShardTask, items: Iterable[Item], outcome: Outcome, writer: ShardWriter | None) -> None:
    tiles = tile_files.TileWriter(None) if writer is None else writer.tiles
    for item in items:
        report, checked, row = Report(), None, None
        with report.item(item.image_file, f"image {item.key}"):
            if not task.imageless:
                checked = images.read_image(
                    item, task.options, report, outcome.turns, task.may_stop, task.form, tiles
                )
        with report.item(item.image_file, f"image {item.key}"):
            if checked is None:
                _check_labels_alone(item, task, outcome, report)
            else:
                row = _row(item, checked, task, outcome, report)
        # Nothing was repaired in an item that is left out, but a dry run tells what would be.
        outcome.problems += report.problems if row or task.dry_run else errors_in(report.problems)
        if row is None:
            continue
        if writer is not None:
            writer.add_row(row)
        outcome.rows += 1
        if row["video"]:
            outcome.videos[row["video"]] = outcome.videos.get(row["video"], 0) + 1


def _check_labels_alone(item: Item, task: ShardTask, outcome: Outcome, report: Report) -> None:
    """So that one run tells of everything, objects are checked at their stated size even with no image."""
    drawn = task.classes.labels.task.has_objects or task.classes.painted
    if drawn and item.size and item.size[0] * item.size[1] <= MAX_PIXELS:
        outcome.unused += len(_read_labels(item, item.size, task, report)[1])


def _read_labels(
    item: Item, size: tuple[int, int], task: ShardTask, report: Report
) -> tuple[Labels, Objects, np.ndarray | None, dict[int, int]]:
    """The labels as read; then, once checked, the objects, the label map and its pixels of each class."""
    label_file = item.labels.files[0] if item.labels and item.labels.files else task.origin
    objects, label_map, space = NO_OBJECTS, None, task.classes.labels
    pixels: dict[int, int] = {}
    with report.file(label_file):
        with encoded_as(task.options.encoding):
            read = item.labels.read(*size, report) if item.labels else Labels()
        if read.objects:
            objects = labels.check_objects(read.objects, size, task.classes, task.options.clear_crowd, report)
            if item.labels and item.labels.files:  # Those of a whole split are counted in `results`.
                labels.refuse_misread(len(read.objects), report)
        if task.classes.painted and item.labels:
            label_map, pixels = labels.paint(
                objects, read.layered, size, space.ignore, task.classes.uncovered
            )
        elif read.label_map is not None:
            label_map, pixels = labels.check_label_map(read.label_map, size, task.classes, item.key)
        elif space.task.has_tracks:
            label_map = np.full(size, space.ignore, np.int32)
    return read, objects, label_map, pixels


def _row(
    item: Item, checked: images.CheckedImage, task: ShardTask, outcome: Outcome, report: Report
) -> dict[str, Any]:
    read, objects, label_map, pixels = _read_labels(item, (checked.height, checked.width), task, report)
    if task.classes.painted:
        outcome.painted += len(objects)
        objects = NO_OBJECTS
    space, relabelling = task.classes.labels, task.classes.relabelling
    tiled_image = codecs.is_tiled(checked.image.codec)
    # Any other label map takes a small share of a crop's time, and decodes faster as one frame.
    tiled = tiled_image or checked.height * checked.width > codecs.LARGE_PIXELS
    record = Record(
        key=storable(item.key),
        height=checked.height,
        width=checked.width,
        image=checked.image,
        key_is_number=item.key_is_number,
        file_name=storable(item.file_name),
        orientation=checked.orientation,
        video=storable(item.video),
        frame=item.frame,
        labelled=item.labels is not None,
        label_map=None if label_map is None else codecs.encode_label_map(label_map, tiled),
        objects=objects,
        negative_labels=tuple(relabelling.kept(item.negative_labels)),
        non_exhaustive_labels=tuple(relabelling.kept(item.non_exhaustive_labels)),
        crowds=labels.check_crowds(read.crowds, checked.width, task.classes) if read.crowds else NO_OBJECTS,
        void=read.void,
        bands=checked.bands,
        no_data=checked.no_data,
        georeference=checked.georeference,
    )
    counts = statistics.of_record(record, space.task, space.ignore, pixels, checked.source_bytes)
    row = schema.to_row(record, sorted(counts.class_images), checked.source_hash, checked.tiles_start)
    if schema.row_bytes(row) > MAX_ROW_BYTES:
        cause = f"it takes {schema.row_bytes(row):,} bytes, and the limit for a row is {MAX_ROW_BYTES:,}"
        raise BadItem(Kind.OVER_LIMIT, cause)
    outcome.statistics.add(counts)
    outcome.band_statistics = added(outcome.band_statistics, checked.statistics)
    outcome.tiled_jpegs += tiled_image and checked.from_jpeg
    outcome.images.setdefault(checked.source_hash, record.file_name)
    outcome.other_classes += sum(
        int(relabelling.table[draft.label]) == DROPPED
        for draft in read.objects
        if draft.label not in task.classes.unknown
    )
    return row
