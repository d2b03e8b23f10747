"""Reading users' text, YAML and JSON files, however they were saved and however large.

msgspec reads all JSON. It can leave the entries of a table unparsed, as `msgspec.Raw`, so a COCO file takes
little more memory than its size, and each entry is parsed by the worker that needs it. The standard library
takes six times the size, and ten times as long. It is asked only about a file that msgspec has refused.
"""

from __future__ import annotations

import codecs
import functools
import io
import json
import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
from ruamel.yaml import YAML, YAMLError

from segrecord.core.errors import DataError, Stop
from segrecord.core.limits import MAX_CONFIG_BYTES
from segrecord.core.problems import BadItem, Kind

T = TypeVar("T")

_BLOCK = 2**20
_SMALL_FILE = 2**18  # bytes of JSON that detection parses whole
_EXPORT_AGAIN = "Download or export it again."
# The YAML parser is slow, the more so within brackets, and each alias may double the content.
_YAML_LIMITS = (
    ("values", r"[,\n]|[-?] ", 20_000),
    ("brackets", r"[\[{]", 500),
    ("aliases", r"[\s\[{,:]\*[^\s*]", 8),
)

_ENCODING: ContextVar[str | None] = ContextVar("encoding", default=None)  # None where there is no such flag


@contextmanager
def encoded_as(encoding: str | None) -> Iterator[None]:
    """Within this block, text files with no byte-order mark are read in the user's `--encoding`."""
    token = _ENCODING.set(encoding or "utf-8")
    try:
        yield
    finally:
        _ENCODING.reset(token)


def read_text(path: Path, most_bytes: float = math.inf) -> str:
    """A user's text file, in Unicode or as `encoded_as` says. Raises `DataError`."""
    try:
        if path.stat().st_size > most_bytes:
            raise DataError(f"it is past the limit of {most_bytes:,} bytes", "Check the path.", file=path)
        data = path.read_bytes()
        return data.decode(_encoding_of(data))
    except OSError as error:
        raise DataError(f"it cannot be read: {error.strerror}", "Check the path.", file=path) from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause, item = f"the text is not {_encoding_of(data).upper()}", f"line {line}"
    flag = ", or name its encoding with --encoding" if _ENCODING.get() else ""
    if flag and _encoding_of(data) == "utf-8" and "\ufffd" not in data.decode("gbk", "replace"):
        readings = {"--encoding gbk": "as on Chinese Windows. Or name another encoding, or save it as UTF-8"}
        raise Stop(cause, readings, file=path, item=item)
    raise DataError(cause, f"Save the file as UTF-8{flag}.", file=path, item=item)


def _encoding_of(start: bytes) -> str:
    marked = json.detect_encoding(start)
    return (_ENCODING.get() or marked) if marked == "utf-8" else marked


def read_lines(path: Path) -> list[str]:
    """The lines of a user's text file that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_yaml(path: Path) -> Any:
    """Every value stays text, so that classes named `no` or `007` keep their names. Raises `DataError`."""
    doubt = "Does it describe a dataset?"
    text = read_text(path, MAX_CONFIG_BYTES)
    for noun, pattern, most in _YAML_LIMITS:
        if len(re.findall(pattern, text)) > most:
            raise DataError(f"it is past the limit of {most:,} {noun}", doubt, file=path)
    try:
        return YAML(typ="base").load(text)
    except RecursionError:
        raise DataError("its nesting is past the limit", doubt, file=path) from None
    except TypeError:  # The parser makes a key of a list, and fails to hash one that holds another.
        raise DataError("one of its keys is a list", "Correct the YAML.", file=path) from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # `\UFFFFFFFF`, `%YAML 1.9`
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", None) or str(error)
        line = f"line {mark.line + 1}" if mark else ""
        raise DataError(cause[:200], "Correct the YAML.", file=path, item=line) from None


def read_json(path: Path, type: Any = Any, refuse_repeats: bool = False) -> Any:
    """The file's content as `type`. Raises `DataError`.

    Numbers may be strings. NaN and Infinity arrive as strings, so that they fail one entry and not the file.
    With `refuse_repeats`, no field of the struct that is read may occur twice.
    """
    try:
        data, content = _decode_file(path, _decoder(type))
        key = refuse_repeats and _repeated_field(data, content)
    except RecursionError:
        raise DataError("its nesting is past the limit", "Is it an annotation file?", file=path) from None
    except msgspec.DecodeError as error:
        cause = f"it does not have the expected form: {error}"
        raise DataError(cause, "Export it again.", file=path) from None
    if key:
        line = read_text(path).rpartition(f'"{key}"')[0].count("\n") + 1
        remedy = "Join its lists into one."
        raise DataError(f"the key '{key}' is repeated", remedy, file=path, item=f"line {line}")
    return content


def read_entry(raw: msgspec.Raw, type: type[T], refuse_repeats: bool = True) -> T:
    """One entry of a table that `read_json` left unparsed. Numbers may be strings. Raises `BadItem`."""
    try:
        entry = _decoder(cast(Any, type)).decode(raw)
        key = refuse_repeats and _repeated_field(raw, entry)
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        raise BadItem(Kind.BAD_ENTRY, str(error).replace("`", "'").replace("$.", "")) from None
    if key:
        raise BadItem(Kind.BAD_ENTRY, f"the key '{key}' is repeated")
    return entry


def read_entries(path: Path, table: Iterable[msgspec.Raw] | None, type: type[T], noun: str) -> list[T]:
    """A table in which one bad entry spoils the file. Raises `DataError`, about "`noun` number 3"."""
    entries = []
    for number, raw in enumerate(table or (), 1):
        try:
            entries.append(read_entry(raw, type, refuse_repeats=False))
        except BadItem as bad:
            raise DataError(bad.cause, bad.kind.remedy, file=path, item=f"{noun} number {number}") from None
    return entries


def read_item_json(path: Path, type: type[T]) -> T:
    """As `read_json`, for the label file of one image. Raises `BadItem`."""
    with failing_one_image():
        return read_json(path, type, refuse_repeats=True)


def peek(path: Path, size: int = _BLOCK) -> bytes:
    """The first and last `size` bytes of a file that may be huge: enough to detect its format by.

    NULs are taken out, so that ASCII words are found in UTF-16 too. A file that cannot be read gives nothing.
    """
    try:
        with path.open("rb") as file:
            head = file.read(size)
            file.seek(max(file.seek(0, os.SEEK_END) - size, len(head)))
            return (head + file.read()).replace(b"\0", b"")
    except OSError:
        return b""


def top_level_keys(path: Path) -> set[str]:
    """The keys of a small JSON file's object, to detect its format by.

    A large or broken file gives the keys near its two ends, at any depth. A file that is cut off must still
    be detected, or it would be passed over in silence.
    """
    with suppress(OSError, DataError):
        if path.stat().st_size <= _SMALL_FILE:
            return set(read_json(path, dict[str, msgspec.Raw]))
    return {key.decode() for key in re.findall(rb'"(\w+)"\s*:', peek(path, 4096))}


@contextmanager
def failing_one_image() -> Iterator[None]:
    """Within this block, a file that cannot be read is a `BadItem`, which fails its image alone."""
    try:
        yield
    except Stop:
        raise
    except DataError as error:
        if isinstance(error.__cause__, OSError):
            cause = f"its label file cannot be read: {error.__cause__.strerror}"
            raise BadItem(Kind.MISSING_LABEL, cause, error.file) from None
        cause = f"{error.item}: {error.cause}" if error.item else error.cause
        raise BadItem(Kind.BAD_LABEL, cause, error.file, error.remedy) from None


@functools.cache
def _decoder(type: Any) -> msgspec.json.Decoder:
    return msgspec.json.Decoder(type, strict=False)


def _decode_file(path: Path, decoder: msgspec.json.Decoder) -> tuple[bytes, Any]:
    """The file as strict JSON in UTF-8, and its content."""
    try:
        # Not through `read_text`: as one string, a file with a single emoji takes four times its size.
        with path.open("rb") as file, io.BytesIO() as utf8:
            shutil.copyfileobj(codecs.EncodedFile(file, "utf-8", _encoding_of(file.peek(4))), utf8)
            data = utf8.getvalue()
        return data, decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except (OSError, UnicodeError, msgspec.DecodeError):
        data = b""  # The file may be huge, and is about to be read again.
    data = _as_strict_json(path)
    return data, decoder.decode(data)


def _as_strict_json(path: Path) -> bytes:
    """A file that msgspec refused, written again with Python's NaN and Infinity in quotes.

    Raises `DataError`, with the line, if anything else is wrong with the file. Numbers keep their spelling.
    """
    try:
        content = json.loads(
            read_text(path),
            parse_constant=str,
            parse_float=msgspec.Raw,
            parse_int=msgspec.Raw,
            object_pairs_hook=_encode_object,
        )
        return msgspec.json.encode(content)
    except json.JSONDecodeError as error:
        raise _syntax_error(path, error) from None
    except UnicodeEncodeError as error:
        cause = f"it holds {error.object[error.start]!a}, which is half of a character"
        raise DataError(cause, "Correct it, or export the file again.", file=path) from None


def _encode_object(pairs: list[tuple[str, Any]]) -> msgspec.Raw:
    """Encoding each object as soon as it is parsed bounds the memory, and keeps a repeated key."""
    members = {_Key(name): value for name, value in pairs}
    return msgspec.Raw(msgspec.json.encode(members, enc_hook=str))


def _syntax_error(path: Path, error: json.JSONDecodeError) -> DataError:
    text = error.doc.rstrip()
    if not text:
        return DataError("the file is empty", _EXPORT_AGAIN, file=path)
    # A cut within a string or a number, as in `[{"a": 1}, {"na`, is reported at the start of that token.
    parsed, brackets = text[: error.pos].rstrip(), ("]", "}")
    within_token = parsed and not parsed.endswith(brackets) and not text.endswith(brackets)
    if error.pos >= len(text) or within_token:
        end = json.JSONDecodeError("", error.doc, len(error.doc))
        place = f"line {end.lineno}, column {end.colno}, after {path.stat().st_size:,} bytes"
        return DataError(f"the JSON is cut off at {place}", _EXPORT_AGAIN, file=path)
    return DataError(
        f"JSON is malformed: {error.msg.removesuffix(' at')}",
        "Correct it, or export the file again.",
        file=path,
        item=f"line {error.lineno}, column {error.colno}",
    )


class _Key(str):
    """A key of a JSON object that equals only itself, so that a dict keeps every occurrence of a name."""

    __slots__ = ()
    __eq__, __hash__ = object.__eq__, object.__hash__


# msgspec calls the hook with the type and the name. This one runs for every annotation, and needs no Python.
_KEY_LISTER = msgspec.json.Decoder(dict[_Key, msgspec.Raw], dec_hook=str.__new__)


def _repeated_field(data: bytes | msgspec.Raw, decoded: object) -> str | None:
    """A field of the struct `decoded` that its JSON has twice. msgspec keeps the last without a word."""
    if not isinstance(decoded, msgspec.Struct):
        return None
    names = list(map(str, _KEY_LISTER.decode(data)))
    if len(set(names)) == len(names):
        return None
    return next((field for field in decoded.__struct_fields__ if names.count(field) > 1), None)
