"""A split of records, read by row number."""

from __future__ import annotations

import abc
import bisect
import itertools
import operator
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xxhash

from segrecord.core.errors import DataError
from segrecord.core.record import Record
from segrecord.core.tasks import Task
from segrecord.mindrecord import layout
from segrecord.store import manifest, schema
from segrecord.store.manifest import Manifest
from segrecord.store.sample import Sample
from segrecord.mindrecord.minddataset import OpenShards


class Records(abc.ABC):
    """A sequence of samples. `classes` and `videos` are public; the rest serves segrecord itself."""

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
        return Sample(self.record(row))

    def __iter__(self) -> Iterator[Sample]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"<Records {self.path}: {len(self):,} {self.task} samples>"

    def record(self, row: int) -> Record:
        """One row, checked but not decoded."""
        row = operator.index(row)
        if not -len(self) <= row < len(self):
            raise IndexError(f"{self.path} has {len(self):,} rows, and no row {row}")
        row %= len(self)
        shard = bisect.bisect_right(self._starts, row) - 1
        return self._read(shard, row - self._starts[shard])

    def rows_of(self, shard: int) -> range:
        return range(self._starts[shard], self._starts[shard + 1])

    def keys(self) -> list[str]:
        """Every row's key."""
        return [self.record(row).key for row in range(len(self))]

    def file_names(self) -> list[str]:
        """Every row's file name, as its source gives it."""
        return [self.record(row).file_name for row in range(len(self))]

    def image_hashes(self) -> list[str]:
        """For every row, 16 hexadecimal digits that are equal where the images are, byte for byte."""
        return [xxhash.xxh3_64_hexdigest(self.record(row).image.data) for row in range(len(self))]

    def through_minddataset(self) -> Records:
        """The same rows, fetched by `MindDataset[row]`. Records that have no files give themselves."""
        return self

    def present(self) -> list[list[int]]:
        """For every row, the classes that it has examples of."""
        rows = (self.record(row).objects for row in range(len(self)))
        return [sorted(set(objects.labels[~objects.crowd].tolist())) for objects in rows]

    def check_files(self) -> None:
        """Raise now if a shard is missing or cut short, rather than hours into a run."""
        for shard in range(len(self.manifest.shards)):
            self.check_shard(shard)

    def verify_shard(self, shard: int) -> None:
        """Raise `DataError` if any part of a shard is damaged."""
        self.check_shard(shard)
        for row in self.rows_of(shard):
            self.record(row)

    @abc.abstractmethod
    def check_shard(self, shard: int) -> None:
        """Raise `DataError` if a shard's files are not whole, at a cost that is small beside reading it."""

    @abc.abstractmethod
    def _read(self, shard: int, index: int) -> Record: ...


class StoredRecords(Records):
    """Records of our own schema."""

    def __init__(self, manifest_path: Path) -> None:
        self.folder = manifest_path.absolute().parent
        self.problems_path = problems_path(manifest_path.absolute())
        path = manifest_path.parent if manifest_path.name == manifest.NAME else manifest_path
        super().__init__(path, manifest.read(manifest_path))
        self._files = [self.folder / shard.name for shard in self.manifest.shards]
        self._open = OpenShards(list(schema.SCHEMA), len(self._files))
        self._seals: dict[int, np.ndarray] = {}  # of the shards that have been checked

    def keys(self) -> list[str]:
        return self._indexed("key")

    def present(self) -> list[list[int]]:
        return [list(map(int, labels.split())) for labels in self._indexed("present")]

    def check_shard(self, shard: int) -> None:
        if shard in self._seals:
            return
        file, expected = self._files[shard], self.manifest.shards[shard]
        with self._reading(shard):
            size = file.stat().st_size
            if size != expected.bytes:
                raise self._damaged(shard, f"it has {size:,} bytes and should have {expected.bytes:,}")
            if layout.digest(file) != expected.digest:
                raise self._damaged(shard, "it or its .db file is not the one that was written")
            self._seals[shard] = layout.blob_seals(file)

    def verify_shard(self, shard: int) -> None:
        super().verify_shard(shard)
        with self._reading(shard):
            if layout.file_hash(self._files[shard]) != self.manifest.shards[shard].file_hash:
                raise self._damaged(shard, "its rows are whole, but the bytes between them have changed")

    def _read(self, shard: int, index: int) -> Record:
        self.check_shard(shard)
        start, size, expected = self._seals[shard][index].tolist()
        with self._reading(shard):
            if layout.blob_hash(self._files[shard], start, size) != expected:
                raise self._damaged(shard, f"its row {index} fails its checksum")
        try:
            row = self._open.read(self._files[shard], index)
        except (RuntimeError, ValueError, MemoryError) as error:
            raise self._damaged(shard, f"MindSpore cannot read its row {index}") from error
        if schema.checksum(row, self.manifest.shards[shard].number, index) != row["checksum"]:
            raise self._damaged(shard, f"its row {index} ('{row['key']}') fails its checksum")
        return schema.from_row(row)

    def _indexed(self, field: str) -> list[str]:
        self.check_files()
        return [value for file in self._files for (value,) in layout.query(file, f"{field}_0")]

    @contextmanager
    def _reading(self, shard: int) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise self._damaged(shard, f"{Path(error.filename).name} is missing") from None
        except (OSError, sqlite3.Error) as error:
            raise DataError(
                f"cannot read shard {self._files[shard]}: {error}. Check its permissions and the disk, or "
                "convert again with --overwrite."
            ) from None

    def _damaged(self, shard: int, cause: str) -> DataError:
        return DataError(
            f"shard {self._files[shard]} is damaged: {cause}. Restore the shard and its .db file under "
            "these names, or convert again with --overwrite."
        )


def problems_path(manifest_path: Path) -> Path:
    """Where the list of repairs and skipped items lies."""
    return manifest_path.with_name(manifest_path.name.removesuffix(manifest.NAME) + "problems.jsonl")
