"""Ultralytics' YOLO: a label file for each image, and a YAML file that describes the dataset.

    0 0.1 0.1 0.5 0.1 0.3 0.4       a class, and a polygon: x, y, x, y, ...
    2 0.5 0.5 0.2 0.3               a class, and a box: its center and its size

Coordinates are fractions of the image's size, and classes are numbered from 0, with no background.
"""

from __future__ import annotations

import os
import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ruamel.yaml import YAML, YAMLError

from segrecord.core.errors import DataError
from segrecord.core.limits import MAX_CONFIG_BYTES, MAX_OBJECTS, MAX_ROW_BYTES, MAX_VERTICES
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats.text_files import peek, read_item_text, read_text

_REACH = 0.5  # how far outside the image a coordinate may lie, as a fraction of its size
_MOST_LABEL_BYTES, _MOST_YAML_BYTES = MAX_ROW_BYTES // 4, 4 * MAX_CONFIG_BYTES
_MOST_CLASSES = 100_000
_LINE = re.compile(rb"^\W*\d+(\.0*)?([ \t]+[-+.\de]+){4}", re.M | re.I)
_CLASSES_KEY = re.compile(rb"""(?:^|[\s{,\xbf\xfe\xff])["']?(?:names|nc)["']?\s*:""")
_NOTHING = ("", "null", "~", "None")


# Label files


class YoloLine(NamedTuple):
    """One line of a label file."""

    line: int
    label: int
    numbers: np.ndarray  # float32 fractions of the image: x, y, x, y, ...; or a box's center and size


def looks_like_labels(path: Path) -> bool:
    """Whether a line at either end of a text file is a class and at least four numbers."""
    return _LINE.search(peek(path, 256)) is not None


def read_rows(path: Path, report: Report) -> list[YoloLine]:
    """The good lines of a file. As in Ultralytics, a repeated line counts once. Raises `BadItem`."""
    if _is_larger(path, _MOST_LABEL_BYTES):
        cause = f"its label file is past the limit of {_MOST_LABEL_BYTES:,} bytes"
        raise BadItem(Kind.OVER_LIMIT, cause, path)
    lines = read_item_text(path).splitlines()
    if len(lines) > MAX_OBJECTS:
        raise BadItem(Kind.OVER_LIMIT, f"it has {len(lines):,} objects, and the limit is {MAX_OBJECTS:,}")
    rows: dict[tuple[int, bytes], YoloLine] = {}
    for number, line in enumerate(lines, 1):
        if words := line.partition("#")[0].split():
            with report.item(path, f"line {number}"):
                row = _row(number, words)
                first = rows.setdefault((row.label, row.numbers.tobytes()), row)
                if first is not row:
                    report.add(Kind.REPEATED_OBJECT, f"it repeats line {first.line}")
    return list(rows.values())


def _row(line: int, words: list[str]) -> YoloLine:
    if len(words) > 2 * MAX_VERTICES:
        raise BadItem(Kind.OVER_LIMIT, f"its polygon is past the limit of {MAX_VERTICES:,} vertices")
    try:
        label, numbers = float(words[0]), np.array(words[1:], np.float64)
    except ValueError:
        cause = f"it is not a class and coordinates, with spaces between: {reprlib.repr(' '.join(words))}"
        raise BadItem(Kind.BAD_ENTRY, cause) from None
    if not (0 <= label < 2**31 and label.is_integer()):
        raise BadItem(Kind.UNKNOWN_CLASS, f"its class, {words[0]}, is not a whole number from 0 up")
    if len(numbers) % 2:
        cause = f"it has an odd count of coordinates, {len(numbers)}"
        raise BadItem(
            Kind.BAD_POLYGON, cause, remedy="Remove any confidence, track id or keypoints from the line."
        )
    if len(numbers) < 4:
        raise BadItem(Kind.EMPTY_OBJECT, f"it has {len(numbers)} coordinates")
    wild = np.flatnonzero(~(np.abs(numbers - 0.5) <= 0.5 + _REACH))
    if len(wild):
        cause = f"it has the coordinate {words[1 + wild[0]]}, which is not a fraction of the image's size"
        raise BadItem(Kind.BAD_POLYGON, cause, remedy="Divide x by the image's width, and y by its height.")
    return YoloLine(line, int(label), numbers.astype(np.float32))


def polygon_line(label: int, points: np.ndarray, height: int, width: int) -> str:
    """The line of a polygon through these pixels, [N, 2] as x and y.

    Readers round down, so each vertex is its pixel's center, which stays in that pixel.
    """
    fractions = (points + 0.5) / (width, height)
    return f"{label} {' '.join(f'{number:.6f}' for number in fractions.ravel())}\n"


def _is_larger(path: Path, limit: int) -> bool:
    """A missing file is left for its reader to report."""
    return os.path.isfile(path) and os.path.getsize(path) > limit


# The YAML file


@dataclass(frozen=True)
class YoloDescription:
    names: dict[int, str]  # by number; empty if the file gives only their count
    count: int
    path: str  # the dataset's folder, which is often that of another machine
    splits: dict[str, list[str]]  # each one's folders and lists of images


def is_description(path: Path) -> bool:
    """Whether a YAML file declares classes. A model's file has `nc` too, beside its `backbone`."""
    text = peek(path, 2**16)
    return _CLASSES_KEY.search(text) is not None and b"backbone:" not in text


def read_description(path: Path, is_split: Callable[[str], bool]) -> YoloDescription:
    """`is_split` tells which keys name a split."""
    content = _load(path)
    if "kpt_shape" in content:
        cause = "it describes a YOLO pose dataset, which has keypoints and no masks"
        raise DataError(cause, "Export polygons.", file=path)
    if "masks_dir" in content:
        remedy = "Convert its folder with --format folders."
        raise DataError("it describes a dataset of PNG masks", remedy, file=path)
    names = _names(path, content.get("names"))
    count = content.get("nc") or str(len(names))
    if not (isinstance(count, str) and re.fullmatch(r"[0-9]{1,9}", count) and int(count) <= _MOST_CLASSES):
        raise DataError("nc is not a count of classes", "Correct or remove it.", file=path)
    if names and int(count) != len(names):
        raise DataError(
            f"it has {len(names)} names, but nc is {count}", "Correct the one that is wrong.", file=path
        )
    splits = {key: _texts(value) for key, value in content.items() if isinstance(key, str) and is_split(key)}
    return YoloDescription(
        names,
        int(count),
        "".join(_texts(content.get("path"))),
        {key: value for key, value in splits.items() if value},
    )


def write_description(path: Path, splits: Mapping[str, str | None], names: Sequence[str]) -> None:
    """`splits` has each one's folder of images. There is no `path`, so that the dataset can be moved."""
    yaml = YAML()
    yaml.version = (1, 1)  # As Ultralytics reads it, so that a class named "no" or "on" is put in quotes.
    yaml.dump({**splits, "names": dict(enumerate(names))}, path)


def _load(path: Path) -> dict[Any, Any]:
    """Every value stays text, so that classes named `no` or `007` keep their names."""
    doubt = "Does it describe a dataset?"
    if _is_larger(path, _MOST_YAML_BYTES):
        raise DataError(f"it is past the limit of {_MOST_YAML_BYTES:,} bytes", doubt, file=path)
    try:
        content = YAML(typ="base").load(read_text(path))
    except RecursionError:
        raise DataError("its nesting is past the limit", doubt, file=path) from None
    except TypeError:  # The parser makes a key of a list, and fails to hash one that holds another.
        raise DataError("one of its keys is a list", "Correct the YAML.", file=path) from None
    except (
        YAMLError,
        ValueError,
        OverflowError,
        AssertionError,
    ) as error:  # as for `\UFFFFFFFF`, `%YAML 1.9`
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", None) or str(error)
        line = f"line {mark.line + 1}" if mark else ""
        raise DataError(cause, "Correct the YAML.", file=path, item=line) from None
    if not isinstance(content, dict):
        raise DataError("it is not lines of `key: value`", "It needs `names` and `train`.", file=path)
    return content


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [text.strip() for text in values if isinstance(text, str) and text.strip() not in _NOTHING]


def _names(path: Path, names: Any) -> dict[int, str]:
    if not names:
        return {}
    pairs = list(names.items()) if isinstance(names, dict) else list(enumerate(names))
    plain = all(
        re.fullmatch(r"[0-9]{1,9}", str(key)) and isinstance(name, str) and name.strip()
        for key, name in pairs
    )
    if isinstance(names, str) or not plain:
        raise DataError(
            "names is not a list of names, or lines such as `0: person`", "Correct it.", file=path
        )
    return dict(sorted((int(key), name.strip()) for key, name in pairs))
