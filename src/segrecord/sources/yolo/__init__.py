"""YOLO segmentation: a text file of polygons for each image, and a YAML file that names the classes."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from segrecord.core.errors import DataError, UsageError
from segrecord.core.labels import ignore_for, without_background
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.formats.directories import folders_in, names_in, shared_depth
from segrecord.formats.text_files import peek
from segrecord.sources.base import Category, Item, Listing, Request, Split
from segrecord.sources.image_search import keyed_by_name
from segrecord.sources.masks.class_tables import find_name_file, find_names, read_names
from segrecord.sources.masks.table_rows import as_plain_list
from segrecord.sources.shapes import MASKS_AND_COCO
from segrecord.sources.split_names import is_test
from segrecord.sources.yolo.description import Description, description_files, read_description
from segrecord.sources.yolo.labels import YoloLabels, read_rows
from segrecord.sources.yolo.layout import LABEL_FOLDERS, Layout, Part, split_of

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "images/ beside labels/ of text files, with split folders inside or around them or none"
YIELDS_TO = MASKS_AND_COCO

_LINE = re.compile(rb"^\W*\d+(\.0*)?([ \t]+[-+.\de]+){4}", re.M | re.I)
_MOST_FILES, _MOST_FOLDERS = 20, 20  # that detection looks at, in each folder

Names = tuple[dict[int, str], list[str]]  # by number, and any warning


def detect(path: Path) -> bool:
    if path.is_file():
        return bool(description_files(path))
    described = bool(description_files(path))
    inner = folders_in(path)
    around = [path, *(inner[:_MOST_FOLDERS] if described else ()), *(at for at in inner if split_of(at.name))]
    labels = [at for folder in around for at in folders_in(folder) if at.name.lower() in LABEL_FOLDERS]
    labels += [at for folder in labels for at in folders_in(folder)[:_MOST_FOLDERS]]
    labels += [at for folder in labels for at in folders_in(folder)[:1]]
    if described and any(names_in(folder, (".txt",)) for folder in labels):
        return True  # Even if every line is wrong, so that reading them says what is.
    return any(map(_holds_labels, [*labels, *(folder for folder in around if names_in(folder))]))


def find_splits(request: Request) -> list[Split]:
    root = request.path.parent if request.path.is_file() else request.path
    layout = Layout(root, request.images)
    file, description = _description(request.path, root)
    parts, absent = layout.described(description) if description else ([], [])
    warnings = [f"{file} names '{entry}', which is not there." for entry in absent if parts]
    if file and file.parent != root and not (parts and _mentions(file, root)):
        warnings.append(f"the class names are those of {file}, which may describe another dataset.")
    if not layout.labels:
        raise DataError(
            f"{root} has no label files", "Give the dataset's own folder, with its YAML file in it."
        )
    parts = parts or layout.as_it_lies()
    if not parts:
        raise DataError(
            f"{root} has YOLO labels but no images/ folder", "Say where the images are with --images."
        )
    warnings += _labels_left_out(layout, parts)
    used = cache(partial(_numbers_used, layout))
    names = partial(_class_names, layout, description, request.options.classes, used)
    return [
        Split(part.name, part.places[0], partial(_read, layout, part, names, warnings * (part is parts[0])))
        for part in parts
    ]


def _holds_labels(folder: Path) -> bool:
    names = names_in(folder, (".txt",))
    spread = names[:: len(names) // _MOST_FILES + 1]
    return any(_LINE.search(peek(folder / name, 256)) for name in spread)


def _description(path: Path, root: Path) -> tuple[Path | None, Description | None]:
    """The dataset's YAML file: in its folder, or else one folder up."""
    files = description_files(path)
    if not files and not find_names(root):
        files = description_files(root.parent)
        files = [file for file in files if _mentions(file, root)] or files
    descriptions = [read_description(file) for file in files]
    for file, other in zip(files[1:], descriptions[1:]):
        if (other.names, other.splits) != (descriptions[0].names, descriptions[0].splits):
            raise DataError(
                f"{files[0]} and {file} describe the dataset differently", "Give one of them as SRC."
            )
    return (files[0], descriptions[0]) if files else (None, None)


def _mentions(file: Path, folder: Path) -> bool:
    return os.fsencode(folder.name) in peek(file)


def _labels_left_out(layout: Layout, parts: Sequence[Part]) -> list[str]:
    """A warning, if any is due, about label files whose images no split has."""
    files = {part.name: {file for file in layout.pairs(part)[0].values() if file} for part in parts}
    used = set().union(*files.values())
    # Those among the labels of a split that is a whole folder are reported one by one.
    whole = {file.parent for part in parts if part.places[0].is_dir() for file in files[part.name]}
    rest = [
        at
        for at in layout.labels.values()
        if at not in used and at.parent not in whole and layout.is_in_labels(at)
    ]
    bare = [
        part for part in parts if layout.pairs(part)[0] and not files[part.name] and not is_test(part.name)
    ]
    if rest and bare:
        raise DataError(
            f"no image of {bare[0].places[0]} has a label file, and {rest[0]} belongs to no image",
            "Give labels/ the same folders and names as images/.",
        )
    return [
        f"{len(rest):,} label files, such as {at}, are in no split, and were left out." for at in rest[:1]
    ]


def _class_names(
    layout: Layout,
    description: Description | None,
    chosen: Sequence[str] | None,
    used: Callable[[], set[int]],
    part: Part,
) -> Names:
    if description and description.names:
        return description.names, []
    every = _name_files(layout.root, layout.labels.values())
    own = _name_files(layout.root, filter(None, layout.pairs(part)[0].values()))
    other = find_name_file(layout.root) or next(iter(every), None) or find_name_file(layout.root.parent)
    if other:
        return _listed_names(own or [other], used)
    count = description.count if description and description.count else max(used(), default=0) + 1
    ignore_for(count)  # It refuses an absurd count.
    numbered = [f"class_{number}" for number in range(count)]
    if chosen is None or set(chosen) & set(numbered):
        return dict(enumerate(numbered)), [
            "no YAML file or classes.txt names the classes. --classes names them, from 0."
        ]
    if len(without_background(chosen)) < len(chosen) and 0 in used() and count < len(chosen):
        raise UsageError(
            f"{layout.root} has objects of the class 0, which --classes calls '{chosen[0]}'. YOLO has no "
            "number for the background, so leave that name out."
        )
    return dict(enumerate(chosen)), []


def _name_files(root: Path, labels: Iterable[Path]) -> list[Path]:
    """The list of names that lies nearest to each folder of these label files, within the dataset."""
    folders = dict.fromkeys(path.parent for path in labels)
    nearest = cache(find_name_file)
    ways = ([at, *at.parents][: len(at.parts) - len(root.parts) + 1] for at in folders)
    found = (next(filter(None, map(nearest, way)), None) for way in ways)
    return list(dict.fromkeys(filter(None, found)))


def _listed_names(files: Sequence[Path], used: Callable[[], set[int]]) -> Names:
    """The lists of one split may differ in length, but not in what a number means."""
    names: dict[int, str] = {}
    warnings = []
    for file in files:
        listed, plain = read_names(file), as_plain_list(file)
        if plain and (highest := max(used(), default=0)) < len(plain) and highest not in listed:
            listed = dict(enumerate(plain))
        elif len(plain) > len(listed):
            warnings.append(f"{file}: '{plain[0]}' was taken as a heading, not as the class 0.")
        for number, name in listed.items():
            if names.setdefault(number, name) != name:
                raise DataError(
                    f"{file} calls the class {number} '{name}', and another list of its split calls it "
                    f"'{names[number]}'",
                    "Number the classes alike, or convert each folder by itself.",
                )
    return dict(sorted(names.items())), warnings


def _numbers_used(layout: Layout) -> set[int]:
    numbers: set[int] = set()
    for path in layout.labels.values():
        with suppress(BadItem):
            numbers.update(row.label for row in read_rows(path, Report()))
    return numbers


def _read(
    layout: Layout, part: Part, names_of: Callable[[Part], Names], warnings: list[str], report: Report
) -> Listing:
    names, assumed = names_of(part)
    numbers = tuple(names)
    pairs, problems = layout.pairs(part)
    report.problems += problems
    images, files = list(pairs), list(pairs.values())
    for path in layout.stray_labels([file for file in files if file]) if part.places[0].is_dir() else ():
        with report.item(path, f"label {path.stem}"):
            report.add(Kind.UNPAIRED_LABEL, "no image has this name")
    held_back = is_test(part.name) and not any(files)
    if images and not any(files):
        taken = "are unlabelled" if held_back else "were taken to have no objects"
        warnings = [*warnings, f"none of its images has a label file, so they {taken}."]
    depth = shared_depth(images)
    items = [
        Item(
            "",
            image,
            "/".join(image.parts[depth:]),
            None if held_back else YoloLabels((file,) if file else (), numbers),
        )
        for image, file in zip(images, files)
    ]
    categories = [Category(name, number) for number, name in names.items()]
    return Listing(categories, keyed_by_name(items), warnings=[*warnings, *assumed])
