"""YOLO segmentation: a text file of polygons for each image, and a YAML file that names the classes.

    data.yaml
    images/train/a.jpg      or  train/images/a.jpg      or  train.txt, which lists images
    labels/train/a.txt          train/labels/a.txt

An image without a label file has no objects.
"""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

from segrecord.core.errors import DataError, UsageError
from segrecord.core.labels import ignore_for, without_background
from segrecord.core.problems import BadItem, Kind, Problem, Report
from segrecord.core.tasks import Task
from segrecord.formats.directories import (
    IMAGE_SUFFIXES,
    files_in,
    folders_in,
    is_below,
    names_in,
    natural_key,
    shared_depth,
    walk,
)
from segrecord.formats.file_index import FileIndex
from segrecord.formats.text_files import peek, read_lines
from segrecord.formats.yolo import (
    YoloDescription,
    is_description,
    looks_like_labels,
    read_description,
    read_rows,
)
from segrecord.sources.annotation_files import MOST_OPENED
from segrecord.sources.base import Category, Item, Listing, Request, Split
from segrecord.sources.image_search import IMAGE_FOLDERS, keyed_by_name
from segrecord.sources.masks.class_tables import NAME_FILES, find_name_file, find_names, read_names
from segrecord.sources.masks.table_rows import as_plain_list
from segrecord.sources.named_files import report_unpaired
from segrecord.sources.shapes import MASKS_AND_COCO
from segrecord.sources.split_names import is_split, is_test, split_kind, split_word, splits_of_folders
from segrecord.sources.yolo_objects import YoloLabels

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "images/ beside labels/ of text files, with split folders inside or around them or none"
YIELDS_TO = MASKS_AND_COCO

_LABEL_FOLDERS = ("labels", "label")
_YAML = (".yaml", ".yml")
_MOST_FILES, _MOST_FOLDERS = 20, 20  # that detection looks at, in each folder


def detect(path: Path) -> bool:
    if path.is_file():
        return bool(_description_files(path))
    described = bool(_description_files(path))
    inner = folders_in(path)
    # The folders that may hold labels/: the top, the splits' own, and with a YAML file any other.
    around = [path] + [at for at in inner if _split_of(at.name)]
    if described:
        around += inner[:_MOST_FOLDERS]
    labels = [at for folder in around for at in folders_in(folder) if at.name.lower() in _LABEL_FOLDERS]
    labels += [at for folder in labels for at in folders_in(folder)[:_MOST_FOLDERS]]
    labels += [at for folder in labels for at in folders_in(folder)[:1]]
    if described and any(names_in(folder, (".txt",)) for folder in labels):
        return True  # Even if every line is wrong, so that reading them reports the faults.
    return any(map(_holds_labels, [*labels, *(folder for folder in around if names_in(folder))]))


def _holds_labels(folder: Path) -> bool:
    names = names_in(folder, (".txt",))
    spread = names[:: len(names) // _MOST_FILES + 1]
    return any(looks_like_labels(folder / name) for name in spread)


def find_splits(request: Request) -> list[Split]:
    root = request.path.parent if request.path.is_file() else request.path
    layout = _YoloLayout(root, request.images)
    file, description = _description(request.path, root)
    parts, absent = layout.described(description) if description else ([], [])
    if parts:
        for entry in absent:
            request.report.warn(f"{file} names '{entry}', which is not there.")
    if file and file.parent != root and not (parts and _mentions(file, root)):
        request.report.warn(f"the class names are those of {file}, which may describe another dataset.")
    if not layout.labels:
        remedy = "Give the dataset's own folder, with its YAML file in it."
        raise DataError("it has no label files", remedy, file=root)
    parts = parts or layout.undescribed()
    if not parts:
        remedy = "Say where the images are with --images."
        raise DataError("it has YOLO labels but no images/ folder", remedy, file=root)
    _check_unused_labels(layout, parts, request.report)
    used = cache(partial(_numbers_used, layout))
    names = partial(_class_names, layout, description, request.options.classes, used)
    return [Split(part.name, part.places[0], partial(_read, layout, part, names)) for part in parts]


def _read(
    layout: _YoloLayout,
    part: _YoloPart,
    names_of: Callable[[_YoloPart, Report], dict[int, str]],
    report: Report,
) -> Listing:
    names = names_of(part, report)
    numbers = tuple(names)
    pairs, problems = layout.pairs(part)
    report.problems += problems
    label_files = [file for file in pairs.values() if file]
    if part.places[0].is_dir():
        for path in layout.stray_labels(label_files):
            report_unpaired({path.stem: [path]}, report)
    held_back = is_test(part.name) and not label_files
    if pairs and not label_files:
        taken = "are unlabelled" if held_back else "were taken to have no objects"
        report.warn(f"none of its images has a label file, so they {taken}.")
    depth = shared_depth(pairs)
    items = []
    for image, file in pairs.items():
        reader = None if held_back else YoloLabels((file,) if file else (), numbers)
        items.append(Item("", image, "/".join(image.parts[depth:]), reader))
    return Listing([Category(name, number) for number, name in names.items()], keyed_by_name(items))


def _check_unused_labels(layout: _YoloLayout, parts: Sequence[_YoloPart], report: Report) -> None:
    """Warn of label files whose images no split has. Beside a split with no labels, they are an error."""
    files = {part.name: {file for file in layout.pairs(part)[0].values() if file} for part in parts}
    used = set().union(*files.values())
    # Where a split is a whole folder, `_read` reports the stray files among its labels one by one.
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
    if rest:
        report.warn(f"{len(rest):,} label files, such as {rest[0]}, are in no split, and were left out.")


# The names of the classes


def _description_files(path: Path) -> list[Path]:
    """This YAML file, or those of this folder, if they declare classes."""
    if path.is_file():
        files = [path] if path.name.lower().endswith(_YAML) else []
    else:
        files = [path / name for name in names_in(path, _YAML)[:MOST_OPENED]]
    return list(filter(is_description, files))


def _description(path: Path, root: Path) -> tuple[Path | None, YoloDescription | None]:
    """The dataset's YAML file: in its folder, or else one folder up."""
    files = _description_files(path)
    if not files and not find_names(root):
        files = _description_files(root.parent)
        files = [file for file in files if _mentions(file, root)] or files
    descriptions = [read_description(file, is_split) for file in files]
    for file, other in zip(files[1:], descriptions[1:]):
        if (other.names, other.splits) != (descriptions[0].names, descriptions[0].splits):
            raise DataError(
                f"{files[0]} and {file} describe the dataset differently", "Give one of them as SRC."
            )
    return (files[0], descriptions[0]) if files else (None, None)


def _mentions(file: Path, folder: Path) -> bool:
    return os.fsencode(folder.name) in peek(file)


def _class_names(
    layout: _YoloLayout,
    description: YoloDescription | None,
    chosen: Sequence[str] | None,
    used: Callable[[], set[int]],
    part: _YoloPart,
    report: Report,
) -> dict[int, str]:
    """By number: from the YAML file, or else from a list such as classes.txt, or else from --classes."""
    if description and description.names:
        return description.names
    every = _name_files(layout.root, layout.labels.values())
    own = _name_files(layout.root, filter(None, layout.pairs(part)[0].values()))
    other = find_name_file(layout.root) or next(iter(every), None) or find_name_file(layout.root.parent)
    if other:
        return _listed_names(own or [other], used, report)
    count = description.count if description and description.count else max(used(), default=0) + 1
    ignore_for(count)  # It refuses an absurd count.
    numbered = [f"class_{number}" for number in range(count)]
    if chosen is None or set(chosen) & set(numbered):
        report.warn("no YAML file or classes.txt names the classes. --classes names them, from 0.")
        return dict(enumerate(numbered))
    if len(without_background(chosen)) < len(chosen) and 0 in used() and count < len(chosen):
        raise UsageError(
            f"it has objects of the class 0, which --classes calls '{chosen[0]}'",
            "YOLO has no number for the background, so leave that name out.",
            file=layout.root,
        )
    return dict(enumerate(chosen))


def _name_files(root: Path, labels: Iterable[Path]) -> list[Path]:
    """The list of names that lies nearest to each folder of these label files, within the dataset."""
    folders = dict.fromkeys(path.parent for path in labels)
    nearest = cache(find_name_file)
    ways = ([at, *at.parents][: len(at.parts) - len(root.parts) + 1] for at in folders)
    files = (next(filter(None, map(nearest, way)), None) for way in ways)
    return list(dict.fromkeys(filter(None, files)))


def _listed_names(files: Sequence[Path], used: Callable[[], set[int]], report: Report) -> dict[int, str]:
    """The lists of one split may differ in length, but not in what a number means."""
    names: dict[int, str] = {}
    for file in files:
        listed, plain = read_names(file), as_plain_list(file)
        if plain and (highest := max(used(), default=0)) < len(plain) and highest not in listed:
            listed = dict(enumerate(plain))
        elif len(plain) > len(listed):
            report.warn(f"{file}: '{plain[0]}' was taken as a heading, not as the class 0.")
        for number, name in listed.items():
            if names.setdefault(number, name) != name:
                raise DataError(
                    f"it calls the class {number} '{name}', and another list of its split calls it "
                    f"'{names[number]}'",
                    "Number the classes alike, or convert each folder by itself.",
                    file=file,
                )
    return dict(sorted(names.items()))


def _numbers_used(layout: _YoloLayout) -> set[int]:
    numbers: set[int] = set()
    for path in layout.labels.values():
        with suppress(BadItem):
            numbers.update(row.label for row in read_rows(path, Report()))
    return numbers


# Pairing images with label files


class _YoloPart(NamedTuple):
    """One split: folders of images, and text files that list images."""

    name: str
    places: Sequence[Path]


class _YoloLayout:
    """Where the images and label files lie, whatever stale paths the YAML file and the lists have."""

    def __init__(self, root: Path, images: Path | None) -> None:
        self.root, self._top = root, images or root
        self._pairs: dict[str, tuple[dict[Path, Path | None], list[Problem]]] = {}

    def described(self, description: YoloDescription) -> tuple[list[_YoloPart], list[str]]:
        """The splits of a YAML file that exist, and its entries that do not, such as `val: images/val`."""
        parts, absent = [], []
        for name, entries in description.splits.items():
            places = {entry: self._place(description.path, entry) for entry in entries}
            absent += [f"{name}: {entry}" for entry, place in places.items() if place is None]
            if any(places.values()):
                parts.append(_YoloPart(name, [place for place in places.values() if place]))
        return parts, absent

    def undescribed(self) -> list[_YoloPart]:
        """The splits without a usable YAML file: by the lists at the top, or else by folders' names."""
        lists = [
            file for file in files_in(self.root, (".txt",)) if is_split(file.stem) and file.stem != "trainval"
        ]
        if lists := [file for file in lists if read_lines(file)]:
            return [_YoloPart(file.stem, [file]) for file in lists]
        folders = {image.parent for image in self._images}
        named = {folder for folder in folders if self._without(folder / "x", self._top, IMAGE_FOLDERS)[1]}
        labelled = {path.parent for path in self.labels.values()}
        kept = sorted(folders if self._top != self.root else named or folders & labelled)
        inner = [tuple(_split_of(name) or name for name in at.parts[len(self._top.parts) :]) for at in kept]
        splits = splits_of_folders(inner)
        parts: dict[str, list[Path]] = {}
        for folder, names in zip(kept, inner):
            parts.setdefault(splits[names] or _split_of(self.root.name), []).append(folder)
        return [_YoloPart(name, _outermost(places)) for name, places in parts.items()]

    def pairs(self, part: _YoloPart) -> tuple[dict[Path, Path | None], list[Problem]]:
        """A split's images, each with its label file; and the problems of listed images that are missing."""
        if part.name not in self._pairs:
            report = Report()
            pairs = {image: self._label_of(image) for image in self._images_of(part, report)}
            self._pairs[part.name] = pairs, report.problems
        return self._pairs[part.name]

    def _images_of(self, part: _YoloPart, report: Report) -> list[Path]:
        images: list[Path] = []
        for place in part.places:
            if place.is_dir():
                inside = [path for path in walk(place) if path.suffix.lower() in IMAGE_SUFFIXES]
                # A split's folder may hold images/ beside other things.
                named = [path for path in inside if self._without(path, place, IMAGE_FOLDERS)[1]]
                images += sorted(named or inside, key=lambda path: natural_key(str(path)))
                continue
            for line in read_lines(place):
                with report.item(place, f"image {line}"):
                    images.append(self._listed(line, place))
        return images

    def _label_of(self, image: Path) -> Path | None:
        """The text file whose path is the image's, but for the folders `images` and `labels`."""
        key = self._without(image, self._top, IMAGE_FOLDERS)[0]
        exact = self.labels.get(key) or self.labels.get(self._without(image, self._top, ())[0])
        return exact or self._spare.get(key.casefold()) or self._spare.get((key + image.suffix).casefold())

    @cached_property
    def _spare(self) -> dict[str, Path]:
        """The label files that no image names exactly. On Windows, a.txt is also the file of A.JPG."""
        taken = {self._without(image, self._top, IMAGE_FOLDERS)[0] for image in self._images}
        return {key.casefold(): path for key, path in self.labels.items() if key not in taken}

    @cached_property
    def labels(self) -> dict[str, Path]:
        """The label files, by their paths without `labels/`. One there wins over one beside its image."""
        files: dict[str, Path] = {}
        for path in walk(self.root):
            if path.suffix.lower() == ".txt" and path.name.lower() not in NAME_FILES:
                key, in_labels = self._without(path, self.root, _LABEL_FOLDERS)
                if in_labels or key not in files:
                    files[key] = path
        return files

    def is_in_labels(self, path: Path) -> bool:
        return self._without(path, self.root, _LABEL_FOLDERS)[1]

    def stray_labels(self, used: Sequence[Path]) -> list[Path]:
        """The label files that lie among the `used` ones, and belong to no image."""
        folders, paired = {path.parent for path in used} - {self.root}, set(used)
        return [path for path in self.labels.values() if path.parent in folders and path not in paired]

    def _place(self, base: str, entry: str) -> Path | None:
        """The longest ending of a path that exists in the dataset."""
        whole = entry if os.path.isabs(entry) else f"{base}/{entry}"
        parts = [part for part in whole.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        tails = [parts[start:] for start in range(len(parts))] or [[]]
        if self._top != self.root:
            tails += [[part for part in tail if part.lower() not in IMAGE_FOLDERS] for tail in tails]
        top = self.root if entry.lower().endswith(".txt") else self._top
        # train/images is not images/, which would be every split's.
        named = [name for name in entry.replace("\\", "/").split("/")[-2:] if is_split(name)]
        places = (top.joinpath(*tail) for tail in tails if set(named) <= {*tail, top.name})
        return next((place for place in places if os.path.exists(place)), None)

    def _listed(self, line: str, file: Path) -> Path:
        near = Path(os.path.normpath(file.parent / line))
        if is_below(near, self._top) and os.path.isfile(near):
            return near
        endings = () if line.lower().endswith(IMAGE_SUFFIXES) else IMAGE_SUFFIXES
        image = self._index.find(line, *(line + ending for ending in endings))
        stated, lies = _splits_along(PureWindowsPath(line)), _splits_along(image.relative_to(self._top))
        if stated and lies and lies.isdisjoint({*stated, split_kind(file.stem)}):
            raise BadItem(Kind.MISSING_FILE, f"it is missing, and its namesake {image} is another split's")
        return image

    @cached_property
    def _index(self) -> FileIndex:
        return FileIndex([self._top], [self._top / "images"], self._images)

    @cached_property
    def _images(self) -> list[Path]:
        return [path for path in walk(self._top) if path.suffix.lower() in IMAGE_SUFFIXES]

    @staticmethod
    def _without(path: Path, top: Path, names: Sequence[str]) -> tuple[str, bool]:
        """A file's path from `top` without its ending and its last folder of `names`, and whether it had one.

        Both images/train/a.jpg and labels/train/a.txt give ("train/a", True), which pairs them.
        """
        folders = list(path.parts[len(top.parts) : -1])
        last = next((n for n in reversed(range(len(folders))) if folders[n].lower() in names), None)
        if last is not None:
            del folders[last]
        return unicodedata.normalize("NFC", "/".join([*folders, path.stem])), last is not None


def _split_of(folder: str) -> str:
    """The split that a folder's name stands for, if any. CVAT's Darknet export has obj_train_data."""
    if is_split(folder):
        return folder
    return split_word(folder) if folder.startswith("obj_") else ""


def _splits_along(path: PurePath) -> set[str]:
    return {split_kind(name) for name in path.parts[:-1] if is_split(name)}


def _outermost(folders: list[Path]) -> list[Path]:
    every = set(folders)
    return [folder for folder in folders if every.isdisjoint(folder.parents)]
