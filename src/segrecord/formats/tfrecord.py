"""TensorFlow's Example and SequenceExample, and the framing of a TFRecord file, without TensorFlow.

The protobuf package is not used: MindSpore 2.7 fails to import once it has been loaded. The messages are:

    Example                  1: Features
    SequenceExample          1: Features, 2: FeatureLists
    Features, FeatureLists   1: a map of name to Feature, or to FeatureList
    Feature                  1: BytesList, or 3: Int64List
    each of the three lists  1: its values
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import BinaryIO, Union

import google_crc32c

Value = Union[bytes, str, int]

MAX_MESSAGE_BYTES = 2**31 - 1


def example(features: Mapping[str, Value]) -> bytes:
    return _field(1, *(_entry(name, _feature(value)) for name, value in features.items()))


def sequence_example(context: Mapping[str, Value], lists: Mapping[str, Sequence[Value]]) -> bytes:
    entries = (_entry(name, *(_field(1, _feature(value)) for value in lists[name])) for name in lists)
    return example(context) + _field(2, *entries)


def write_record(file: BinaryIO, message: bytes) -> None:
    length = struct.pack("<Q", len(message))
    file.writelines([length, _checksum(length), message, _checksum(message)])


def _checksum(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as TFRecord stores it."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _feature(value: Value) -> bytes:
    if isinstance(value, int):
        return _field(3, _field(1, _varint(value)))
    return _field(1, _field(1, value.encode() if isinstance(value, str) else value))


def _entry(name: str, *value: bytes) -> bytes:
    """One entry of a map."""
    return _field(1, _field(1, name.encode()), _field(2, *value))


def _field(number: int, *parts: bytes) -> bytes:
    """A length-delimited field, which is the only kind that these messages have."""
    return b"".join([_varint(number << 3 | 2), _varint(sum(map(len, parts))), *parts])


def _varint(value: int) -> bytes:
    """Of a number that is not negative: seven bits to a byte, lowest first."""
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
