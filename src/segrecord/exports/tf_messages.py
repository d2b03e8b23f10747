"""TensorFlow's Example and SequenceExample, and the framing of a TFRecord file, without TensorFlow."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, BinaryIO, Union

import google_crc32c
from google.protobuf import descriptor_pb2, message_factory

Value = Union[bytes, str, int]

MAX_MESSAGE_BYTES = 2**31 - 1

# Each message's fields as (number, name, type); a star marks a repeated one. On the wire, a map is a
# repeated entry of key and value.
_MESSAGES = {
    "BytesList": [(1, "value", "bytes*")],
    "Int64List": [(1, "value", "int64*")],
    "Feature": [(1, "bytes_list", "BytesList"), (3, "int64_list", "Int64List")],
    "NamedFeature": [(1, "key", "string"), (2, "value", "Feature")],
    "Features": [(1, "feature", "NamedFeature*")],
    "FeatureList": [(1, "feature", "Feature*")],
    "NamedList": [(1, "key", "string"), (2, "value", "FeatureList")],
    "FeatureLists": [(1, "feature_list", "NamedList*")],
    "Example": [(1, "features", "Features")],
    "SequenceExample": [(1, "context", "Features"), (2, "feature_lists", "FeatureLists")],
}


def example(features: Mapping[str, Value]) -> bytes:
    return _classes()["Example"](features=_features(features)).SerializeToString()


def sequence_example(context: Mapping[str, Value], lists: Mapping[str, Sequence[Value]]) -> bytes:
    named = [{"key": key, "value": {"feature": list(map(_feature, each))}} for key, each in lists.items()]
    message = _classes()["SequenceExample"](context=_features(context), feature_lists={"feature_list": named})
    return message.SerializeToString()


def write_record(file: BinaryIO, message: bytes) -> None:
    length = struct.pack("<Q", len(message))
    file.writelines([length, _checksum(length), message, _checksum(message)])


def _checksum(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as TFRecord stores it."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _features(features: Mapping[str, Value]) -> dict[str, Any]:
    return {"feature": [{"key": key, "value": _feature(value)} for key, value in features.items()]}


def _feature(value: Value) -> dict[str, Any]:
    if isinstance(value, int):
        return {"int64_list": {"value": [value]}}
    return {"bytes_list": {"value": [value.encode() if isinstance(value, str) else value]}}


@cache
def _classes() -> dict[str, Any]:
    """Built at run time, because generated code would tie us to one release of protobuf."""
    file = descriptor_pb2.FileDescriptorProto(name="segrecord/example.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, name, declared in fields:
            kind = declared.removesuffix("*")
            label = "LABEL_OPTIONAL" if kind == declared else "LABEL_REPEATED"
            if kind in _MESSAGES:
                message.field.add(
                    name=name, number=number, label=label, type="TYPE_MESSAGE", type_name=f".{kind}"
                )
            else:
                message.field.add(name=name, number=number, label=label, type=f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])
