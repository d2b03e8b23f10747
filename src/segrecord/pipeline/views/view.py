"""The records that one mode of a config reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from segrecord.config import Config
from segrecord.core.errors import ConfigError
from segrecord.core.record import Record
from segrecord.store.opening import open_split
from segrecord.store.records import Records


def open_view(config: Config, mode: str) -> View:
    """The records that `config` names for 'train' or 'eval'."""
    if config.records is None:
        where = f"{config.path}: " if config.path else ""
        raise ConfigError(f"{where}the key 'records' is not set. Name the converted folder there.")
    records = open_split(config.records, getattr(config, mode).split)
    records.check_files()
    return View.of(records, config, mode)


class View(Records):
    """Records, shaped by a config. `repeats` says how often each row occurs in a training epoch."""

    def __init__(self, records: Records) -> None:
        super().__init__(records.path, records.manifest)
        self.whole = records
        self.repeats = np.ones(len(records))

    @classmethod
    def of(cls, records: Records, config: Config, mode: str) -> View:
        """A view of `records`, which stand in for the config's."""
        return records if isinstance(records, View) else cls(records)

    def window(self, row: int) -> tuple[int, int, int, int] | None:
        """x0, y0, x1, y1 of a tile in `record(row)`, or None for a whole image."""
        return None

    def whole_row(self, row: int) -> int:
        """The row of `whole` that this row is cut from."""
        return row

    def through_minddataset(self) -> View:
        """The same view, with its rows fetched by MindDataset."""
        records: Any = self.whole
        return View(records.through_minddataset())

    def record(self, row: int) -> Record:
        return self.whole.record(row)

    def keys(self) -> list[str]:
        return self.whole.keys()

    def present(self) -> list[list[int]]:
        return self.whole.present()

    def check_shard(self, shard: int) -> None:
        self.whole.check_shard(shard)

    def _read(self, shard: int, index: int) -> Record:
        return self.record(self.rows_of(shard)[index])
