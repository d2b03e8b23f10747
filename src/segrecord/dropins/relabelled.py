"""Records with only the objects that a client knows, under the labels that it expects."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from segrecord.core.record import Record
from segrecord.store.records import Records

LEFT_OUT = -1


class Relabelled(Records):
    """Other records, with label n as `labels[n]`, and without their crowds unless `crowds`."""

    def __init__(self, records: Records, labels: Sequence[int], crowds: bool = True) -> None:
        super().__init__(records.path, records.manifest)
        self._records, self._labels, self._crowds = records, np.array(labels, np.int32), crowds

    def keys(self) -> list[str]:
        return self._records.keys()

    def check_shard(self, shard: int) -> None:
        self._records.check_shard(shard)

    def _read(self, shard: int, index: int) -> Record:
        record = self._records.record(self.rows_of(shard)[index])
        labels = self._labels[record.objects.labels]
        if not self._crowds:
            labels[record.objects.crowd] = LEFT_OUT
        return dataclasses.replace(record, objects=record.objects.relabelled(labels))
