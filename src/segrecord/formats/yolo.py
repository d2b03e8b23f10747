"""Ultralytics' YOLO: a label file for each image, and a YAML file that describes the dataset.

    0 0.1 0.1 0.5 0.1 0.3 0.4       a class, and a polygon: x, y, x, y, ...
    2 0.5 0.5 0.2 0.3               a class, and a box: its center and its size

Coordinates are fractions of the image's size, and classes are numbered from 0, with no background.
"""

from __future__ import annotations

import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ruamel.yaml import YAML

from segrecord.core.errors import DataError
from segrecord.core.limits import MAX_CLASSES, MAX_OBJECTS, MAX_ROW_BYTES, MAX_VERTICES
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats.text_files import failing_one_image, peek, read_text, read_yaml

_REACH = 0.5  # how far outside the image a coordinate may lie, as a fraction of its size
_MOST_LABEL_BYTES = MAX_ROW_BYTES // 4
_LINE = re.compile(rb"^\W*\d+(\.0*)?([ \t]+[-+.\de]+){4}", re.M | re.I)
_CLASSES_KEY = re.compile(rb"""(?:^|[\s{,\xbf\xfe\xff])["']?(?:names|nc)["']?\s*:""")
_NOTHING = ("", "null", "~", "None")
_REMOVE_EXTRAS = "Remove any confidence, track id or keypoints."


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
    rows: dict[tuple[int, bytes], YoloLine] = {}
    for number, words in _lines(path):
        with report.item(path, f"line {number}"):
            row = _row(number, words)
            first = rows.setdefault((row.label, row.numbers.tobytes()), row)
            if first is not row:
                report.add(Kind.REPEATED_OBJECT, f"it repeats line {first.line}")
    return list(rows.values())


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and the words of each line that has any. Splitting stops just past the limits."""
    with failing_one_image():
        lines = re.split(r"\r\n?|\n", read_text(path, _MOST_LABEL_BYTES), maxsplit=MAX_OBJECTS)
    if "".join(lines[MAX_OBJECTS:]).strip():
        raise BadItem(Kind.OVER_LIMIT, f"its label file is past the limit of {MAX_OBJECTS:,} lines", path)
    for number, line in enumerate(lines, 1):
        if words := line.partition("#")[0].split(maxsplit=2 * MAX_VERTICES):
            yield number, words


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
        raise BadItem(Kind.BAD_POLYGON, cause, remedy=_REMOVE_EXTRAS)
    if len(numbers) < 4:
        raise BadItem(Kind.EMPTY_OBJECT, f"it has {len(numbers)} coordinates")
    wild = np.flatnonzero(~(np.abs(numbers - 0.5) <= 0.5 + _REACH))
    if len(wild):
        cause = f"it has the coordinate {words[1 + wild[0]]}, which is not a fraction of the image's size"
        raise BadItem(Kind.BAD_POLYGON, cause, remedy=f"Divide by the width and height. {_REMOVE_EXTRAS}")
    return YoloLine(line, int(label), numbers.astype(np.float32))


def refuse_poses_and_tracks(files: Sequence[Path]) -> None:
    """Raise `DataError` if a dataset's lines would pass as polygons, and are none.

    This is a heuristic, which one polygon in 600 fits by chance, so it takes several. In a sample of lines:
    1. Poses are all equally long, each is a box around its other points, and three or half are no outline.
    2. With tracks, half end in a confidence and an id, which would be a lone vertex on the bottom edge.
       They are at least three, or all.
    """
    lines, tracks = [], 0
    for path in files[:: len(files) // 100 + 1]:
        with suppress(BadItem, ValueError):
            for words in (words for _, words in islice(_lines(path), 10) if 4 < len(words) < 10_000):
                lines.append(numbers := np.array(words[1:], float))
                lone = len(words) > 6 and numbers[1:-2:2].max() < 1 <= numbers[-1]
                tracks += lone and numbers[-2] <= 1 and words[-1].isdigit()
    signs = [max(_pose_signs(numbers, 2), _pose_signs(numbers, 3)) for numbers in lines]
    if len(set(map(len, lines))) == 1 and all(signs) and signs.count(2) >= min(len(lines) / 2, 3):
        raise DataError("its lines are poses: boxes with keypoints", "Export polygons.", file=files[0].parent)
    if lines and tracks >= max(len(lines) / 2, min(len(lines), 3)):
        remedy = "Remove those two numbers. If they are a vertex, write the last as 1.0."
        raise DataError("its lines end in a confidence and a track id", remedy, file=files[0].parent)


def _pose_signs(numbers: np.ndarray, step: int) -> int:
    """1 if a box holds the keypoints of `step` numbers after it; 2 if a polygon would hardly start so."""
    center, size, rest = numbers[:2], numbers[2:4], numbers[4:]
    if len(rest) % step or len(rest) <= step:
        return 0
    points, flags = np.hsplit(rest.reshape(-1, step), [2])
    points = points[points.any(axis=1)] - center  # A point that is not labelled is 0, 0.
    if (abs(points) > size / 2 + 0.02).any() or (abs(center - 0.5) + size / 2 > 0.52).any():
        return 0
    is_spike = (abs(size - center) > size / 2).any() and (abs(points) < abs(size - center).max()).all()
    fills = (np.minimum(points.max(axis=0, initial=0), -points.min(axis=0, initial=0)) > size / 5).all()
    return 1 + bool(is_spike or (np.isin(flags, (0, 1, 2)).all() if flags.size else fills))


def polygon_line(label: int, points: np.ndarray, height: int, width: int) -> str:
    """The line of a polygon through these pixels, [N, 2] as x and y.

    Readers round down, so each vertex is its pixel's center, which stays in that pixel.
    """
    fractions = (points + 0.5) / (width, height)
    return f"{label} {' '.join(f'{number:.6f}' for number in fractions.ravel())}\n"


# The YAML file


class YoloDescription(NamedTuple):
    names: dict[int, str]  # by number
    nc: int  # the count of classes, which a file may give alone
    path: str  # the dataset's folder, which is often that of another machine
    splits: dict[str, list[str]]  # each one's folders and lists of images


def is_description(path: Path) -> bool:
    """Whether a YAML file declares classes. A model's file has `nc` too, beside its `backbone`."""
    text = peek(path, 2**16)
    return _CLASSES_KEY.search(text) is not None and b"backbone:" not in text


def read_description(path: Path, is_split: Callable[[str], bool]) -> YoloDescription:
    """`is_split` tells which keys name a split."""
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise DataError("it is not lines of `key: value`", "It needs `names` and `train`.", file=path)
    if isinstance(content.get("data"), dict):  # MindYOLO's form, with `train_set` for `train`
        content = {str(key).removesuffix("_set"): value for key, value in content["data"].items()}
    if "kpt_shape" in content:
        cause = "it describes a YOLO pose dataset, which has keypoints and no masks"
        raise DataError(cause, "Export polygons.", file=path)
    if "masks_dir" in content:
        remedy = "Convert its folder with --format folders."
        raise DataError("it describes a dataset of PNG masks", remedy, file=path)
    names = _names(path, content.get("names") or [])
    count = content.get("nc") or str(len(names))
    if not (isinstance(count, str) and re.fullmatch(r"[0-9]{1,9}", count) and int(count) <= MAX_CLASSES):
        raise DataError("nc is not a count of classes", "Correct or remove it.", file=path)
    if names and int(count) != len(names):
        raise DataError(f"it has {len(names)} names, but nc is {count}", "Correct one of them.", file=path)
    splits = {key: _texts(value) for key, value in content.items() if is_split(str(key)) and _texts(value)}
    return YoloDescription(names, int(count), "".join(_texts(content.get("path"))), splits)


def write_description(
    path: Path, splits: Mapping[str, str | None], names: Sequence[str], channels: int | None
) -> None:
    """`splits` has each one's folder of images. There is no `path`, so that the dataset can be moved."""
    yaml = YAML()
    yaml.version = (1, 1)  # As Ultralytics reads it, so that a class named "no" or "on" is put in quotes.
    stated = {} if channels is None else {"channels": channels}
    yaml.dump({**splits, "names": dict(enumerate(names)), **stated}, path)


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [text.strip() for text in values if isinstance(text, str) and text.strip() not in _NOTHING]


def _names(path: Path, names: Any) -> dict[int, str]:
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    for key, name in pairs:
        named = isinstance(name, str) and name.strip() and not isinstance(names, str)
        if not (named and re.fullmatch(r"[0-9]{1,9}", str(key))):
            raise DataError("names is not a list of names", "Write lines such as `0: person`.", file=path)
    return dict(sorted((int(key), name.strip()) for key, name in pairs))
