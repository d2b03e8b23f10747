"""Writing MindRecord files, without MindSpore.

A file's page size is known only when the last file of its set has all its rows. So writing has two parts:

    with Writer(path, schema) as writer:     # for each file, in any process
        writer.add(row)
    geometry = shared_geometry(paths)        # once
    finish(path, geometry)                   # for each file

A `Writer` streams the rows' blobs to where they will most likely stay, and leaves the rest in a *ledger*
beside the file. `finish` writes the raw pages, the header and the index from the ledger. It moves blobs only
if the set got smaller pages, and can be called again with another geometry. Everything here raises OSError.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, Union

import msgspec
import numpy as np
import xxhash

from segrecord.core.files import atomic_write
from segrecord.mindrecord import checksums, layout, pages, values
from segrecord.mindrecord.handles import Handle
from segrecord.mindrecord.layout import LENGTH_BYTES, MAX_PAGE, FileSchema, Span
from segrecord.mindrecord.pages import Geometry, Pagination, RowSizes

W = TypeVar("W", bound="Writer")

_STREAMING = Geometry(header_size=2**16, page_size=MAX_PAGE)  # The header has room for about 300 pages.
_COPY_BYTES = 2**22
_PLACE_COLUMNS = (
    "ROW_ID",
    "PAGE_ID_RAW",
    "PAGE_OFFSET_RAW",
    "PAGE_OFFSET_RAW_END",
    "ROW_GROUP_ID",
    "PAGE_ID_BLOB",
    "PAGE_OFFSET_BLOB",
    "PAGE_OFFSET_BLOB_END",
)
_SQL_TYPES = {"string": "TEXT", "int32": "INTEGER", "int64": "INTEGER"}


class _LedgerRow(msgspec.Struct, array_like=True, gc=False):
    blob_size: int
    blob_hash: int
    pieces: list[checksums.BlobPiece]
    scalars: bytes  # as they will lie in a raw page
    indexed: list[Union[str, int]]


class _Ledger(msgspec.Struct):
    schema: FileSchema
    indexed: list[str]
    set_names: list[str]
    rows: list[_LedgerRow]

    @property
    def sizes(self) -> RowSizes:
        return RowSizes.of([row.blob_size for row in self.rows], [len(row.scalars) for row in self.rows])


def file_names(prefix: str, count: int) -> list[str]:
    """The names that MindSpore gives the files of a set."""
    return [prefix] if count == 1 else [f"{prefix}{n:0{len(str(count - 1))}d}" for n in range(count)]


def ledger_path(file: Path) -> Path:
    """The caller deletes it once the file is finished for good."""
    return file.with_name(f"{file.name}.ledger")


class Writer:
    """Streams the rows of one file. The ledger is written when its `with` block ends well.

    `indexed` names string and integer columns that other programs can look up in the index. MindDataset finds
    the other `set_names` from any one file; without them, the file is a set of its own.
    """

    def __init__(
        self, path: Path, schema: FileSchema, indexed: Sequence[str] = (), set_names: Sequence[str] = ()
    ) -> None:
        self._path = path
        self._ledger = _Ledger(schema, list(indexed), list(set_names or [path.name]), [])
        self._page = self._blob_bytes = self._scalar_bytes = 0  # the current page, and how full it is
        self._file = path.open("wb")
        self._file.seek(_STREAMING.header_size)

    def __enter__(self: W) -> W:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._file.close()
        if failure is None:
            ledger_path(self._path).write_bytes(msgspec.msgpack.encode(self._ledger))

    def __len__(self) -> int:
        return len(self._ledger.rows)

    def add(self, row: Mapping[str, Any], heads: Mapping[str, int] | None = None) -> None:
        """Raises ValueError for an empty value or a row past `MAX_PAGE`. `checksums.pieces` takes `heads`."""
        blob, columns = values.encode_blob(self._ledger.schema, row)
        scalars = values.encode_scalars(self._ledger.schema, row)
        if max(len(blob), len(scalars)) > MAX_PAGE:
            raise ValueError(f"a row must fit a page of {MAX_PAGE:,} bytes")
        # This is the rule of `pages.paginate`, applied a row at a time.
        if max(self._blob_bytes + len(blob), self._scalar_bytes + len(scalars)) > _STREAMING.page_size:
            self._page, self._blob_bytes, self._scalar_bytes = self._page + 1, 0, 0
            self._file.seek(_STREAMING.header_size + self._page * _STREAMING.page_size)
        self._file.write(blob)
        self._blob_bytes += len(blob)
        self._scalar_bytes += len(scalars)
        pieces = checksums.pieces(blob, columns, heads) if heads else []
        indexed = [row[name] for name in self._ledger.indexed]
        self._ledger.rows.append(_LedgerRow(len(blob), checksums.row_hash(blob), pieces, scalars, indexed))


def shared_geometry(paths: Sequence[Path]) -> Geometry:
    """The geometry for written files that MindDataset is to open together."""
    page_size = pages.shared_page_size([_read_ledger(path).sizes for path in paths])
    widest = Geometry(layout.MAX_HEADER, page_size)  # No header size has more digits.
    needed = max(len(_header(path, _read_ledger(path), widest)) for path in paths)
    return Geometry(max(pages.round_up(needed), _STREAMING.header_size), page_size)


def finish(path: Path, geometry: Geometry) -> int:
    """Make a MindRecord file and its index of a written file, and return its number of rows.

    The caller syncs both to the disk. After a kill the blobs are still whole, and this can be called again.
    """
    ledger = _read_ledger(path)
    now, wanted = _blob_starts(ledger.sizes, _present_geometry(path)), _blob_starts(ledger.sizes, geometry)
    if np.array_equal(now, wanted):
        with path.open("r+b") as file:
            _write_around_blobs(file, path, ledger, geometry)
    else:
        with atomic_write(path) as file, path.open("rb") as source:
            for row, old_start, new_start in zip(ledger.rows, now.tolist(), wanted.tolist()):
                source.seek(old_start)
                file.seek(new_start)
                for done in range(0, row.blob_size, _COPY_BYTES):
                    file.write(source.read(min(row.blob_size - done, _COPY_BYTES)))
            _write_around_blobs(file, path, ledger, geometry)
    _write_index(path, ledger, geometry)
    return len(ledger.rows)


def ledger_hash(path: Path) -> str:
    """What `is_intact` holds a written file to."""
    return xxhash.xxh3_64_hexdigest(ledger_path(path).read_bytes())


def is_intact(path: Path, expected_ledger_hash: str) -> bool:
    """Whether a file, finished or not, still has every blob that its `Writer` wrote."""
    if ledger_hash(path) != expected_ledger_hash:
        return False
    ledger, handle = _read_ledger(path), Handle(path)
    try:
        starts = _blob_starts(ledger.sizes, _present_geometry(path)).tolist()
        return all(
            checksums.row_hash(handle.read(start, row.blob_size)) == row.blob_hash
            for start, row in zip(starts, ledger.rows)
        )
    except ValueError:  # The file was cut short, or its header is damaged.
        return False


def _read_ledger(path: Path) -> _Ledger:
    return msgspec.msgpack.decode(ledger_path(path).read_bytes(), type=_Ledger)


def _present_geometry(path: Path) -> Geometry:
    """Until a file has a header, its blobs lie where they were streamed to."""
    try:
        header, _ = layout.read_header(Handle(path))
    except ValueError:
        return _STREAMING
    return Geometry(header.header_size, header.page_size)


def _groups_of(pagination: Pagination) -> np.ndarray:
    """int64 [rows]: each row's group, which is also the number of its blob page."""
    return np.arange(len(pagination.groups) - 1).repeat(np.diff(pagination.groups))


def _blob_starts(sizes: RowSizes, geometry: Geometry) -> np.ndarray:
    """int64 [rows]: where each row's blob lies in the file."""
    pagination = pages.paginate(sizes, geometry.page_size)
    groups = _groups_of(pagination)
    offsets = sizes.blobs[:-1] - sizes.blobs[pagination.groups][groups]
    return geometry.header_size + geometry.page_size * groups + offsets


def _raw_pages(pagination: Pagination) -> Iterator[tuple[int, range, range]]:
    """The page number, the groups and the rows of each raw page."""
    groups, cuts = pagination
    for number, (first, end) in enumerate(zip(cuts, cuts[1:]), len(groups) - 1):
        yield number, range(first, end), range(groups[first], groups[end])


def _write_around_blobs(file: BinaryIO, path: Path, ledger: _Ledger, geometry: Geometry) -> None:
    """The raw pages, and then the header, which vouches for the geometry."""
    starts = _blob_starts(ledger.sizes, geometry)
    file.truncate(int(starts[-1]) + ledger.rows[-1].blob_size if ledger.rows else 0)  # Old raw pages go.
    for number, _, rows in _raw_pages(pages.paginate(ledger.sizes, geometry.page_size)):
        file.seek(geometry.header_size + number * geometry.page_size)
        file.writelines(ledger.rows[row].scalars for row in rows)
    file.seek(0)
    file.write(_header(path, ledger, geometry).ljust(geometry.header_size, b"\0"))


def _header(path: Path, ledger: _Ledger, geometry: Geometry) -> bytes:
    sizes, shard_id = ledger.sizes, ledger.set_names.index(path.name)
    pagination = pages.paginate(sizes, geometry.page_size)
    cuts = pagination.groups

    def page(kind: str, number: int, of_kind: int, used: int, rows: range, offsets: dict[int, int]) -> Any:
        return {
            "page_type": kind,
            "page_id": number,
            "page_type_id": of_kind,
            "page_size": used,
            "start_row_id": rows.start,
            "end_row_id": rows.stop,
            "row_group_ids": [{"id": group, "offset": offset} for group, offset in offsets.items()],
            "shard_id": shard_id,
        }

    blobs, scalars = sizes.blobs[cuts].tolist(), sizes.scalars[cuts].tolist()  # at the start of each group
    listed = [
        page("BLOB_DATA", group, group, blobs[group + 1] - blobs[group], range(first, end), {0: 0})
        for group, (first, end) in enumerate(zip(cuts, cuts[1:]))
    ]
    for of_kind, (number, groups, _) in enumerate(_raw_pages(pagination)):
        offsets = {group: scalars[group] - scalars[groups.start] for group in groups}
        used = scalars[groups.stop] - scalars[groups.start]
        listed.append(page("RAW_DATA", number, of_kind, used, range(0), offsets))
    header = {
        "version": "3.0",
        "header_size": geometry.header_size,
        "page_size": geometry.page_size,
        "compression_size": 0,  # MindSpore only adds it to its estimate of a set's size.
        "schema": [msgspec.to_builtins(ledger.schema)],
        "index_fields": [{"index_field": name, "schema_id": 0} for name in ledger.indexed] or None,
        "page": listed or None,
        "shard_addresses": ledger.set_names,
        "shard_id": shard_id,
        "statistics": None,
    }
    text = json.dumps(header, separators=(",", ":")).encode()
    return len(text).to_bytes(LENGTH_BYTES, "little") + text


def _places(sizes: RowSizes, pagination: Pagination) -> Iterator[tuple[int, ...]]:
    """The `_PLACE_COLUMNS` of each row."""
    blobs, scalars, groups = sizes.blobs.tolist(), sizes.scalars.tolist(), _groups_of(pagination).tolist()
    for raw_page, _, rows in _raw_pages(pagination):
        for row in rows:
            group = groups[row]
            raw_base, blob_base = scalars[rows.start], blobs[pagination.groups[group]]
            raw = raw_page, scalars[row] - raw_base, scalars[row + 1] - raw_base
            yield row, *raw, group, group, blobs[row] - blob_base, blobs[row + 1] - blob_base


def _write_index(path: Path, ledger: _Ledger, geometry: Geometry) -> None:
    """MindSpore's two tables, and ours. It gives each indexed column a counter, which is always 0."""
    columns, keys = [f"{name} INT NOT NULL" for name in _PLACE_COLUMNS], ["ROW_ID"]
    for number, name in enumerate(ledger.indexed):
        columns += [f"INC_{number} INT", f"{name}_0 {_SQL_TYPES[ledger.schema.columns[name].type]}"]
        keys.append(f"INC_{number}")
    sizes = ledger.sizes
    entries = (
        (*place, *(value for indexed in row.indexed for value in (0, indexed)))
        for place, row in zip(_places(sizes, pages.paginate(sizes, geometry.page_size)), ledger.rows)
    )
    blobs = [
        (Span(start, row.blob_size), row.blob_hash, row.pieces)
        for start, row in zip(_blob_starts(sizes, geometry).tolist(), ledger.rows)
    ]
    with layout.new_index(path) as index:
        index.execute(f"CREATE TABLE INDEXES({', '.join(columns)}, PRIMARY KEY({', '.join(keys)}))")
        index.executemany(f"INSERT INTO INDEXES VALUES ({', '.join('?' * len(columns))})", entries)
        index.execute("CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL)")
        index.execute("INSERT INTO SHARD_NAME VALUES (?)", [path.name])
        checksums.add_tables(index, blobs)
