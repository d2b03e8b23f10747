"""Reading annotation files, however they were saved and however large."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from segrecord.errors import DataError
from segrecord.files import decode_text

_PEEK = 2**20
# Python writes these three words, which JSON lacks. Strings are matched only to pass over them.
_NOT_FINITE = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|(NaN|-?Infinity)')


def read_json(path: Path, type: Any = Any) -> Any:
    """The file's content as `type`. NaN and Infinity arrive as strings, so that one item fails, not all."""
    try:
        data = path.read_bytes()
        if json.detect_encoding(data) != "utf-8":
            data = decode_text(data).encode()
        elif not data.isascii():
            data.decode()  # Parts that are parsed later must not fail then.
        try:
            return msgspec.json.decode(data, type=type, strict=False)
        except msgspec.DecodeError:
            if b"NaN" not in data and b"Infinity" not in data:
                raise
        data = _NOT_FINITE.sub(lambda found: b'"%s"' % found[1] if found[1] else found[0], data)
        return msgspec.json.decode(data, type=type, strict=False)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise DataError(f"{path}: line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    except RecursionError:
        raise DataError(f"{path}: its nesting is past the limit. Is it an annotation file?") from None
    except msgspec.ValidationError as error:
        raise DataError(f"{path} does not have the expected form: {error}. Export it again.") from None
    except msgspec.DecodeError as error:
        raise DataError(f"{path}: {_where_it_breaks(data, str(error))}") from None


def peek(path: Path) -> bytes:
    """The first and last megabyte, with the ASCII letters of any encoding together: enough to detect by."""
    with path.open("rb") as file:
        head = file.read(_PEEK)
        file.seek(max(file.seek(0, 2) - _PEEK, len(head)))
        return (head + file.read()).replace(b"\0", b"")


def _where_it_breaks(data: bytes, message: str) -> str:
    found = re.search(r" \(byte (\d+)\)", message)
    offset = int(found[1]) if found else len(data)
    line, column = data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset)
    if not found:
        return (
            f"the JSON is cut off at line {line}, column {column}, after {offset:,} bytes. "
            "Download or export it again."
        )
    return f"line {line}, column {column}: {message[: found.start()]}. Correct it, or export the file again."
