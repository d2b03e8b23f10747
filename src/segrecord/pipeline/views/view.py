"""The records that one mode of a config reads."""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import xxhash

from segrecord.config import Config
from segrecord.config.experiment import TileOptions
from segrecord.core.errors import ConfigError, DataError
from segrecord.core.limits import MAX_EPOCH_SAMPLES
from segrecord.core.record import Record
from segrecord.pipeline.views import counting, holdout
from segrecord.pipeline.views.classes import ClassTable
from segrecord.pipeline.views.members import Member
from segrecord.pipeline.views.tiles import Grid, Window
from segrecord.store.records import Records

T = TypeVar("T")


class View(Records):
    """The rows of one or more sets, end to end, with the classes of a config.

    Its manifest describes these rows, and has a shard for each shard of its sets.
    """

    def __init__(self, members: Sequence[Member], **fields: Any) -> None:
        """`fields` are those of the manifest that differ from the first set's."""
        self.members = list(members)
        self.warnings: list[str] = []
        self.repeats = np.repeat([each.repeat for each in members], list(map(len, members)))  # in training
        self._shards = [
            (n, s) for n, each in enumerate(members) for s in range(len(each.records.manifest.shards))
        ]
        first = members[0].records
        self._as_stored = len(members) == 1 and members[0].unchanged
        if not self._as_stored:
            fields.update(
                shards=[shard for each in members for shard in each.shards()],
                videos=[video for each in members for video in each.videos()],
                statistics=counting.LazyStatistics(members),
                problems=dict(sum((Counter(each.records.manifest.problems) for each in members), Counter())),
                warnings=[warning for each in members for warning in each.records.manifest.warnings],
            )
        path = first.path if len(members) == 1 else Path(f"{first.path} (with {len(members) - 1:,} more)")
        super().__init__(path, msgspec.structs.replace(first.manifest, **fields))
        self._firsts = np.cumsum([0, *map(len, members)]).tolist()

    @staticmethod
    def of(records: Records, config: Config, mode: str) -> View:
        """A view of `records`, which stand in for the config's. A view is left as it is."""
        return (
            records if isinstance(records, View) else View.shaped([Member(records)], [records], config, mode)
        )

    @staticmethod
    def shaped(members: Sequence[Member], sets: Sequence[Records], config: Config, mode: str) -> View:
        """With `classes`, `holdout` and `tiles` applied. `sets` are all whose classes count."""
        table, read = ClassTable(sets, config), [each.records for each in members]
        fields, clash = table.fields(read), len(members) > 1 and _names_clash(read)
        members = [
            dataclasses.replace(
                each, relabelling=table.relabelling(each.records.manifest), prefix=f"{each.name}/" * clash
            )
            for each in members
        ]
        if config.holdout:
            members = _side(members, config, mode)
            fields.update({} if mode == "train" else {"split": "holdout"})
        view, tiles = View(members, **fields), getattr(config, mode).tiles
        if tiles:
            view = Tiles(view, tiles, f"{config.where}{mode}.tiles")
        if view.repeats.sum() > MAX_EPOCH_SAMPLES:
            raise ConfigError(
                f"{config.where}records gives {view.repeats.sum():,.0f} samples an epoch, and the limit is "
                f"{MAX_EPOCH_SAMPLES:,}. Lower repeat."
            )
        view.warnings = [warning for warning in map(table.warning, read) if warning]
        if mode == "train" and view.task.has_objects and not config.train.skip_empty:
            view.warnings += _unlabelled_warnings(members)
        return view

    @property
    def whole(self) -> View:
        """The same images, not cut into tiles."""
        return self

    def whole_row(self, row: int) -> int:
        """The row of `whole` that this row is cut from."""
        return row

    def window(self, row: int) -> Window | None:
        """x0, y0, x1, y1 of a tile in `record(row)`, which is the whole image. None without tiles."""
        return None

    @cached_property
    def digest(self) -> str:
        """Differs between views whose rows differ in kind, order or weight. Empty for one set as stored."""
        if self._as_stored and self.members[0].repeat == 1:
            return ""
        rows = [(each.repeat, each.chosen(each.records.keys())) for each in self.members]
        return xxhash.xxh3_64_hexdigest(ascii(rows).encode())

    def through_minddataset(self) -> View:
        view = copy.copy(self)
        view.members = [
            dataclasses.replace(each, records=each.records.through_minddataset()) for each in self.members
        ]
        return view

    def record(self, row: int) -> Record:
        return self.members[0].records.record(row) if self._as_stored else super().record(row)

    def keys(self) -> list[str]:
        return [each.prefix + key for each in self.members for key in each.chosen(each.records.keys())]

    def file_names(self) -> list[str]:
        return self._gathered(lambda records: records.file_names())

    def image_hashes(self) -> list[str]:
        return self._gathered(lambda records: records.image_hashes())

    def image_sizes(self) -> np.ndarray:
        return np.array(self._gathered(lambda records: records.image_sizes().tolist())).reshape(-1, 2)

    def present(self) -> list[list[int]]:
        return [labels for each in self.members for labels in each.present()]

    def check_shard(self, shard: int) -> None:
        member, own = self._shards[shard]
        self.members[member].records.check_shard(own)

    def _read(self, shard: int, index: int) -> Record:
        member = self._shards[shard][0]
        return self.members[member].record(self._starts[shard] + index - self._firsts[member])

    def _gathered(self, values: Callable[[Records], Sequence[T]]) -> list[T]:
        return [value for each in self.members for value in each.chosen(values(each.records))]


class Tiles(View):
    """Each tile of each image is a row."""

    def __init__(self, whole: View, options: TileOptions, key: str) -> None:
        if whole.task.has_tracks:
            raise ConfigError(
                f"{key} is for single images, and {whole.path} holds videos. Use the step crop."
            )
        self._whole, self._options, self._grid = whole, options, Grid(whole.image_sizes(), options)
        if excess := self._grid.excess():
            raise ConfigError(f"{key} cuts {excess}. Make the tiles larger, or their overlap smaller.")
        starts, shards = self._grid.starts.tolist(), whole.manifest.shards
        spans = map(whole.rows_of, range(len(shards)))
        cut = [
            msgspec.structs.replace(shard, rows=starts[rows.stop] - starts[rows.start])
            for shard, rows in zip(shards, spans)
        ]
        self._statistics = counting.LazyStatistics(whole.members, self._grid)
        manifest = msgspec.structs.replace(whole.manifest, shards=cut, statistics=self._statistics)
        Records.__init__(self, whole.path, manifest)
        self.members, self.warnings = whole.members, []
        self.repeats = whole.repeats.repeat(np.diff(starts))

    @property
    def whole(self) -> View:
        return self._whole

    def whole_row(self, row: int) -> int:
        return self._grid.image(range(len(self))[row])

    def window(self, row: int) -> Window:
        return self._grid.window(range(len(self))[row])

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(f"{self._whole.digest} {dataclasses.astuple(self._options)}".encode())

    def through_minddataset(self) -> View:
        view = copy.copy(self)
        view._whole = self._whole.through_minddataset()
        return view

    def record(self, row: int) -> Record:
        return self._whole.record(self.whole_row(row))

    def keys(self) -> list[str]:
        return self._for_each_tile(self._whole.keys())

    def present(self) -> list[list[int]]:
        return self._statistics.present()

    def check_shard(self, shard: int) -> None:
        self._whole.check_shard(shard)

    def _read(self, shard: int, index: int) -> Record:
        return self.record(self._starts[shard] + index)

    def _gathered(self, values: Callable[[Records], Sequence[T]]) -> list[T]:
        return self._for_each_tile(self._whole._gathered(values))

    def _for_each_tile(self, values: Sequence[T]) -> list[T]:
        return [
            value for value, tiles in zip(values, np.diff(self._grid.starts).tolist()) for _ in range(tiles)
        ]


def _names_clash(sets: Sequence[Records]) -> bool:
    """Whether two sets share a key or a video's name. Those must be unique in a view, as in a split."""
    keys = [key for records in sets for key in records.keys()]  # noqa: SIM118
    videos = [name for records in sets for name in records.videos]
    return len(set(keys)) < len(keys) or len(set(videos)) < len(videos)


def _unlabelled_warnings(members: Sequence[Member]) -> list[str]:
    """Where no image has labels, the loader refuses the view."""
    counts = [(each.records, each.records.manifest.statistics.unlabelled) for each in members if each.repeat]
    return [
        f"{records.path} has no labels for {count:,} of its {len(records):,} images, so whatever they show "
        "is taught as background. Label them, leave them out, or set train.skip_empty."
        for records, count in counts
        if count and any(unlabelled < len(each) for each, unlabelled in counts)
    ]


def _side(members: Sequence[Member], config: Config, mode: str) -> list[Member]:
    scores = holdout.scores([each.records for each in members])
    rows = [np.flatnonzero((each < config.holdout) != (mode == "train")) for each in scores]
    if not sum(map(len, rows)):
        every, verb = np.concatenate(scores), "train" if mode == "train" else "evaluate"
        raise DataError(
            f"{config.where}holdout: {config.holdout:g} leaves none of the {len(every):,} samples of "
            f"{members[0].records.path} to {verb} on. {holdout.remedy(every)}"
        )
    return [dataclasses.replace(each, rows=own) for each, own in zip(members, rows)]
