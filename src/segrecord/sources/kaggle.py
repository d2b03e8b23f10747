"""Kaggle's CSV of run lengths. A row is one object, and pixels count from 1, down the columns.

So `a.jpg,651 20 715 5` is 20 pixels from the 651st and 5 from the 715th. `b.jpg,` has no object.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segrecord.core import rle
from segrecord.core.errors import DataError, Stop
from segrecord.core.limits import MAX_EDGES, MAX_NUMBERS
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.formats.directories import files_in, natural_key
from segrecord.formats.file_index import FileIndex
from segrecord.formats.text_files import peek, read_text
from segrecord.sources.base import (
    Category,
    Draft,
    Item,
    Labels,
    Listing,
    Request,
    Split,
    check_edge_count,
    check_object_count,
)
from segrecord.sources.image_search import keyed_by_name
from segrecord.sources.named_files import images_below, stem
from segrecord.sources.split_names import split_kind
from segrecord.sources.yolo import NO_MASK

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "a CSV file of run lengths, beside a folder of images"
OUTRANKS = ("folders",)

# Headings, by their letters alone. Sartorius and UW-Madison run along the rows.
_DOWN = "encodedpixels|rlemask|maskrle|rle|encoding"
_ALONG = "id,annotation,width,height,celltype|id,class,segmentation"


def detect(path: Path) -> bool:
    return any(map(_headings, [path] if path.is_file() else files_in(path, (".csv",))))


def _headings(file: Path) -> tuple[int, str] | None:
    """The index and the letters of the line of headings, if this is a table of labels."""
    if file.suffix.lower() == ".csv" and "submission" not in file.name.lower():
        for index, line in enumerate(peek(file, 1024).lower().splitlines()[:5]):
            letters = re.sub(b"[^a-z,]", b"", re.sub(b"[;\t]", b",", line)).decode()
            if re.search(rf"(,({_DOWN})|^({_DOWN}),.*|{_ALONG})\b", letters):
                return index, letters
    return None


class _Row(NamedTuple):
    line: int
    name: str  # of the class
    runs: str
    size: tuple[int, int] | None


def _read_table(file: Path, first: int, letters: str) -> dict[str, list[_Row]]:
    """The rows of each image."""
    headings, lines = letters.split(","), read_text(file).splitlines(keepends=True)
    columns = (
        "imageidclassid|imagelabel",  # both in one, as in a.jpg_1
        "image(id|name)?|img|id|filename",
        "class(id)?|categoryid|label|celltype|organ",
        f"{_DOWN}|annotation|segmentation",
        "(img)?height",
        "(img)?width",
    )
    both, image, label, runs, height, width = (
        next(filter(re.compile(c).fullmatch, headings), "") for c in columns
    )
    reader = csv.reader(lines, delimiter=max(",;\t", key=lines[first].count))
    usual_limit = csv.field_size_limit(12 * MAX_NUMBERS)
    table: dict[str, list[_Row]] = {}
    try:
        for cells in (cells for cells in islice(reader, first + 1, None) if "".join(cells).strip()):
            row = dict(zip(headings, map(str.strip, cells))) | {"-": "object"}
            key, name = row[both].rsplit("_", 1) if both else (row[image or headings[0]], row[label or "-"])
            size = (int(row[height]), int(row[width])) if height and width else None
            numbers = "" if row[runs].lower() in ("-1", "nan", "1 0") else row[runs]
            if any(cells[len(headings) :]) or (numbers and not name):
                raise ValueError
            table.setdefault(key, []).append(_Row(reader.line_num, name.removesuffix(".0"), numbers, size))
            check_object_count(len(table[key]))
    except (BadItem, csv.Error, KeyError, ValueError) as error:
        cause = str(error) if isinstance(error, (BadItem, csv.Error)) else "it does not fit the headings"
        raise DataError(cause, "Correct it.", file=file, item=f"line {reader.line_num}") from None
    finally:
        csv.field_size_limit(usual_limit)
    return table


def find_splits(request: Request) -> list[Split]:
    """A split for each table, and one of test images if they have none."""
    root = request.path.parent if request.path.is_file() else request.path
    folders = {path: name.rpartition("/")[0] for path, name in images_below(request.images or root).items()}
    images = {path: split_kind(folder) for path, folder in folders.items() if "mask" not in folder.lower()}
    tables = {
        file: _read_table(file, *head) for file in files_in(root, (".csv",)) if (head := _headings(file))
    }
    splits = []
    for file in filter(lambda file: request.path in (root, file), tables):
        name = split_kind(file.stem.replace("solution", "test"))
        splits.append(Split(name, file, partial(_read, request, file, name or "train", tables, images)))
    tests = [
        Item("", at, f"{folders[at]}/{at.name}".partition("/")[2], None)
        for at in images
        if images[at] == "test"
    ]
    if tests and request.path == root and all(split.name != "test" for split in splits):
        splits.append(Split("test", root, lambda _: Listing([], keyed_by_name(tests))))
    return splits


def _read(
    request: Request,
    file: Path,
    split: str,
    tables: dict[Path, dict[str, list[_Row]]],
    images: dict[Path, str],
    report: Report,
) -> Listing:
    table, top = tables[file], request.images or file.parent
    own = [path for path, kind in images.items() if kind in ("", split) or "test" not in (kind, split)]
    index = FileIndex([top], [top / split, top / f"{split}_images"], own)
    suffixes = sorted({path.suffix for path in own})
    names = sorted({row.name for rows in table.values() for row in rows if row.name}, key=natural_key)
    labels, along_rows = (
        {name: n for n, name in enumerate(names)},
        bool(re.search(_ALONG, str(_headings(file)))),
    )
    report.state("runs", f"from 1, {'along the rows' if along_rows else 'down the columns'}")
    items: dict[Path, Item] = {}
    for key, rows in table.items():
        with report.item(file, f"image {key}"):
            image = index.find(*(key + suffix for suffix in ([""] if stem(key) != key else suffixes)), key)
            if image in items:
                raise BadItem(Kind.DUPLICATE_ID, f"{image} is also the image '{items[image].file_name}'")
            objects = [(row.line, labels[row.name], row.runs) for row in rows if row.runs]
            items[image] = Item("", image, stem(key) + image.suffix, _Runs(objects, along_rows), rows[0].size)
    listed = {Path(stem(key)).name for other in tables.values() for key in other}
    folders = {image.parent for image in items if (images.get(image) or "train") == split}
    if rest := [path for path in own if path.parent in folders and stem(path.name) not in listed]:
        # Severstal lists only images that have objects. A folder of no split may hold test images too.
        doubtful = any(not row.runs for rows in table.values() for row in rows) or (
            not images[rest[0]] and any(file.parent.glob("*submission*"))
        )
        if doubtful and not request.options.no_mask:
            raise Stop(f"{len(rest):,} images have no row, such as {rest[0]}", NO_MASK, file=file)
        no_mask = request.options.no_mask or "empty"
        report.state("images with no row", no_mask, f"--no-mask {no_mask}")
        items |= {at: Item("", at, at.name, _Runs([], False) if no_mask == "empty" else None) for at in rest}
    categories = [Category(f"class_{name}" if name.isdigit() else name, name) for name in names]
    return Listing(categories, keyed_by_name(list(items.values())))


class _Runs(NamedTuple):
    objects: Sequence[tuple[int, int, str]]  # each one's line, label and runs
    along_rows: bool
    files: Sequence[Path] = ()

    def fingerprint(self) -> object:
        return [[label, runs, self.along_rows] for _, label, runs in self.objects]

    def read(self, height: int, width: int, report: Report) -> Labels:
        drafts, count = [], 0
        for line, label, runs in self.objects:
            with report.item("", f"line {line}"):
                edges = self._edges(runs, height, width)
                drafts.append(Draft(f"line {line}", label, edges))
                count += len(edges)
            check_edge_count(count)
        return Labels(drafts)

    def _edges(self, runs: str, height: int, width: int) -> np.ndarray:
        try:
            pairs = np.array(runs.split(maxsplit=MAX_NUMBERS), np.int64).reshape(-1, 2)
        except (ValueError, OverflowError):
            raise BadItem(
                Kind.BAD_RLE, f"its runs are not up to {MAX_NUMBERS:,} whole numbers in pairs"
            ) from None
        starts, edges = pairs[:, 0], pairs.clip(-1, 2**60).cumsum(axis=1).ravel() - 1
        if (np.diff(edges, prepend=0) < 0).any():
            remedy = (
                "Count each start from the image's first pixel, and not from the run before as SIIM does."
            )
            raise BadItem(Kind.BAD_RLE, "its runs do not rise from the pixel 1", remedy=remedy)
        if edges[-1] > height * width:
            raise BadItem(Kind.BAD_RLE, f"its runs end at {edges[-1]:,}, past the {width}x{height} image")
        if self.along_rows:
            return rle.union(edges.astype(np.int32), np.empty(0, np.int32))
        # In a shape, runs start a column apart. Only an oblong image can show that they are a row apart.
        down, along = (
            np.isin(starts + side, [starts - 1, starts, starts + 1]).sum() for side in (height, width)
        )
        if along > 4 * down + 4:
            raise BadItem(Kind.BAD_RLE, "its runs go along the rows", remedy="Encode the transposed masks.")
        try:
            return rle.transpose(edges, width, height, MAX_EDGES)
        except rle.TooIntricate:
            raise BadItem(Kind.OVER_LIMIT, f"its outline is past the limit of {MAX_EDGES:,} pixels") from None
