"""Class tables: which class each number or color of a mask stands for.

`find_table` and `read_table` give the `ClassTable` of a dataset of masks, with a background added and the
ignore index set apart. `find_names` and `read_names` give a list of names as it stands, for YOLO and labelme.
`table_rows` parses the text of both.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from segrecord.core.errors import DataError
from segrecord.core.labels import ignore_for
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import BACKGROUND
from segrecord.core.regions import Regions
from segrecord.formats.directories import names_in
from segrecord.formats.label_images import WHITES, as_numbers, has_colors, pack_colors
from segrecord.formats.text_files import read_json
from segrecord.sources.base import Category
from segrecord.sources.masks.table_rows import TableRow, read_rows
from segrecord.sources.named_files import LABEL_SUFFIXES

_TABLE_SUFFIXES = (".txt", ".csv", ".tsv")
_HUGGING_FACE, _SUPERVISELY = "id2label.json", "obj_class_to_machine_color.json"
_TABLE_STEMS = (  # the best first
    "labelmap",
    "label_colors",
    "label_color",
    "classes",
    "class_names",
    "objectinfo150",
    "labels",
    "_classes",
    "label_map",
    "class_dict",
    "label_class_dict",
    "class_list",
    "label_names",
    "codes",
)
TABLE_FILES = (
    *(stem + suffix for suffix in _TABLE_SUFFIXES for stem in _TABLE_STEMS),
    _HUGGING_FACE,
    _SUPERVISELY,
)
GRAY = 0x010101  # A packed gray is its shade times this.

# Names for what is not scored. Only the first group in use counts: beside "ignore", "void" is a class.
_IGNORE_NAMES = (
    ("__ignore__",),
    ("ignore", "ignored", "_ignore_", "ignore_index", "ignore_label"),
    ("void", "unlabeled", "unlabelled"),
)

NAME_FILES = ("classes.txt", "labels.txt", "class_names.txt", "obj.names", "classes.names", "_darknet.labels")


class TableEntry(NamedTuple):
    """One class: its name, its number in label files, and its color as `pack_colors` gives it."""

    name: str
    value: int
    color: int | None = None


@dataclass(frozen=True)
class ClassTable:
    """Classes, and the label (an index into them, or `ignore`) of each number and color."""

    categories: Sequence[Category]
    values: Mapping[int, int]
    origin: str = field(compare=False)  # for messages: "the 3 classes of classes.txt"
    colors: Mapping[int, int] = field(default_factory=dict)  # The label is -1 where classes share a color.
    ignore: int = 255
    remedy: str = ""  # for a number that the table lacks
    names_white: bool = False  # The table has a line for 255 or 65535.
    numbered: bool = field(default=True, compare=False)  # false for a list whose lines state no values
    grays_are_colors: bool = False  # A gray mask that fits both the values and the colors is read by color.
    bit_is_one: bool = False  # White in a 1-bit file is the value 1, and not 255.
    source: str = field(default="", compare=False)  # for messages: "classes.txt"

    @classmethod
    def of(cls, entries: Sequence[TableEntry], source: str, void: Sequence[TableEntry] = ()) -> ClassTable:
        """255 and 65535 mean "ignore" unless a class has them, and so does everything in `void`."""
        ignore = ignore_for(len(entries))
        values = dict.fromkeys(sorted(WHITES), ignore)
        colors: dict[int, int] = {}
        for label, entry in [*enumerate(entries), *((ignore, entry) for entry in void)]:
            values[entry.value] = label
            if entry.color is not None:
                colors[entry.color] = label if colors.get(entry.color, label) == label else -1
        categories = [Category(entry.name, entry.value, thing=False) for entry in entries]
        origin = f"the {len(entries)} classes of {source}"
        remedy = (
            "Correct the mask or the class table. A plain list starts with the class of 0, usually the "
            "background, and a line such as 128,road gives a class its value."
        )
        names_white = any(entry.value in WHITES for entry in (*entries, *void))
        return cls(categories, values, origin, colors, ignore, remedy, names_white, source=source)

    @property
    def names(self) -> list[str]:
        return [category.name for category in self.categories]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that decides which label a pixel gets. It is cached, as every mask asks for it."""
        meaning = self.values, self.colors, self.ignore, self.grays_are_colors, self.bit_is_one
        return xxhash.xxh3_64_hexdigest(json.dumps(meaning, sort_keys=True).encode())

    def with_background(self) -> ClassTable:
        """The same names after a background, for masks that are matched with classes by name."""
        names = [BACKGROUND, *(name for name in self.names if name != BACKGROUND)]
        return ClassTable.of(numbered(names), self.source)

    def label(self, value: int, path: Path, remedy: str = "") -> int:
        """The label of a number in the file at `path`. Raises `BadItem`."""
        if value not in self.values:
            cause = f"its label file has the value {value}, which is not among {self.origin}"
            raise BadItem(Kind.UNKNOWN_CLASS, cause, path, f"{self.remedy} {remedy}".strip())
        return self.values[value]

    def paint(self, pixels: np.ndarray, path: Path, remedy: str = "") -> np.ndarray:
        """A label file's numbers or colors, as labels. Raises `BadItem`, with `remedy` after its own."""
        if self.colors and has_colors(pixels):
            return self.paint_colors(pixels, path, remedy)
        add_colors = "Give each class its color in a labelmap.txt, a line each, as in road:128,64,128."
        if pixels.dtype == bool and not self.bit_is_one:
            pixels = pixels * np.uint8(255)
        regions = Regions(as_numbers(pixels, path, f"{add_colors} {remedy}".strip()))
        grays = [self.colors.get(value * GRAY, -1) for value in regions.ids]
        # Among masks of colors, an RGB mask that is only black and white holds colors too.
        blank = self.grays_are_colors and {0, 255}.issuperset(regions.ids)
        not_numbers = pixels.ndim == 3 and (blank or not all(value in self.values for value in regions.ids))
        if self.colors and (not_numbers or (self.grays_are_colors and min(grays) >= 0)):
            return regions.paint(grays) if min(grays) >= 0 else self.paint_colors(pixels, path, remedy)
        return regions.paint([self.label(value, path, remedy) for value in regions.ids])

    def paint_colors(self, pixels: np.ndarray, path: Path, remedy: str = "") -> np.ndarray:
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
                own = "Give the color to one class, or export the labels again without smoothing."
                raise BadItem(Kind.UNKNOWN_CLASS, cause, path, f"{own} {remedy}".strip())
        return regions.paint([self.colors[color] for color in regions.ids])


def numbered(names: Iterable[str], start: int = 0) -> list[TableEntry]:
    """Entries for names that stand for 0, 1, 2 and so on."""
    return [TableEntry(name, value) for value, name in enumerate(names, start)]


def find_table(*folders: Path, names: Sequence[str] = TABLE_FILES) -> Path | None:
    """The class table in the first of these folders to have one."""
    for folder in folders:
        files = {name.lower(): folder / name for name in names_in(folder, (*_TABLE_SUFFIXES, ".json"))}
        for name in names:
            if name in files and not _lists_images(files[name]):
                return files[name]
    return None


def _lists_images(path: Path) -> bool:
    """A `labels.csv` may also hold a row for each image."""
    with path.open("rb") as file:
        head = re.sub(rb" #.*", b"", file.read(4096).lower())
    return any(suffix.encode() in head for suffix in LABEL_SUFFIXES) and not head.startswith(b"#")


def read_names(path: Path) -> dict[int, str]:
    """Each line's name by its value, with no background added and nothing ignored."""
    entries = _entries(read_rows(path, Report()))
    _refuse_repeats(path, "number", (entry.value for entry in entries))
    return {entry.value: entry.name for entry in entries}


def _entries(rows: Sequence[TableRow]) -> list[TableEntry]:
    return [
        TableEntry(name, number if value is None else value, int(pack_colors(np.array(rgb))) if rgb else None)
        for number, (name, value, rgb) in enumerate(rows)
    ]


def read_table(path: Path, report: Report | None = None) -> ClassTable:
    """The classes in one of `TABLE_FILES`. `report` is warned of lines that could mean something else."""
    report = report or Report()
    rows = _json_rows(path) if path.suffix.lower() == ".json" else read_rows(path, report)
    entries, has_values = _entries(rows), rows[0].value is not None
    void = _void(entries, has_values)
    classes = sorted((entry for entry in entries if entry not in void), key=lambda entry: entry.value)
    _refuse_repeats(path, "class", (entry.name for entry in classes))
    _refuse_repeats(path, "number", (entry.value for entry in entries))
    if not classes:
        raise DataError(f"{path} names no class that is not ignored", "Write one name on each line.")
    if path.stem.lower() == "objectinfo150" and classes[0].value == 1:  # ADE20K does not score 0.
        void.append(TableEntry("", 0))
    elif classes[0].value or not any(entry.name in _IGNORE_NAMES[0] for entry in void):
        classes = _with_class_0(classes, void)
    for name, value, _ in void:
        if name.lower() in _IGNORE_NAMES[-1] and value not in WHITES:
            report.warn(
                f"{path}: the value {value} ('{name}') is ignore. Rename it to train on it as a class."
            )
    for name, _, _ in classes:
        if name.lower() in _IGNORE_NAMES[-1] and not void:
            report.warn(f"{path}: '{name}' is a class. Rename it to 'ignore' if it is not to be trained on.")
    return replace(ClassTable.of(classes, str(path), void), numbered=has_values)


def _json_rows(path: Path) -> list[TableRow]:
    """Supervisely's masks hold a class's value in each of their three channels."""
    if path.name.lower() == _SUPERVISELY:
        rows = [
            TableRow(name, rgb[0]) for name, rgb in read_json(path, dict[str, tuple[int, int, int]]).items()
        ]
    else:
        rows = [TableRow(name, value) for value, name in read_json(path, dict[int, str]).items()]
    if not rows:
        raise DataError(f"{path} names no class", "Export it again.")
    return rows


def _void(entries: Sequence[TableEntry], has_values: bool) -> list[TableEntry]:
    """The lines that mean ignore, and are no classes."""
    groups = [[entry for entry in entries if entry.name.lower() in names] for names in _IGNORE_NAMES]
    white = [entry for group in groups for entry in group if entry.value in WHITES]
    if groups[0]:
        return groups[0]
    # In a plain list, or beside one other class, "void" and "unlabeled" are often the background.
    named = groups[1] or (groups[2] if has_values and len(entries) - len(groups[2]) > 1 else [])
    return list(dict.fromkeys([*named, *white]))


def _with_class_0(classes: list[TableEntry], void: Sequence[TableEntry]) -> list[TableEntry]:
    """Adds class 0 to a table that names only its objects: one alone, or any numbered from 1."""
    if len(classes) == 1 and classes[0].value == 0 and all(entry.value != 1 for entry in void):
        classes = [classes[0]._replace(value=1)]
    if any(entry.value == 0 or entry.name == BACKGROUND for entry in (*classes, *void)):
        return classes
    colors = {entry.color for entry in (*classes, *void)}
    return [TableEntry(BACKGROUND, 0, 0 if any(colors) and 0 not in colors else None), *classes]


def _refuse_repeats(path: Path, what: str, values: Iterable[object]) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise DataError(f"{path} lists the {what} '{value}' twice", "List each once.")
        seen.add(value)


def find_names(*folders: Path) -> dict[int, str]:
    """The names, by number, in the first of these folders to have a list."""
    file = find_name_file(*folders)
    return dict(sorted(read_names(file).items())) if file else {}


def find_name_file(*folders: Path) -> Path | None:
    """The list in the first of these folders to have one."""
    for folder in folders:
        present = {name.lower(): name for name in names_in(folder, (*NAME_FILES, ".names"))}
        for name in (*NAME_FILES, *(other for other in present if other.endswith(".names"))):
            if name in present:
                return folder / present[name]
    return None
