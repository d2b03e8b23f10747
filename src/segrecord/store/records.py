"""A split of records, read by row number."""

from __future__ import annotations

import abc
import bisect
import itertools
import operator
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from segrecord.core.errors import UsageError
from segrecord.core.record import Record
from segrecord.core.tasks import Task
from segrecord.store import codecs, manifest
from segrecord.store.manifest import Manifest
from segrecord.store.sample import Sample


class _NotARow(UsageError, TypeError):
    """It is a TypeError too, as a list's would be."""


class Records(abc.ABC):
    """A sequence of samples. `classes`, `videos` and `to_minddataset` are public; the rest is internal."""

    problems_path: Path | None = None  # the list of repairs and skipped items, where there is one

    def __init__(self, path: Path, description: Manifest) -> None:
        self.path = path  # what to call the records in a message
        self.manifest = description
        self.task: Task = description.task
        self.classes: list[str] = list(description.classes)
        ends = itertools.accumulate(video.frames for video in description.videos)
        self.videos: dict[str, range] = {
            video.name: range(end - video.frames, end) for video, end in zip(description.videos, ends)
        }
        self._starts = [0, *itertools.accumulate(shard.rows for shard in description.shards)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, row: int) -> Sample:
        try:
            row = operator.index(row)
        except TypeError:
            raise _NotARow(
                f"records take one row number, as in records[0], and not {reprlib.repr(row)}. For several "
                "samples, or to find one by its key, loop over the records."
            ) from None
        return Sample(codecs.loaded(self.record(row)))

    def __iter__(self) -> Iterator[Sample]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"<Records {self.path}: {len(self):,} {self.task} samples>"

    def record(self, row: int) -> Record:
        """One row, checked but not decoded. Its tiles are read and checked when they are decoded."""
        return self._read(*self._place(row))

    def rows_of(self, shard: int) -> range:
        return range(self._starts[shard], self._starts[shard + 1])

    def keys(self) -> list[str]:
        """Every row's key."""
        return [record.key for record in self._each_record()]

    def file_names(self) -> list[str]:
        """Every row's file name, as its source gives it."""
        return [record.file_name for record in self._each_record()]

    def image_hashes(self) -> list[str]:
        """For every row, 16 hexadecimal digits that are equal where the images are, byte for byte."""
        return [image_hash(bytes(record.image.data)) for record in self._each_record()]

    def image_sizes(self) -> np.ndarray:
        """int64 [rows, 2]: every row's height and width."""
        sizes = [(record.height, record.width) for record in self._each_record()]
        return np.array(sizes, np.int64).reshape(-1, 2)

    def present(self) -> list[list[int]]:
        """For every row, the classes that it has examples of."""
        rows = (record.objects for record in self._each_record())
        return [sorted(set(objects.labels[~objects.crowd].tolist())) for objects in rows]

    def through_minddataset(self) -> Records:
        """The same rows, fetched by `MindDataset[row]`. Records that have no files give themselves."""
        return self

    def to_minddataset(self, **options: Any) -> Any:
        """A MindDataset of the records' files, made with these options and mapped to decoded samples."""
        raise UsageError(f"{self.path} is not one set of MindRecord files. Use `segrecord.open` on a split.")

    def check_files(self) -> None:
        """Raise now if a shard is missing or cut short, rather than hours into a run."""
        for shard in range(len(self.manifest.shards)):
            self.check_shard(shard)

    def verify_shard(self, shard: int) -> None:
        """Raise `DataError` if any part of a shard is damaged."""
        self.check_shard(shard)
        for row in self.rows_of(shard):
            codecs.loaded(self.record(row))

    @abc.abstractmethod
    def check_shard(self, shard: int) -> None:
        """Raise `DataError` if a shard's files are not whole, at a cost that is small beside reading it."""

    @abc.abstractmethod
    def _read(self, shard: int, index: int) -> Record: ...

    def _place(self, row: int) -> tuple[int, int]:
        """A row's shard, and its index there."""
        row, starts = operator.index(row), self._starts
        if not -starts[-1] <= row < starts[-1]:
            raise IndexError(f"{self.path} has {len(self):,} rows, and no row {row}")
        row %= starts[-1]
        shard = bisect.bisect_right(starts, row) - 1
        return shard, row - starts[shard]

    def _each_record(self) -> Iterator[Record]:
        return map(self.record, range(len(self)))


def image_hash(file_bytes: bytes | memoryview) -> str:
    """Stored in records, and what a holdout is chosen by, so it never changes."""
    return xxhash.xxh3_64_hexdigest(file_bytes)


def problems_path(manifest_path: Path) -> Path:
    """Where the list of repairs and skipped items lies."""
    return manifest_path.with_name(manifest_path.name.removesuffix(manifest.NAME) + "problems.jsonl")
