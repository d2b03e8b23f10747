"""Segment Anything's SA-1B: a JSON file of masks for each image, with no classes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Optional

import msgspec

from segrecord.core.files import storable
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.formats.text_files import entry, read_item_json
from segrecord.sources.annotation_files import Sidecars, by_split, holds_sidecars
from segrecord.sources.base import Category, Item, Labels, Listing, Request, Split, check_object_count
from segrecord.sources.coco.objects import name_of
from segrecord.sources.shapes import MASKS_AND_COCO, Drawn, as_coco_fills, lone_class

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "a JSON file for each image, with `image` and `annotations`"
YIELDS_TO = MASKS_AND_COCO

_CLASS_KEY = re.compile(rb'"(label|(class|category)(_id|_name)?)"\s*:')


class _Image(msgspec.Struct):
    file_name: str = ""
    height: Optional[int] = None
    width: Optional[int] = None


class _File(msgspec.Struct):
    image: _Image
    annotations: list[msgspec.Raw]


class _Annotation(msgspec.Struct):
    segmentation: Any


@dataclass(frozen=True)
class Sa1bLabels:
    """Boxes come from the masks, since SA-1B's own leave out the last row and column."""

    files: Sequence[Path]

    def fingerprint(self) -> object:
        return ()

    def read(self, height: int, width: int, report: Report) -> Labels:
        annotations = read_item_json(self.files[0], _File).annotations
        check_object_count(len(annotations))
        drawn = Drawn()
        for number, raw in enumerate(annotations, 1):
            name = name_of(raw) or f"its annotation number {number}"
            with report.item("", name):
                segmentation = entry(raw, _Annotation).segmentation
                drawn.add(as_coco_fills(name, 0, segmentation, (height, width), report))
            drawn.check_limit()
        return Labels(drawn.objects())


def detect(path: Path) -> bool:
    return holds_sidecars(path, _fits)


def find_splits(request: Request) -> list[Split]:
    return [
        Split(each.name, each.origin, partial(_read, each, lone_class(request)))
        for each in by_split(request, _fits)
    ]


def _fits(text: bytes) -> bool:
    others = b'"images"' in text or b'"categor' in text or b'"segments_info"' in text
    masks = b'"counts"' in text or b'"image_id"' in text
    return b'"image"' in text and b'"file_name"' in text and b'"annotations"' in text and masks and not others


def _read(split: Sidecars, class_name: str, report: Report) -> Listing:
    items, classed = [], []
    for file in split.files:
        key = split.key(file)
        with report.item(file, f"image {key}"):
            content = read_item_json(file, _File)
            stated = content.image
            classed += [file for raw in content.annotations[:1] if _CLASS_KEY.search(bytes(raw))]
            image = _image(file, stated.file_name or file.stem, split)
            size = (stated.height, stated.width) if stated.height and stated.width else None
            items.append(Item(key, image, image.name, Sa1bLabels((file,)), size))
    warnings = split.unlabelled(items) + [
        f"the masks of {storable(str(file))} have classes, which SA-1B's format lacks, and all became "
        f"'{class_name}'. To keep the classes, write the labels as COCO."
        for file in classed[:1]
    ]
    return Listing([Category(class_name)], split.without_borrowers(items, report), warnings=warnings)


def _image(file: Path, name: str, split: Sidecars) -> Path:
    named, namesake = split.named(file, name), split.namesake(file)
    if named and namesake and named.stem != namesake.stem:
        cause = f"its file_name is {named}, but it is named after {namesake}"
        raise BadItem(Kind.AMBIGUOUS_FILE, cause, remedy="Correct its file_name, or rename it.")
    return named or namesake or split.search(name)
