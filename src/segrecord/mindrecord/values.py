"""A row's columns as bytes, in both directions. Every decoder raises ValueError for wrong bytes.

A row has two parts, each behind its little-endian length. Its scalars are a MessagePack map. Its blob holds
the columns of bytes and the arrays, each behind a big-endian length if there are several.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import msgspec
import numpy as np

from segrecord.mindrecord.layout import LENGTH_BYTES, FileHeader, FileSchema, Span

Decoder = Callable[[Any], Any]

_SCALAR_TYPES = {"int32": int, "int64": int, "float32": float, "float64": float, "string": str}
# For each byte of widths, its four numbers' `struct` codes. "!" is an error: an int32 never takes 8 bytes.
_CODES = {
    kind: ["".join(four) for four in itertools.product(codes, repeat=4)]
    for kind, codes in (("int32", "bhi!"), ("int64", "bhiq"))
}
_WIDTH_OF_BITS = [0] * 8 + [1] * 8 + [2] * 16 + [3] * 32  # by the bits that a number needs beside its sign


def encode_scalars(schema: FileSchema, row: Mapping[str, Any]) -> bytes:
    """A row's part of a raw page."""
    packed = msgspec.msgpack.encode(
        {name: row[name] for name, column in schema.columns.items() if not column.is_blob}
    )
    return len(packed).to_bytes(LENGTH_BYTES, "little") + packed


def encode_blob(schema: FileSchema, row: Mapping[str, Any]) -> tuple[bytes, dict[str, Span]]:
    """A row's part of a blob page, and where each column lies in it."""
    parts, spans, end = [], {}, LENGTH_BYTES
    for name in schema.blob_fields:
        kind, data = schema.columns[name].type, row[name]
        if not len(data):  # MindDataset would give whatever bytes follow as its value.
            raise ValueError(f"MindRecord cannot hold the empty value of the column {name}")
        if kind != "bytes":
            array = np.asarray(data, kind)
            data = _pack(array) if kind in _CODES else array.tobytes()
        if len(schema.blob_fields) > 1:
            parts.append(len(data).to_bytes(LENGTH_BYTES, "big"))
            end += LENGTH_BYTES
        parts.append(data)
        spans[name] = Span(end, len(data))
        end += len(data)
    return b"".join([(end - LENGTH_BYTES).to_bytes(LENGTH_BYTES, "little"), *parts]), spans


def _pack(array: np.ndarray) -> bytes:
    """A big-endian uint32 count, two bits of width for each number, and each number in as few bytes as fit.

    [1, -300, 70000] has the widths 0, 1 and 2, for 1, 2 and 4 bytes, and so the byte 0b00_01_10_00.
    """
    numbers = array.ravel().tolist()
    widths = [_WIDTH_OF_BITS[(number if number >= 0 else ~number).bit_length()] for number in numbers]
    fours = itertools.zip_longest(*[iter(widths)] * 4, fillvalue=0)
    table = bytes(a << 6 | b << 4 | c << 2 | d for a, b, c, d in fours)
    codes = "".join(["bhiq"[width] for width in widths])
    return len(numbers).to_bytes(4, "big") + table + struct.pack(f"<{codes}", *numbers)


def scalar_decoder(header: FileHeader) -> Decoder | None:
    """Gives a dict for the MessagePack map of a row's scalars. None if the schema has none."""
    schema = header.schema
    names = [name for name in schema.columns if name not in schema.blob_fields]
    return _map_decoder(tuple((name, schema.columns[name].type) for name in names)) if names else None


@functools.lru_cache(maxsize=16)  # The files of a set share one.
def _map_decoder(columns: tuple[tuple[str, str], ...]) -> Decoder:
    types = {name: _SCALAR_TYPES[kind] for name, kind in columns}
    return msgspec.msgpack.Decoder(TypedDict("Scalars", types)).decode  # type: ignore[operator]


def blob_decoders(header: FileHeader) -> dict[str, Decoder | None]:
    """For each blob column in order, what makes its array. Bytes need nothing."""
    decoders: dict[str, Decoder | None] = {}
    for name in header.schema.blob_fields:
        column = header.schema.columns[name]
        shape = tuple(column.shape or ())
        if column.type in ("bytes", "string"):
            decoders[name] = None
        elif column.type in _CODES and header.version != "2.0":
            decoders[name] = _packed(np.dtype(column.type), shape)
        else:
            decoders[name] = _bare(np.dtype(column.type), shape)
    return decoders


def _bare(dtype: np.dtype, shape: tuple[int, ...]) -> Decoder:
    return lambda data: np.frombuffer(data, dtype).reshape(shape).copy()  # The copy is aligned.


def _packed(dtype: np.dtype, shape: tuple[int, ...]) -> Decoder:
    """The decoder of what `_pack` makes."""
    codes, flat = _CODES[dtype.name], shape == (-1,)

    def decode(data: Any) -> np.ndarray:
        count = int.from_bytes(data[:4], "big")
        start = 4 + (count + 3) // 4
        try:
            if start + count > len(data):
                raise struct.error
            numbers = struct.unpack(
                "<" + str(data[4:start], "latin-1").translate(codes)[:count], data[start:]
            )
        except struct.error:
            raise ValueError("an array does not have the length that it states") from None
        array = np.array(numbers, dtype)
        return array if flat else array.reshape(shape)

    return decode
