"""Reading users' text and JSON files, however they were saved and however large."""

from __future__ import annotations

import codecs
import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from segrecord.core.errors import DataError
from segrecord.core.files import decode_text
from segrecord.core.problems import BadItem, Kind

_BLOCK = 2**20
_NOT_FINITE = re.compile(rb"\\.|NaN|Infinity|-Infinity")  # Escapes are matched only to pass over them.

T = TypeVar("T")


def read_text(path: Path) -> str:
    """A user's text file."""
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}", "Check the file.") from None
    except UnicodeError:
        raise DataError("the text is not UTF-8", "Save the file as UTF-8.", file=path) from None


def read_lines(path: Path) -> list[str]:
    """The lines of a user's text file that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_json(path: Path, type: Any = Any, tables: Sequence[str] = ()) -> Any:
    """The file's content as `type`. NaN and Infinity arrive as strings, so that one item fails, not all.

    `tables` names keys at the top that must not be repeated, since all but the last would be lost.
    """
    try:
        data = _read_as_utf8(path)
        try:
            content = msgspec.json.decode(data, type=type, strict=False)
        except msgspec.DecodeError:
            if b"NaN" not in data and b"Infinity" not in data:
                raise
            data = _quote_not_finite(data)
            content = msgspec.json.decode(data, type=type, strict=False)
        refuse_repeats(data, () if isinstance(content, list) else tables)
    except _RepeatedKey as error:
        raise DataError(f"line {error.line}: {error}", "Join its lists into one.", file=path) from None
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}", "Check the path.") from None
    except RecursionError:
        raise DataError("its nesting is past the limit", "Is it an annotation file?", file=path) from None
    except msgspec.ValidationError as error:
        raise DataError(f"{path} does not have the expected form: {error}", "Export it again.") from None
    except msgspec.DecodeError as error:
        raise DataError(f"{path}: {_where_it_breaks(data, str(error))}") from None
    return content


def read_item_json(path: Path, type: Any) -> Any:
    """The same for the file of one image, whose faults are that image's alone. Raises `BadItem`."""
    try:
        return read_json(path, type, type.__struct_fields__)
    except DataError as error:
        cause, _, remedy = str(error).replace(f"{path}: ", "").replace(str(path), "it").rpartition(". ")
        raise BadItem(Kind.BAD_LABEL, cause, path, remedy) from None


def _read_as_utf8(path: Path) -> bytearray:
    """A block at a time: as one string, a file with a single emoji would take four times its size."""
    data = bytearray()
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        try:
            for text in codecs.iterdecode(iter(lambda: file.read(_BLOCK), b""), encoding):
                data += text.encode()
        except UnicodeDecodeError as error:
            line = data.count(b"\n") + error.object.count(b"\n", 0, error.start) + 1
            raise DataError(
                f"line {line}: the text is not UTF-8", "Save the file as UTF-8.", file=path
            ) from None
    return data


def _quote_not_finite(data: bytearray) -> bytearray:
    """Python writes three words that JSON lacks. They are put in quotes, unless within a string."""
    quoted, view = bytearray(), memoryview(data)
    copied = counted = quotes = 0
    for found in _NOT_FINITE.finditer(data):
        quotes += data.count(b'"', counted, found.start())
        counted = found.end()
        if quotes % 2 == 0 and not found[0].startswith(b"\\"):
            quoted += view[copied : found.start()]
            quoted += b'"%s"' % found[0]
            copied = found.end()
    quoted += view[copied:]
    return quoted


class _RepeatedKey(ValueError):
    def __init__(self, name: str, line: int) -> None:
        super().__init__(f"the key '{name}' is repeated")
        self.line = line


def refuse_repeats(data: bytes | bytearray, names: Sequence[str]) -> None:
    """Raise ValueError if a JSON object has one of these keys twice, since all but the last would be lost."""
    for name in names:
        key = f'"{name}"'.encode()
        count = data.count(key)
        if count > 1:  # Whether two are at the top shows once all but the last have another name.
            renamed = data.replace(key, b'"~' + key[1:], count - 1)
            top = msgspec.json.decode(renamed, type=dict[str, msgspec.Raw])
            if name in top and f"~{name}" in top:
                raise _RepeatedKey(name, data.count(b"\n", 0, data.rfind(key)) + 1)


def peek(path: Path, size: int = _BLOCK) -> bytes:
    """The first and last `size` bytes, with the ASCII letters of any encoding together: enough to detect by.

    A file that cannot be read gives nothing.
    """
    try:
        with path.open("rb") as file:
            head = file.read(size)
            file.seek(max(file.seek(0, 2) - size, len(head)))
            return (head + file.read()).replace(b"\0", b"")
    except OSError:
        return b""


def _where_it_breaks(data: bytearray, message: str) -> str:
    if not data or data.isspace():
        return "the file is empty. Download or export it again."
    found = re.search(r" \(byte (\d+)\)", message)
    offset = int(found[1]) if found else len(data)
    line, column = data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset)
    if not found:
        return (
            f"the JSON is cut off at line {line}, column {column}, after {offset:,} bytes. "
            "Download or export it again."
        )
    return f"line {line}, column {column}: {message[: found.start()]}. Correct it, or export the file again."


def entry(raw: msgspec.Raw, type: type[T], repeats: bool = False) -> T:
    """One entry of a table. Numbers may be strings. A repeated key is refused, unless `repeats`."""
    try:
        parsed = _decoder(cast(Any, type)).decode(raw)
        if not repeats:
            refuse_repeats(bytes(raw), getattr(type, "__struct_fields__", ()))
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        raise BadItem(Kind.BAD_ENTRY, str(error).replace("`", "'").replace("$.", "")) from None
    return parsed


@functools.cache
def _decoder(type: Any) -> msgspec.json.Decoder:
    return msgspec.json.Decoder(type, strict=False)
