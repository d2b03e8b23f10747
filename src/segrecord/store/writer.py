"""Writing a split's shards: each one's rows as they come, and then the page size that all of them share."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from concurrent import futures
from pathlib import Path
from typing import Any

from segrecord.core import parallel
from segrecord.core.files import sync
from segrecord.core.progress import progress
from segrecord.core.record import Encoded
from segrecord.mindrecord import checksums, layout, writer
from segrecord.store import codecs, schema, tile_files
from segrecord.store.manifest import FORMAT, Shard

_WORTH_A_READ = 2**16  # Fewer bytes of tiles than this are read with their row.
_MOST_THREADS = 8


class ShardWriter(writer.Writer):
    """Takes rows from `schema.to_row`, in order. The shard can be read only after `finish_shards`."""

    def __init__(self, path: Path, number: int) -> None:
        super().__init__(path, layout.FileSchema.of(schema.CURRENT.columns, FORMAT), schema.INDEXED)
        self._number, self.tiles = number, tile_files.TileWriter(tile_files.tiles_path(path))

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            self.tiles.close()
        finally:
            super().__exit__(failure)

    def add_row(self, row: dict[str, Any]) -> None:
        checksum = schema.CURRENT.checksum(row, self._number, len(self))
        self.add({**row, "checksum": checksum}, _tile_tables(row))
        if row["tiles_start"] != schema.IN_THE_ROW:
            self.tiles.keep()


def finish_shards(paths: Mapping[int, Path]) -> list[Shard]:
    """Finish and sync a split's written shards, given by number. Returns their entries for the manifest."""
    geometry = writer.shared_geometry(list(paths.values()))
    one_at_a_time = threading.Lock()  # Finishing may copy a shard, and the disk needs room for each copy.

    def finish(number: int) -> Shard:
        path = paths[number]
        with one_at_a_time:
            rows = writer.finish(path, geometry)
        size, hashes = path.stat().st_size, (checksums.digest(path), checksums.file_hash(path))
        sync(path)
        sync(layout.index_path(path))
        return Shard(path.name, number, rows, size, *hashes, *tile_files.state(path))

    shards, threads = [], min(parallel.usable_cpus(), _MOST_THREADS)  # Hashing releases the GIL.
    bar = progress("finishing", len(paths), "shards", only_if_slow=True)
    with bar, futures.ThreadPoolExecutor(threads) as pool:
        for finishing in parallel.prefetch((pool.submit(finish, number) for number in paths), threads):
            while futures.wait([finishing], timeout=1).not_done:  # A shard may have gigabytes.
                bar.update(0)
            shards.append(finishing.result())
            bar.update()
    return shards


def _tile_tables(row: dict[str, Any]) -> dict[str, int]:
    """The columns whose tiles or strips are to be read on demand, and the bytes that come before those."""
    columns = {"image": schema.image_of(row), "label_map": Encoded(row["label_codec"], row["label_map"])}
    tables = {
        name: codecs.head_bytes(part) for name, part in columns.items() if len(part.data) >= _WORTH_A_READ
    }
    return {name: size for name, size in tables.items() if size < len(row[name])}
