"""One set's share of a view."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec
import numpy as np

from segrecord.core.record import Record
from segrecord.pipeline.views.relabelling import Relabelling
from segrecord.store.manifest import Shard, Video
from segrecord.store.records import Records

T = TypeVar("T")


@dataclass(frozen=True)
class Member:
    records: Records
    name: str = ""
    repeat: float = 1.0
    rows: np.ndarray | None = None  # those of `records` that are in the view, rising; None for all
    relabelling: Relabelling | None = None
    prefix: str = ""  # for keys and the names of videos, where two sets share some

    def __len__(self) -> int:
        return len(self.records if self.rows is None else self.rows)

    @property
    def unchanged(self) -> bool:
        return self.rows is None and self.relabelling is None and not self.prefix

    def record(self, index: int) -> Record:
        record = self.records.record(index if self.rows is None else self.rows[index])
        if self.relabelling:
            record = self.relabelling.apply(record)
        if self.prefix:
            video = record.video and self.prefix + record.video
            record = dataclasses.replace(
                record, key=self.prefix + record.key, key_is_number=False, video=video
            )
        return record

    def chosen(self, values: Sequence[T]) -> list[T]:
        """Of one value for each row of `records`, those of the view's rows."""
        return list(values) if self.rows is None else [values[row] for row in self.rows.tolist()]

    def shards(self) -> list[Shard]:
        """Those of `records`, each with the rows that are in the view and their share of the bytes."""
        shards = self.records.manifest.shards
        counts = (self._count(self.records.rows_of(shard)) for shard in range(len(shards)))
        return [
            msgspec.structs.replace(shard, rows=rows, bytes=shard.bytes * rows // max(shard.rows, 1))
            for shard, rows in zip(shards, counts)
        ]

    def videos(self) -> list[Video]:
        videos = self.records.videos.items()
        return [Video(self.prefix + name, len(rows)) for name, rows in videos if self._count(rows)]

    def labels(self, stored: Iterable[int]) -> list[int]:
        """The view's labels for these of `records`."""
        return self.relabelling.kept(stored) if self.relabelling else list(stored)

    def present(self) -> list[list[int]]:
        return list(map(self.labels, self.chosen(self.records.present())))

    def _count(self, rows: range) -> int:
        """How many of these rows of `records` are in the view."""
        if self.rows is None:
            return len(rows)
        first, end = self.rows.searchsorted([rows.start, rows.stop]).tolist()
        return end - first
