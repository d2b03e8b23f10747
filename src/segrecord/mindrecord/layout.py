"""The inside of a MindRecord file, as far as we must know it to size one and to trust one.

A file is a header (a length, then JSON) and then pages of one size. Blob pages hold each row's bytes
and arrays; raw pages hold its scalars. A SQLite file beside it, `<name>.db`, says where each row is.
"""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

MAX_PAGE = 2**28
WRITE_BYTES = 40 * 2**20  # of rows at a time, because MindSpore holds several copies of them
_MIN_PAGE = 2**16
_BLOCK = 4096


def index_path(shard: Path) -> Path:
    return shard.with_name(shard.name + ".db")


def digest(shard: Path) -> str:
    """A hash of all that MindSpore parses to find a row: the header, the raw pages and the index.

    MindSpore does not survive every kind of damage to these, so they are checked before it sees them.
    The raw pages hold every row's checksum, so this also pins the shard's content.
    """
    hasher = xxhash.xxh3_64(index_path(shard).read_bytes())
    size = shard.stat().st_size
    with shard.open("rb") as file:
        length = file.read(8)
        text = file.read(min(int.from_bytes(length, "little"), size, 2**27))
        hasher.update(length + text)
        try:
            header = json.loads(text)
            for page in header["page"]:
                if page["page_type"] == "RAW_DATA":
                    file.seek(header["header_size"] + header["page_size"] * page["page_id"])
                    hasher.update(file.read(min(page["page_size"], size)))
        except (ValueError, KeyError, TypeError, OSError):
            return "unreadable"
    return hasher.hexdigest()


def file_hash(shard: Path) -> str:
    """A hash of every byte, padding included."""
    hasher = xxhash.xxh3_64()
    with shard.open("rb") as file:
        while block := file.read(2**20):
            hasher.update(block)
    return hasher.hexdigest()


def seal_blobs(shard: Path, header_size: int, page_size: int) -> None:
    """Add a table to the index: where each row's blob lies in the file, and its hash.

    MindSpore trusts the lengths inside a blob, and a flipped bit in one kills the process before any
    checksum in the row can be looked at. So a blob is checked as it lies, before MindSpore reads it.
    """
    places = query(shard, "ROW_ID, PAGE_ID_BLOB, PAGE_OFFSET_BLOB, PAGE_OFFSET_BLOB_END")
    seals = []
    for row, page, start, end in places:
        span = header_size + page * page_size + start, end - start
        seals.append((row, *span, blob_hash(shard, *span)))
    with closing(sqlite3.connect(index_path(shard))) as index, index:
        index.execute("PRAGMA synchronous = OFF")  # The writer syncs the file itself.
        index.execute("CREATE TABLE BLOBS(ROW_ID INTEGER PRIMARY KEY, START INT, SIZE INT, HASH INT)")
        index.executemany("INSERT INTO BLOBS VALUES (?, ?, ?, ?)", seals)


def blob_seals(shard: Path) -> np.ndarray:
    """int64 [rows, 3]: the start, size and hash of each row's blob."""
    return np.array(query(shard, "START, SIZE, HASH", "BLOBS"), np.int64)


def blob_hash(shard: Path, start: int, size: int) -> int:
    descriptor = os.open(shard, os.O_RDONLY)
    try:
        return xxhash.xxh3_64_intdigest(os.pread(descriptor, size, start)) >> 1
    finally:
        os.close(descriptor)


def query(shard: Path, columns: str, table: str = "INDEXES") -> list[tuple[Any, ...]]:
    """Columns of the index, for every row in order. An indexed field `key` is the column `key_0`."""
    address = f"{index_path(shard).absolute().as_uri()}?mode=ro&immutable=1"
    with closing(sqlite3.connect(address, uri=True)) as index:
        return index.execute(f"SELECT {columns} FROM {table} ORDER BY ROW_ID").fetchall()


def header_size(rows: int) -> int:
    """Room for the schema, and for a page entry per row."""
    return min(_round_up(16384 + 224 * rows), 2**27)


def page_size(shards: Sequence[np.ndarray], growth: float, least: int = 0) -> int:
    """The page size that wastes least, if each shard's rows are at most `growth` times these sizes.

    Shards must share one to be opened together. Pages are filled row by row and the last is kept
    whole, so small pages waste the end of each, and large ones much of the last.
    """
    filled = [sizes for sizes in shards if len(sizes)]
    smallest = max(_MIN_PAGE, least, *(int(sizes.max() * max(growth, 1)) for sizes in filled))
    sample = [np.cumsum(sizes) * growth for sizes in filled[:: len(filled) // 256 + 1]]
    largest = max(int(ends[-1]) for ends in sample)
    sizes = {_round_up(min(max(largest // n + 1, smallest), MAX_PAGE)) for n in range(1, 49)}
    return min(sorted(sizes), key=lambda size: size * sum(_pages(ends, size) for ends in sample))


def _pages(ends: np.ndarray, size: int) -> int:
    pages = row = 0
    while row < len(ends):
        start = ends[row - 1] if row else 0
        row = max(int(np.searchsorted(ends, start + size, side="right")), row + 1)
        pages += 1
    # The raw page follows the first write's pages, and is kept whole too if more come after it.
    return pages + int(pages > 1 and ends[-1] > WRITE_BYTES)


def _round_up(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
