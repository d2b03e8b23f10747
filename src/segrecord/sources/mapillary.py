"""Mapillary Vistas 1.2 and 2.0: a config file of classes, and labels/, instances/ and panoptic/ per split."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Optional

import msgspec
import numpy as np

from segrecord.core.errors import DataError, suggest
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.formats.directories import files_in, folders_in, names_in
from segrecord.formats.label_images import pack_colors
from segrecord.formats.text_files import peek, read_json
from segrecord.sources.base import Category, Item, LabelReader, Listing, Request, Split
from segrecord.sources.image_search import Named, folder_named, images_below, only
from segrecord.sources.masks.class_tables import ClassTable, Entry
from segrecord.sources.masks.reading import MaskLabels, choose_reading
from segrecord.sources.segments import PanopticFile, Scheme, Segment, SegmentMask
from segrecord.sources.split_names import is_split, is_test

TASKS: tuple[Task, ...] = (Task.SEMANTIC, Task.PANOPTIC, Task.INSTANCE)
LOOKS_FOR = "config*.json beside <split>/images/ and <split>/[v2.0/]labels/, instances/ or panoptic/"
OUTRANKS = ("folders", "coco", "coco-panoptic")

_CONFIG = re.compile(r"config(?:_(v\d+\.\d+))?\.json")
_PER_CLASS = 256  # instances/ holds class × 256 + instance


class _Label(msgspec.Struct):
    name: str
    instances: bool = False
    evaluate: bool = True
    color: Optional[tuple[int, int, int]] = None


class _Config(msgspec.Struct):
    labels: list[_Label]


class _Classes(NamedTuple):
    table: ClassTable
    label_of: dict[str, int]  # by name, also for those that are ignored


def detect(path: Path) -> bool:
    return bool(_configs(path) and _split_folders(path))


def find_splits(request: Request) -> list[Split]:
    root, configs, wanted = request.path, _configs(request.path), request.options.mapillary_version
    folders = _split_folders(root)
    present = [version for version in configs if any((folder / version).is_dir() for folder in folders)]
    # Before 2.0 there was one config.json, and the labels had no folder for their version.
    unversioned = wanted == "v1.2" and "" in configs and wanted not in configs
    version = "" if unversioned else wanted or max(present or configs)
    if version not in configs:
        found = [each or "v1.2" for each in configs]
        raise DataError(f"{root} has no config_{wanted}.json", suggest(wanted, found))
    warnings = []
    if wanted is None and len(present) > 1:
        other = min(present) or "v1.2"
        warnings = [f"the labels are those of {version}. --mapillary-version {other} reads the others."]
    classes = _classes(configs[version])
    return [
        Split(folder.name, folder, partial(_read, request, folder, version, classes, warnings))
        for folder in folders
    ]


def _configs(root: Path) -> dict[str, Path]:
    """By the name of their version's folder."""
    named = filter(None, map(_CONFIG.fullmatch, names_in(root, (".json",))))
    files = {found[1] or "": root / found[0] for found in named}
    return {version: file for version, file in files.items() if _lists_labels(peek(file))}


def _lists_labels(text: bytes) -> bool:
    return b'"labels"' in text and b'"instances"' in text and b'"name"' in text


def _split_folders(root: Path) -> list[Path]:
    return [folder for folder in folders_in(root) if is_split(folder.name)]


def _classes(file: Path) -> _Classes:
    """A class's value is its place in the config. Those that Mapillary does not score are ignore."""
    labels = read_json(file, _Config).labels
    entries = [
        Entry(label.name, value, label.color and int(pack_colors(np.array(label.color))))
        for value, label in enumerate(labels)
    ]
    scored = [entry for entry in entries if labels[entry.value].evaluate]
    if not scored:
        raise DataError(f"{file} has no label that is evaluated", "Restore the dataset's own file.")
    table = ClassTable.of(scored, str(file), [entry for entry in entries if entry not in scored])
    categories = [Category(name, value, labels[value].instances) for name, value, _ in scored]
    table = replace(table, categories=categories, remedy="Use the config file of the labels' own version.")
    return _Classes(table, {name: table.values[value] for name, value, _ in entries})


def _read(
    request: Request, folder: Path, version: str, classes: _Classes, warnings: Sequence[str], report: Report
) -> Listing:
    home = (folder_named(request.images, folder.name) or request.images) if request.images else folder
    files = images_below(folder_named(home, "images") or (request.images and home))
    if not files:
        raise DataError(f"{home} has no images in images/", "Say where they are with --images.")
    images, scheme = Named(files), Scheme.of(classes.table.categories, request)
    warnings = list(warnings)
    reader = _reader(request, folder / version, classes, images, warnings, report)
    if reader is None and not is_test(folder.name):
        raise DataError(
            f"{folder / version} has no labels for the task '{request.task}'",
            "Unpack them there, or choose splits with --split.",
        )
    items = []
    for name, paths in images.paths.items():
        with report.item(paths[0], f"image {name}"):
            image = only(paths)
            items.append(Item(name, image, files[image], reader(name, image) if reader else None))
    return scheme.listing(items, warnings)


def _reader(
    request: Request, top: Path, classes: _Classes, images: Named, warnings: list[str], report: Report
) -> Callable[[str, Path], LabelReader] | None:
    """From the best kind of label that is there. Only the panoptic files say which objects are crowds."""
    table, scheme = classes.table, Scheme.of(classes.table.categories, request)
    only_classes = not (request.task.has_objects or request.task.has_segments)
    for kind in ("labels", "instances", "panoptic") if only_classes else ("panoptic", "instances"):
        if kind == "panoptic":
            if jsons := files_in(top / kind, (".json",)):
                return _panoptic_reader(jsons[-1], classes, scheme, images, report)
        elif files := images_below(top / kind):
            masks = Named(files)
            masks.report_unpaired(images.paths, report)
            if kind == "instances":
                return lambda name, image: InstanceLabels([_mask(masks, name, top / kind)], table, scheme)
            reading, noted = choose_reading(list(files), table, request.options)
            warnings += noted
            lean = replace(table, categories=())
            return lambda name, image: MaskLabels([_mask(masks, name, top / kind)], image, lean, reading)
    return None


def _mask(masks: Named, name: str, folder: Path) -> Path:
    path = masks.get(name)
    if path is None:
        raise BadItem(Kind.MISSING_LABEL, f"there is no label file of this name in {folder}")
    return path


def _panoptic_reader(
    path: Path, classes: _Classes, scheme: Scheme, images: Named, report: Report
) -> Callable[[str, Path], LabelReader]:
    """The JSON has category ids of its own, so its classes are matched with the config's by name."""
    file, (table, labels) = PanopticFile(path, report, path.parent), classes
    if not file.categories:
        raise DataError(f"{path} has no 'categories' list", "Restore the dataset's own file.")
    label_of = {}
    for each in file.categories:
        # In the official files, the name is "Bird", and the config's "animal--bird" is the supercategory.
        name = each.name if "--" in each.name or each.name in labels else str(each.supercategory)
        if name not in labels and not name.startswith("void--"):
            raise DataError(
                f"{path} has the class '{each.name}', which is not among {table.origin}", f"{table.remedy}"
            )
        label_of[each.id] = labels.get(name, table.ignore)
    file.report_unpaired(images.paths, report)
    return lambda name, image: file.labels(name, label_of, scheme)


class InstanceLabels(SegmentMask):
    """One file of instances/."""

    needs_16_bits = True

    def segment(self, value: int, path: Path) -> Segment:
        return Segment(value, self.table.label(value // _PER_CLASS, path), crowd=False)
