"""Files in the schema of ModelZoo's Mask R-CNN, for both the store and the source that read them.

Rows are read straight from their place in the file. MindDataset would load a row's dense masks, megabytes
of them, to give its boxes, and does not survive every kind of damage in files that have no checksum.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Optional

import msgspec
import numpy as np
from tqdm import tqdm

from segrecord.core import rle
from segrecord.core.errors import DataError

SCHEMA: dict[str, dict[str, Any]] = {
    "image": {"type": "bytes"},
    "annotation": {"type": "int32", "shape": [-1, 6]},  # x0, y0, x1, y1, label, crowd
    "mask": {"type": "bytes"},
    "mask_shape": {"type": "int32", "shape": [-1]},
}
PLACEHOLDER = (0, 0, 0, 0, 0, 1)  # the only annotation of an empty image, and of each evaluation image

_MOST_HEADER_BYTES = 2**27
_SUFFIXES = {b"\x89P": "png", b"BM": "bmp", b"II": "tif", b"MM": "tif", b"RI": "webp"}  # by the first bytes


class _Page(msgspec.Struct):
    page_id: int
    page_size: int  # the bytes in use
    end_row_id: int


class _Schema(msgspec.Struct):
    blob_fields: list[str]
    schema: dict[str, Any]
    desc: str = ""


class _Header(msgspec.Struct):
    header_size: int
    page_size: int
    page: Optional[list[_Page]]
    schema: tuple[_Schema]
    shard_addresses: list[str]


class Span(NamedTuple):
    start: int
    length: int


@dataclass(frozen=True)
class Row:
    """A row's objects, and where its image and masks lie. Reading them raises OSError or ValueError."""

    file: Path
    objects: np.ndarray  # int32 [N, 6], without the placeholder
    size: tuple[int, int] | None  # the masks' height and width; None for an evaluation image
    suffix: str  # of the image's format
    image: Span
    masks: Span

    def file_name(self, number: int) -> str:
        """A name for the image, made from the row's number in its set."""
        return f"{number:012d}.{self.suffix}"

    def read_image(self) -> bytes:
        with self.file.open("rb", buffering=0) as file:
            return _read(file, *self.image)

    def read_masks(self) -> list[np.ndarray]:
        """Each object's edges (see `runs`)."""
        if not len(self.objects):
            return []
        with self.file.open("rb", buffering=0) as file:
            masks = np.frombuffer(_read(file, *self.masks), np.uint8).reshape(len(self.objects), -1)
        if masks.max() > 1:
            raise ValueError("its masks hold values other than 0 and 1")
        return [rle.from_mask(mask.view(bool)) for mask in masks]


class File:
    """One file of a set, checked against its index. Raises `DataError`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        header = _own_header(path)
        self._fields = header.schema[0].blob_fields
        self.bytes = path.stat().st_size
        pages = header.page or []
        ends = [header.header_size + header.page_size * page.page_id + page.page_size for page in pages]
        if self.bytes < max(ends, default=0):
            raise self.damaged(f"it has {self.bytes:,} bytes and should have {max(ends):,}")
        places = self._index()
        if len(places) != max((page.end_row_id for page in pages), default=0):
            raise self.damaged(f"its index, {path.name}.db, does not list its rows")
        self._spans = places[:, 1:] + header.header_size + header.page_size * places[:, :1]

    def __len__(self) -> int:
        return len(self._spans)

    @contextmanager
    def reading(self, index: int) -> Iterator[None]:
        """A block that reads one row. What goes wrong in it becomes a `DataError`."""
        try:
            yield
        except OSError as error:
            raise self.damaged(f"its row {index} cannot be read: {error.strerror}") from None
        except ValueError as error:
            raise self.damaged(f"in its row {index}, {error}") from None

    def row(self, index: int) -> Row:
        """Raises OSError or ValueError."""
        with self.path.open("rb", buffering=0) as file:
            fields = self._locate(file, *self._spans[index].tolist())
            annotation = _integers(_read(file, *fields["annotation"]))
            shape = _integers(_read(file, *fields["mask_shape"]))
            suffix = _SUFFIXES.get(_read(file, fields["image"].start, 2), "jpg")
        if len(shape) != 3 or min(shape) < 1 or shape[0] * shape[1] * shape[2] != fields["mask"].length:
            raise ValueError(f"the masks have {fields['mask'].length:,} bytes and the shape {shape[:4]}")
        if len(annotation) != 6 * shape[0]:
            raise ValueError(f"there are {len(annotation) / 6:g} annotations for {shape[0]} masks")
        empty = tuple(annotation) == PLACEHOLDER
        objects = np.array([] if empty else annotation, np.int64).astype(np.int32).reshape(-1, 6)
        if not empty and not 0 <= min(annotation[4::6]) <= max(annotation[4::6]) < 2**16:
            raise ValueError("a label is not from 0 to 65,535")
        size = None if empty and shape == [1, 1, 1] else (shape[1], shape[2])
        return Row(self.path, objects, size, suffix, fields["image"], fields["mask"])

    def damaged(self, cause: str) -> DataError:
        return _damaged(self.path, cause)

    def _locate(self, file: BinaryIO, start: int, end: int) -> dict[str, Span]:
        """A row is its own length, then each field after its length, which is big-endian."""
        fields, at = {}, start + 8
        for name in self._fields:
            if not 0 <= at <= min(end, self.bytes) - 8:
                break
            fields[name] = Span(at + 8, int.from_bytes(_read(file, at, 8), "big"))
            at = sum(fields[name])
        if at != end or end > self.bytes or len(fields) < len(SCHEMA):
            raise ValueError("the fields do not have the lengths that the index gives")
        return fields

    def _index(self) -> np.ndarray:
        """int64 [rows, 3]: each row's page, and its start and end there."""
        index = self.path.with_name(f"{self.path.name}.db")
        if not index.is_file():
            raise self.damaged(f"{index.name} is missing")
        query = "SELECT PAGE_ID_BLOB, PAGE_OFFSET_BLOB, PAGE_OFFSET_BLOB_END FROM INDEXES ORDER BY ROW_ID"
        try:
            with closing(sqlite3.connect(f"{index.absolute().as_uri()}?mode=ro&immutable=1", uri=True)) as db:
                return np.array(db.execute(query).fetchall(), np.int64).reshape(-1, 3)
        except (sqlite3.Error, ValueError, TypeError, OverflowError) as error:
            raise self.damaged(f"{index.name} cannot be read: {error}") from None


def is_member(path: Path) -> bool:
    """Whether a file has this schema, whole or not."""
    try:
        _own_header(path)
    except DataError:
        return False
    return True


def members(path: Path) -> list[Path]:
    """All files of the set that a file belongs to, in order."""
    names = [Path(address).name for address in _own_header(path).shard_addresses]
    if len(names) < 2:
        return [path]
    if path.name not in names:
        raise _damaged(path, f"it was renamed; the files of its set are {names[0]} to {names[-1]}")
    if not all(name and "\0" not in name for name in names):
        raise _damaged(path, "its header does not name the files of its set")
    return [path.with_name(name) for name in names]


def each_row(files: list[File]) -> Iterator[tuple[File, int]]:
    """The place of every row of a set, with a progress bar if that takes a while."""
    places = ((file, index) for file in files for index in range(len(file)))
    yield from tqdm(places, total=sum(map(len, files)), desc="listing", unit=" rows", delay=2, disable=None)


def file_names(prefix: str, count: int) -> list[str]:
    """The names that MindSpore gives the files of a set."""
    return [prefix] if count == 1 else [f"{prefix}{n:0{len(str(count - 1))}d}" for n in range(count)]


def numbered_classes(highest: int) -> list[str]:
    """Names for the labels from 1 up. The files hold none."""
    return [f"class_{label}" for label in range(1, highest + 1)]


def _own_header(path: Path) -> _Header:
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            text = file.read(length) if length <= _MOST_HEADER_BYTES else b""
        header = msgspec.json.decode(text, type=_Header)
    except OSError as error:
        cause = "is missing" if isinstance(error, FileNotFoundError) else f"fails: {error.strerror}"
        raise _damaged(path, f"it {cause}") from None
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise DataError(
            f"{path} is not a MindRecord file, or its header is damaged or was never written. Name a folder "
            "of records, or the first file of a ModelZoo set."
        ) from None
    (schema,) = header.schema
    if schema.desc == "segrecord":
        raise DataError(
            f"{path} is a shard of unfinished records: no manifest beside it lists it. Run the same "
            "conversion again to finish them, or restore the manifest and the shard's name."
        )
    if schema.schema != SCHEMA or sorted(schema.blob_fields) != sorted(SCHEMA):
        raise DataError(
            f"{path} has the columns {', '.join(schema.schema)}, and ModelZoo's Mask R-CNN files have "
            f"{', '.join(SCHEMA)}. Convert the dataset that it was made from."
        )
    if not (0 <= header.header_size <= 2**32 and 0 <= header.page_size <= 2**32):
        raise _damaged(path, "its header gives impossible sizes")
    return header


def _damaged(path: Path, cause: str) -> DataError:
    return DataError(
        f"the ModelZoo file {path} is damaged: {cause}. Restore the set's files and their .db files under "
        "their own names, or convert the dataset again."
    )


def _read(file: BinaryIO, start: int, length: int) -> bytes:
    data = os.pread(file.fileno(), length, start)
    if len(data) < length:
        raise ValueError("the file ends early")
    return data


def _integers(data: bytes) -> list[int]:
    """MindRecord packs an integer array as its count, two bits of width for each number, and the numbers."""
    count = int.from_bytes(data[:4], "big")
    numbers, at = [], 4 + -(-count // 4)
    for n in range(count if at + count <= len(data) else 0):
        width = 1 << (data[4 + n // 4] >> (6 - 2 * (n % 4)) & 3)
        numbers.append(int.from_bytes(data[at : at + width], "little", signed=True))
        at += width
    if at != len(data) or len(numbers) != count:
        raise ValueError("an array does not have the length that it states")
    return numbers
