"""Writing one shard."""

from __future__ import annotations

import errno
import functools
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from segrecord.core.errors import RunError
from segrecord.mindrecord import layout
from segrecord.store import schema
from segrecord.store.manifest import Shard
from segrecord.utils.files import sync

_LEAST_FREE = 11 * 2**20  # MindSpore refuses to write with under 10 MB free.


class PageTooSmall(Exception):
    """A row needs a page of at least `args[0]` bytes."""


class ShardWriter:
    """Takes rows in order. The shard is whole only after `finish`."""

    def __init__(self, path: Path, number: int, page_size: int, most_rows: int) -> None:
        self._path, self._number, self._page_size, self._most_rows = path, number, page_size, most_rows
        self._writer: Any = None
        self._waiting: list[dict[str, Any]] = []
        self._waiting_bytes = self._rows = 0

    def add(self, row: dict[str, Any]) -> None:
        """Add a row from `schema.to_row`."""
        row = {**row, "checksum": schema.checksum(row, self._number, self._rows)}
        size = max(schema.row_bytes(row), _scalar_bytes(row))
        if size > self._page_size:
            raise PageTooSmall(size)
        self._waiting.append(row)
        self._rows += 1
        self._waiting_bytes += size
        if self._waiting_bytes >= layout.WRITE_BYTES:
            self._flush()

    def finish(self) -> Shard:
        self._flush()
        with self._explaining():
            self._writer.commit()
            layout.seal_blobs(self._path, layout.header_size(self._most_rows), self._page_size)
        # MindSpore creates files with mode 0600. The folder's mode shows what the umask allows.
        mode = self._path.parent.stat().st_mode & 0o666
        for file in (self._path, layout.index_path(self._path)):
            file.chmod(mode)
            sync(file)
        written = len(layout.query(self._path, "ROW_ID"))
        if written != self._rows:  # MindSpore drops a row that it dislikes without an error.
            raise RunError(
                f"{self._path}: MindSpore wrote {written} of {self._rows} rows. Check the free space, and "
                "run the same command again."
            )
        hashes = layout.digest(self._path), layout.file_hash(self._path)
        return Shard(self._path.name, self._number, self._rows, self._path.stat().st_size, *hashes)

    def _flush(self) -> None:
        with self._explaining():
            if self._writer is None:
                self._writer = self._open()
            # A raw page must hold the scalars of all rows written at once.
            for rows in _batches(self._waiting, self._page_size):
                self._writer.write_raw_data(rows)
        self._waiting, self._waiting_bytes = [], 0

    def _open(self) -> Any:
        from mindspore.mindrecord import FileWriter

        writer = FileWriter(str(self._path), shard_num=1)
        writer.set_header_size(layout.header_size(self._most_rows))
        writer.set_page_size(self._page_size)
        writer.add_schema(schema.SCHEMA, "segrecord")
        writer.add_index(schema.INDEXED)
        # MindSpore would fetch the schema from C++ eight times for each row: a fifth of the time of writing.
        writer._header._get_meta = functools.cache(writer._header._get_meta)
        return writer

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, sqlite3.Error) as error:
            if shutil.disk_usage(self._path.parent).free < max(self._waiting_bytes, _LEAST_FREE):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._path)) from error
            raise RunError(
                f"MindSpore could not write {self._path}: {first_line(error)} Check the free space and "
                "any quota, and run the same command again to resume."
            ) from error


def first_line(error: Exception) -> str:
    """The gist of one of MindSpore's long messages."""
    return next((line for line in str(error).splitlines() if line.strip()), type(error).__name__)


def _scalar_bytes(row: dict[str, Any]) -> int:
    return sum(len(str(row[name]).encode()) + len(name) + 8 for name in schema.SCALARS)


def _batches(rows: list[dict[str, Any]], page_size: int) -> Iterator[list[dict[str, Any]]]:
    start = size = 0
    for end, row in enumerate(rows):
        scalars = _scalar_bytes(row)
        if size + scalars > page_size and end > start:
            yield rows[start:end]
            start, size = end, 0
        size += scalars
    if rows:
        yield rows[start:]
