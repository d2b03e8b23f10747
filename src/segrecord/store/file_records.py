"""Records that are a set of MindRecord files, and the two ways to read those through MindDataset."""

from __future__ import annotations

import abc
import copy
import functools
import itertools
import operator
from typing import Any

import numpy as np

from segrecord.core.errors import UsageError
from segrecord.core.record import Record
from segrecord.mindrecord import minddataset
from segrecord.mindrecord.reader import File
from segrecord.store.records import Records
from segrecord.store.sample import Sample

# The columns of `to_minddataset`, and the attributes of a sample that they hold.
_OBJECT_COLUMNS = {"image": "image", "box": "boxes", "label": "labels", "crowd": "crowd", "mask": "masks"}
_MAP_COLUMNS = {"image": "image", "label_map": "label_map"}
_OF_THE_WHOLE = ("sampler", "num_samples")


class FileRecords(Records):
    """Each shard is a file."""

    _by_minddataset = _lengths_checked = False

    def check_shard(self, shard: int) -> None:
        self._file(shard)

    def through_minddataset(self) -> Records:
        records = copy.copy(self)
        records._by_minddataset = True
        return records

    def to_minddataset(self, **options: Any) -> Any:
        for name in ("dataset_files", "columns_list", "padded_sample"):
            if name in options:
                raise UsageError(
                    f"to_minddataset takes no {name}. Use `project` to choose among its columns."
                )
        files = [self._file(shard) for shard in range(len(self.manifest.shards))]
        stored = list(files[0].header.schema.columns)
        # MindDataset opens files together only if their headers have one size. In format version 1, the
        # last shard's may be smaller.
        groups = itertools.groupby(filter(len, files), lambda file: file.header.header_size)
        sets = [[file.path for file in group] for _, group in groups]
        if len(sets) > 1 and any(options.get(name) is not None for name in _OF_THE_WHOLE):
            raise UsageError(
                f"MindDataset cannot open the shards of {self.path} together, so it takes no "
                f"{' or '.join(_OF_THE_WHOLE)}. Convert again with --overwrite."
            )
        if not self._lengths_checked:  # A row's checksum is met only after MindSpore has parsed the row.
            for file in files:
                file.check_lengths()
            self._lengths_checked = True
        parts = [minddataset.open_dataset(paths, stored, **options) for paths in sets]
        columns = _OBJECT_COLUMNS if self.task.has_objects else _MAP_COLUMNS
        decode = functools.partial(self._decoded, stored, list(columns.values()))
        return functools.reduce(operator.add, parts).map(decode, stored, list(columns))

    def _read(self, shard: int, index: int) -> Record:
        file = self._file(shard)
        if not self._by_minddataset:
            return self._record(file.row(index), shard, index)
        file.check_row(index)
        row = minddataset.fetch(file, index)
        self._check_fetched(row, shard, index)
        return self._record(row, shard, index)

    def _decoded(
        self, stored: list[str], attributes: list[str], *values: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        sample = Sample(self._unplaced_record(dict(zip(stored, map(minddataset.plain, values)))))
        if self.task.has_label_map and sample.label_map is None:
            sample = sample.replace(label_map=np.full(sample.image.shape[:2], self.manifest.void, np.int32))
        return tuple(getattr(sample, name) for name in attributes)

    def _scalars(self, name: str) -> list[Any]:
        return [
            value for shard in range(len(self.manifest.shards)) for value in self._file(shard).scalars(name)
        ]

    def _check_fetched(self, row: dict[str, Any], shard: int, index: int) -> None:
        """Raise `DataError` if MindDataset has given something other than this row."""

    @abc.abstractmethod
    def _file(self, shard: int) -> File: ...

    @abc.abstractmethod
    def _record(self, row: dict[str, Any], shard: int, index: int) -> Record: ...

    @abc.abstractmethod
    def _unplaced_record(self, row: dict[str, Any]) -> Record:
        """For a row that comes in MindDataset's own order, and has not been checked."""
