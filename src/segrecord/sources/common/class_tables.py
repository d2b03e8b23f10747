"""Class tables: which class each number or color of a label file stands for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segrecord.core.errors import DataError
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import BACKGROUND
from segrecord.sources.base import Category, Labels
from segrecord.sources.common.label_files import as_numbers, pack_colors, read_label
from segrecord.sources.common.pairing import read_lines
from segrecord.sources.common.regions import Regions
from segrecord.sources.common.walking import files_in

TABLE_FILES = (
    "labelmap.txt",
    "label_colors.txt",
    "label_color.txt",
    "classes.txt",
    "class_names.txt",
    "objectinfo150.txt",
    "labels.txt",
)
MAX_CLASSES = 65_535

_LONGEST_LINE = 500
_RGB = r"(?P<r>\d{1,3})[\s,]+(?P<g>\d{1,3})[\s,]+(?P<b>\d{1,3})"
_LINE_FORMS = [
    re.compile(form)
    for form in (
        rf"(?P<name>.+?)\s*:\s*(?:{_RGB})?(?::.*)?",  # CVAT's labelmap.txt
        rf"{_RGB}[\s,]+(?P<name>.+)",  # label_colors.txt
        rf"(?P<name>.+?)[\s,]+{_RGB}",
        r"(?P<value>\d{1,9})[\s:,]+(?P<name>.+)",
        r"(?P<name>.+)",
    )
]
_ADE_LINE = re.compile(r"(?P<value>\d{1,9})\s+[\d.]+\s+\d+\s+\d+\s+(?P<name>.+)")
_IGNORE_NAMES = ("ignore", "ignored", "void", "unlabeled", "unlabelled")


class Entry(NamedTuple):
    """One class: its name, its number in label files, and its color as `pack_colors` gives it."""

    name: str
    value: int
    color: int | None = None


@dataclass(frozen=True)
class ClassTable:
    """Classes, and the label (an index into them, or `ignore`) of each number and color."""

    categories: Sequence[Category]
    values: Mapping[int, int]
    origin: str  # for messages: "the 3 classes of classes.txt"
    colors: Mapping[int, int] = field(default_factory=dict)
    ignore: int = 255
    remedy: str = ""  # for a number that it lacks

    @classmethod
    def of(cls, entries: Sequence[Entry], source: str, void: Sequence[Entry] = ()) -> ClassTable:
        """255 and 65535 mean "ignore" unless a class has them, and so does everything in `void`."""
        ignore = ignore_for(len(entries))
        values = {255: ignore, 65535: ignore}
        colors: dict[int, int] = {}
        for label, entry in [*enumerate(entries), *((ignore, entry) for entry in void)]:
            values[entry.value] = label
            if entry.color is not None:
                colors[entry.color] = -1 if entry.color in colors else label
        categories = [Category(entry.name, entry.value, thing=False) for entry in entries]
        return cls(categories, values, f"the {len(entries)} classes of {source}", colors, ignore)

    def label(self, value: int, path: Path) -> int:
        """The label of a number in the file at `path`. Raises `BadItem`."""
        if value not in self.values:
            cause = f"its label file has the value {value}, which is not among {self.origin}"
            raise BadItem(Kind.UNKNOWN_CLASS, cause, path, self.remedy)
        return self.values[value]

    def read(self, path: Path) -> np.ndarray:
        """A label file of numbers or colors, as labels. Raises `BadItem`."""
        pixels = read_label(path)
        if pixels.ndim == 3 and self.colors:
            return self.paint_colors(pixels, path)
        remedy = "Give each class its color in a labelmap.txt, a line each, as in road:128,64,128."
        regions = Regions(as_numbers(pixels, path, self.remedy or remedy))
        return regions.paint([self.label(value, path) for value in regions.ids])

    def paint_colors(self, pixels: np.ndarray, path: Path) -> np.ndarray:
        """RGB pixels as labels. Raises `BadItem`."""
        packed = pack_colors(pixels)
        regions = Regions(packed)
        for color in regions.ids:
            if self.colors.get(color, -1) < 0:
                y, x = np.argwhere(packed == color)[0]
                owners = "more than one" if color in self.colors else "none"
                cause = (
                    f"its label file has the color {tuple(pixels[y, x].tolist())} at x={x}, y={y}, "
                    f"which belongs to {owners} of {self.origin}"
                )
                remedy = "Give the color to one class, or export the labels again without smoothing."
                raise BadItem(Kind.UNKNOWN_CLASS, cause, path, remedy)
        return regions.paint([self.colors[color] for color in regions.ids])


@dataclass(frozen=True)
class MaskLabels:
    """One mask of class numbers or colors."""

    files: Sequence[Path]
    table: ClassTable
    stored_bytes: int = 0

    def read(self, height: int, width: int, report: Report) -> Labels:
        return Labels(label_map=self.table.read(self.files[0]))


def ignore_for(classes: int) -> int:
    """The ignore value for a table of this many classes."""
    if classes > MAX_CLASSES:
        raise DataError(f"there are {classes:,} classes, and the limit is {MAX_CLASSES:,}. Merge some.")
    return 255 if classes <= 255 else MAX_CLASSES


def numbered(names: Iterable[str]) -> list[Entry]:
    """Entries for names that stand for 0, 1, 2 and so on."""
    return [Entry(name, value) for value, name in enumerate(names)]


def voc_color(index: int) -> int:
    """VOC's palette, which DAVIS shares: an index's bits go to red, green and blue in turn, top bit first."""
    return sum((index >> bit & 1) << (8 * (bit % 3) + 7 - bit // 3) for bit in range(8))


def find_table(*folders: Path, names: Sequence[str] = TABLE_FILES) -> Path | None:
    """The class table in the first of these folders to have one."""
    for folder in folders:
        files = {file.name.lower(): file for file in files_in(folder, (".txt",))}
        for name in names:
            if name in files:
                return files[name]
    return None


def read_table(path: Path) -> ClassTable:
    """The classes in a text file, a line each."""
    lines = [line for line in read_lines(path) if not line.startswith("#") and line != "__ignore__"]
    if path.name.lower() == "objectinfo150.txt":  # ADE20K: under a heading, from 1; 0 is not scored.
        return ClassTable.of(_entries(path, lines[1:], [_ADE_LINE]), str(path), [Entry("", 0)])
    entries = _entries(path, lines, _LINE_FORMS)
    void = [entry for entry in entries if entry.value == 255 and entry.name.lower() in _IGNORE_NAMES]
    return ClassTable.of(with_background([entry for entry in entries if entry not in void]), str(path), void)


def with_background(entries: list[Entry]) -> list[Entry]:
    """Adds class 0 to a table that names only its objects: one alone, or any numbered from 1."""
    if len(entries) == 1 and entries[0].value == 0:
        entries = [entries[0]._replace(value=1)]
    if any(entry.value == 0 or entry.name == BACKGROUND for entry in entries):
        return entries
    return [Entry(BACKGROUND, 0, 0 if any(entry.color for entry in entries) else None), *entries]


def _entries(path: Path, lines: list[str], forms: Sequence[re.Pattern[str]]) -> list[Entry]:
    """All lines are read in the first form that fits them all, so "3 seater sofa" can be a plain name."""
    plausible = bool(lines) and max(map(len, lines)) <= _LONGEST_LINE
    form = next((form for form in forms if plausible and all(map(form.fullmatch, lines))), None)
    if form is None:
        raise DataError(f"{path} is not a list of classes. Write one name on each line.")
    entries = []
    for number, found in enumerate(filter(None, map(form.fullmatch, lines))):
        parts = found.groupdict()
        rgb = [int(parts[channel]) for channel in "rgb" if parts.get(channel)]
        if max(rgb, default=0) > 255:
            raise DataError(f"{path}: '{found[0]}' has a color value above 255. Correct it.")
        color = int(pack_colors(np.array(rgb))) if rgb else None
        entries.append(Entry(parts["name"], int(parts.get("value", number)), color))
    for what, column in (("class", 0), ("number", 1)):
        seen = set()
        for entry in entries:
            if entry[column] in seen:
                raise DataError(f"{path} lists the {what} '{entry[column]}' twice. List each once.")
            seen.add(entry[column])
    return sorted(entries, key=lambda entry: entry.value)
