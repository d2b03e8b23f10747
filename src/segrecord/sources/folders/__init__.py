"""An image folder beside a mask folder, as in Pascal VOC and ADE20K."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from segrecord.core.errors import DataError
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.sources.base import Item, Listing, Request, Split
from segrecord.sources.common.class_tables import ClassTable, MaskLabels, find_table
from segrecord.sources.common.pairing import (
    LABEL_SUFFIXES,
    Named,
    folder_named,
    images_below,
    is_split,
    is_test,
    left_out,
    split_lists,
    stem,
)
from segrecord.sources.common.walking import files_in, folders_in, walk
from segrecord.sources.folders.classes import choose_table

TASKS: tuple[Task, ...] = (Task.SEMANTIC,)
LOOKS_FOR = (
    "images/ beside masks/, labels/ or annotations/ of PNG files, with split folders inside or around "
    "them or none; or JPEGImages/ beside SegmentationClass/"
)

_IMAGE_FOLDERS = ("JPEGImages", "images", "image", "imgs", "img", "img_dir")
_VOC_FOLDERS = ("SegmentationClassPNG", "SegmentationClass", "SegmentationClassAug")
_MASK_FOLDERS = (*_VOC_FOLDERS, "masks", "mask", "labels", "label", "annotations", "ann_dir", "ann", "gt")
_MASK_ENDING = re.compile(r"[_.-](mask|label|seg|segmentation|gt|L)$", re.I)


@dataclass(frozen=True)
class _Part:
    """Where one split lies."""

    name: str
    origin: Path
    images: Path
    masks: Path | None
    lines: Sequence[str] | None = None  # of its list, if it is only some of the folder
    warnings: Sequence[str] = ()


def detect(path: Path) -> bool:
    for folder in [path, *_split_folders(path)]:
        masks = _mask_folder(folder)
        if masks and (folder_named(folder, *_IMAGE_FOLDERS) or masks.name in (*_VOC_FOLDERS, "masks")):
            return True
    return False


def find_splits(request: Request) -> list[Split]:
    root = request.path
    masks = _mask_folder(root)
    parts = _parts_inside(root, masks, request.images) if masks else _parts_around(root, request.images)
    mask_folders = list(dict.fromkeys(part.masks for part in parts if part.masks))

    @cache
    def table() -> tuple[ClassTable, list[str]]:
        above = [root.parent] if is_split(root.name) else []
        file = find_table(root, *(folder.parent for folder in mask_folders), *mask_folders, *above)
        files = [path for folder in mask_folders for path in images_below(folder, LABEL_SUFFIXES)]
        return choose_table(file, request.options.classes, files, bool(masks and masks.name in _VOC_FOLDERS))

    return [
        Split("" if part.name == "default" else part.name, part.origin, partial(_read, part, table))
        for part in parts
    ]


def _split_folders(folder: Path) -> list[Path]:
    return [inner for inner in folders_in(folder) if is_split(inner.name)]


def _mask_folder(folder: Path) -> Path | None:
    inside = {inner.name.lower(): inner for inner in folders_in(folder)}
    named = (inside[name.lower()] for name in _MASK_FOLDERS if name.lower() in inside)
    return next((at for at in named if any(path.suffix.lower() in LABEL_SUFFIXES for path in walk(at))), None)


def _no_images(folder: Path) -> DataError:
    return DataError(f"{folder} has masks but no images/ folder. Say where the images are with --images.")


def _parts_around(root: Path, given: Path | None) -> list[_Part]:
    """train/images and train/masks."""
    parts = []
    for folder in folders_in(root):
        masks = _mask_folder(folder)
        home = (folder_named(given, folder.name) or given) if given else folder
        images = folder_named(home, *_IMAGE_FOLDERS) or (home if given and masks else None)
        if images and (masks or is_split(folder.name)):
            parts.append(_Part(folder.name, folder, images, masks))
        elif masks:
            raise _no_images(folder)
    return parts


def _parts_inside(root: Path, masks: Path, given: Path | None) -> list[_Part]:
    """images/train and masks/train, or one pair of folders with or without lists."""
    images = given or folder_named(root, *_IMAGE_FOLDERS)
    if images is None:
        raise _no_images(root)
    if _split_folders(images) and not files_in(images):
        return [_Part(at.name, at, at, folder_named(masks, at.name)) for at in folders_in(images)]
    whole = _Part(root.name if is_split(root.name) else "", root, images, masks)
    for folder in (root / "ImageSets/Segmentation", root / "splits", root):
        files = [file for file in files_in(folder, (".txt",)) if folder != root or is_split(file.stem)]
        if lists := split_lists(files):
            return _listed_parts(whole, lists)
    return [whole]


def _listed_parts(whole: _Part, lists: dict[Path, list[str]]) -> list[_Part]:
    extra = folder_named(whole.origin, "SegmentationClassAug")  # the SBD labels, for train_aug.txt
    parts = [
        _Part(file.stem, file, whole.images, extra if extra and "aug" in file.stem else whole.masks, lines)
        for file, lines in lists.items()
    ]
    images = Named(images_below(whole.images)).paths
    listed = {_name_in(line, images) for lines in lists.values() for line in lines}
    unlisted = [name for name in _masks(whole.masks, images).paths if name not in listed]
    warnings = left_out(unlisted, "masks", parts[0].origin.parent)
    return [replace(part, warnings=warnings) for part in parts]


def _name_in(line: str, names: Collection[str]) -> str:
    """The image that a list's line means: by its name, or by its path with its mask's path after it."""
    for text in (line, line.split()[0]):
        parts = text.replace("\\", "/").split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            if tail in names or stem(tail) in names:
                return tail if tail in names else stem(tail)
    return line


def _masks(folder: Path | None, images: Collection[str]) -> Named:
    """Masks by the name of their image: a.png, a.jpg.png and a_mask.png all belong to a.jpg."""

    def name_of(relative: str) -> str:
        name = stem(relative)
        return next((each for each in (name, stem(name), _MASK_ENDING.sub("", name)) if each in images), name)

    return Named(images_below(folder, LABEL_SUFFIXES), name_of)


def _read(part: _Part, table_of: Callable[[], tuple[ClassTable, list[str]]], report: Report) -> Listing:
    table, assumed = table_of()
    files = images_below(part.images)
    images = Named(files)
    masks = _masks(part.masks, images.paths)
    if part.lines is None:
        names = list(images.paths)
        masks.report_unpaired(images.paths, report)
    else:
        names = list(dict.fromkeys(_name_in(line, images.paths) for line in part.lines))
    held_back = is_test(part.name) and not any(name in masks.paths for name in names)
    items = []
    for name in names:
        with report.item(part.origin, f"image {name}"):
            image, mask = images.get(name), masks.get(name)
            if image is None:
                raise BadItem(Kind.MISSING_FILE, f"it is listed, but missing from {part.images}")
            if mask is None and not held_back:
                where = part.masks or "a mask folder for this split"
                raise BadItem(Kind.MISSING_LABEL, f"there is no mask of this name in {where}", image)
            items.append(Item(name, image, files[image], MaskLabels([mask], table) if mask else None))
    return Listing(table.categories, items, table.ignore, warnings=[*assumed, *part.warnings])
