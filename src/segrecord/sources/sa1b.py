"""Segment Anything's SA-1B: a JSON file of masks for each image, with no classes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Optional

import msgspec

from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.formats.coco import annotation_name
from segrecord.formats.text_files import peek, read_entry, read_item_json, top_level_keys
from segrecord.sources.annotation_files import Sidecars, by_split, holds_sidecars
from segrecord.sources.base import Category, Item, Labels, Listing, Request, Split, check_object_count
from segrecord.sources.shapes import MASKS_AND_COCO, Drawn, as_coco_fills, lone_class

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "a JSON file for each image, with `image` and `annotations`"
YIELDS_TO = MASKS_AND_COCO

_CLASS_KEY = re.compile(rb'"(label|(class|category)(_id|_name)?)"\s*:')


class _Sa1bImage(msgspec.Struct):
    file_name: str = ""
    height: Optional[int] = None
    width: Optional[int] = None


class _Sa1bFile(msgspec.Struct):
    image: _Sa1bImage
    annotations: list[msgspec.Raw]


class _Sa1bMask(msgspec.Struct):
    segmentation: Any


@dataclass(frozen=True)
class Sa1bLabels:
    """Boxes come from the masks, since SA-1B's own leave out the last row and column."""

    files: Sequence[Path]

    def fingerprint(self) -> object:
        return ()

    def read(self, height: int, width: int, report: Report) -> Labels:
        annotations = read_item_json(self.files[0], _Sa1bFile).annotations
        check_object_count(len(annotations))
        drawn = Drawn()
        for number, raw in enumerate(annotations, 1):
            name = annotation_name(raw) or f"its annotation number {number}"
            with report.item("", name):
                segmentation = read_entry(raw, _Sa1bMask).segmentation
                drawn.add(as_coco_fills(name, 0, segmentation, (height, width), report))
            drawn.check_limit()
        return Labels(drawn.objects())


def detect(path: Path) -> bool:
    return holds_sidecars(path, _fits)


def find_splits(request: Request) -> list[Split]:
    return [
        Split(split.name, split.origin, partial(_read, split, lone_class(request)))
        for split in by_split(request, _fits)
    ]


def _fits(file: Path) -> bool:
    """V7 Darwin's files and COCO's, cut up by image, have the same two keys, so what they hold counts too."""
    if not {"image", "annotations"} <= top_level_keys(file):
        return False
    text = peek(file, 4096)
    others = b'"images"' in text or b'"categor' in text or b'"segments_info"' in text
    return b'"file_name"' in text and (b'"counts"' in text or b'"image_id"' in text) and not others


def _read(split: Sidecars, class_name: str, report: Report) -> Listing:
    items, with_classes = [], []
    for file in split.files:
        key = split.key(file)
        with report.item(file, f"image {key}"):
            content = read_item_json(file, _Sa1bFile)
            stated = content.image
            if content.annotations and _CLASS_KEY.search(bytes(content.annotations[0])):
                with_classes.append(file)
            image = _image(file, stated.file_name or file.stem, split)
            size = (stated.height, stated.width) if stated.height and stated.width else None
            items.append(Item(key, image, image.name, Sa1bLabels((file,)), size))
    split.warn_of_unlabelled(items, report)
    if with_classes:
        report.warn(
            f"the masks of {with_classes[0]} have classes, which SA-1B's format lacks, and all became "
            f"'{class_name}'. To keep the classes, write the labels as COCO."
        )
    return Listing([Category(class_name)], split.reject_false_matches(items, report))


def _image(file: Path, name: str, split: Sidecars) -> Path:
    named, namesake = split.named(file, name), split.namesake(file)
    if named and namesake and named.stem != namesake.stem:
        cause = f"its file_name is {named}, but it is named after {namesake}"
        raise BadItem(Kind.AMBIGUOUS_FILE, cause, remedy="Correct its file_name, or rename it.")
    return named or namesake or split.search(name)
