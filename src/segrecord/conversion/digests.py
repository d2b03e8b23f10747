"""Telling one conversion from another, in a way that later releases can repeat.

Only values count. The names of classes and modules do not, and neither does a field that has its default, so
code can move and options can be added without making finished records look like another conversion's.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import io
import pickle
import types
from pathlib import PurePath
from typing import Any

import msgspec
import numpy as np
import xxhash


def digest(value: object) -> bytes:
    """Eight bytes for a value made of dataclasses, structs, containers, arrays, paths and plain values."""
    buffer = io.BytesIO()
    pickler = _ValuePickler(buffer, protocol=4)
    pickler.fast = True  # Without the memo, the bytes do not depend on which equal values are one object.
    pickler.dump(value)
    return xxhash.xxh3_64_digest(buffer.getvalue())


class _ValuePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return NotImplemented if value is tuple else (tuple, ([_content(value)],))


def _content(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if fields := _fields(type(value)):  # type: ignore[arg-type]
        pairs = ((name, getattr(value, name), default) for name, default in fields)
        return [
            (name, sorted(each) if isinstance(each, (set, frozenset)) else each)
            for name, each, default in pairs
            if type(each) is not type(default) or each != default
        ]
    if isinstance(value, msgspec.Raw):
        return bytes(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType)):
        return value.__name__
    # Such as a `partial` or a `Counter`. What would rebuild it is left out.
    return [
        part if isinstance(part, (tuple, dict)) else part and list(part)
        for part in value.__reduce_ex__(4)[1:]
    ]


@functools.cache
def _fields(kind: Any) -> list[tuple[str, Any]]:
    """The name and default of each field of a dataclass, a struct or a named tuple."""
    if dataclasses.is_dataclass(kind):
        fields: Any = dataclasses.fields(kind)
    elif issubclass(kind, msgspec.Struct):
        missing = (dataclasses.MISSING,) * (len(kind.__struct_fields__) - len(kind.__struct_defaults__))
        return sorted(zip(kind.__struct_fields__, missing + kind.__struct_defaults__))
    else:
        names = getattr(kind, "_fields", ())
        return sorted((name, kind._field_defaults.get(name, dataclasses.MISSING)) for name in names)
    return sorted(
        (each.name, each.default_factory() if callable(each.default_factory) else each.default)
        for each in fields
    )
