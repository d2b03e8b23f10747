"""From the bytes of a row's columns to Python values. Every function raises ValueError for wrong bytes."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable
from typing import Any, TypedDict

import msgspec
import numpy as np

from segrecord.mindrecord.layout import Header

Decoder = Callable[[Any], Any]

_SCALAR_TYPES = {"int32": int, "int64": int, "float32": float, "float64": float, "string": str}
# For each byte of widths, its four numbers' `struct` codes. "!" is an error: an int32 never takes 8 bytes.
_CODES = {
    kind: ["".join(four) for four in itertools.product(codes, repeat=4)]
    for kind, codes in (("int32", "bhi!"), ("int64", "bhiq"))
}


def scalar_decoder(header: Header) -> Decoder | None:
    """Gives a dict for the MessagePack map of a row's scalars. None if the schema has none."""
    schema = header.schema
    names = [name for name in schema.columns if name not in schema.blob_fields]
    return _map_decoder(tuple((name, schema.columns[name].type) for name in names)) if names else None


@functools.lru_cache(maxsize=16)  # The files of a set share one.
def _map_decoder(columns: tuple[tuple[str, str], ...]) -> Decoder:
    types = {name: _SCALAR_TYPES[kind] for name, kind in columns}
    return msgspec.msgpack.Decoder(TypedDict("Scalars", types)).decode  # type: ignore[operator]


def blob_decoders(header: Header) -> dict[str, Decoder | None]:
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
    """A big-endian uint32 count, two bits of width for each number, and the numbers in little-endian."""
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
