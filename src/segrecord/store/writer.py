"""Writing one shard."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from segrecord.mindrecord import checksums, pages
from segrecord.mindrecord.writer import Writer
from segrecord.store import codecs, schema
from segrecord.store.codecs import tiles
from segrecord.store.manifest import Shard

_WORTH_A_READ = 2**16  # Fewer bytes of tiles than this are read with their row.


class PageTooSmall(Exception):
    """A row needs a page of at least `args[0]` bytes."""


class ShardWriter:
    """Takes rows in order. The shard is whole only after `finish`, and the caller syncs it to the disk."""

    def __init__(self, path: Path, number: int, page_size: int, header_size: int) -> None:
        self._path, self._number, self._page_size = path, number, page_size
        columns = schema.CURRENT.columns
        self._writer = Writer(path, columns, "segrecord", page_size, 1, header_size, schema.INDEXED)
        self._heads: list[dict[str, int]] = []
        self._waiting: list[dict[str, Any]] = []
        self._waiting_bytes = self._waiting_scalars = 0

    def add(self, row: dict[str, Any]) -> None:
        """Add a row from `schema.to_row`."""
        row = {**row, "checksum": schema.CURRENT.checksum(row, self._number, len(self._heads))}
        size, scalars = schema.row_bytes(row), schema.scalar_bytes(row)
        if max(size, scalars) > self._page_size:
            raise PageTooSmall(max(size, scalars))
        if self._waiting_scalars + scalars > self._page_size:
            self._flush()
        self._heads.append(_tile_tables(row))
        self._waiting.append(row)
        self._waiting_bytes += size
        self._waiting_scalars += scalars
        if self._waiting_bytes >= pages.WRITE_BYTES:
            self._flush()

    def finish(self) -> Shard:
        self._flush()
        self._writer.commit()
        checksums.add_to_index(self._path, self._heads)
        return describe(self._path, self._number, len(self._heads))

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write(self._waiting)
        self._waiting, self._waiting_bytes, self._waiting_scalars = [], 0, 0


def describe(path: Path, number: int, rows: int) -> Shard:
    """A shard's entry in the manifest, from its files as they are. Raises OSError or ValueError."""
    return Shard(
        path.name, number, rows, path.stat().st_size, checksums.digest(path), checksums.file_hash(path)
    )


def _tile_tables(row: dict[str, Any]) -> dict[str, int]:
    """The columns whose tiles are to be read on demand, and the bytes that come before those."""
    columns = {"image": row["image_codec"], "label_map": row["label_codec"]}
    tiled = (name for name, codec in columns.items() if codecs.is_tiled(codec))
    return {name: tiles.table_bytes(row[name]) for name in tiled if len(row[name]) >= _WORTH_A_READ}
