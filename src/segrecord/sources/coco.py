"""COCO instances, and the exports of labelling tools that follow it.

    annotations/instances_train2017.json        train/_annotations.coco.json        result.json
    train2017/a.jpg                             train/a.jpg                         images/a.jpg

Listing reads the images and the categories. Annotations stay unparsed until a worker needs them.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Optional

import msgspec

from segrecord.core.errors import DataError
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.formats.coco import (
    CocoCategory,
    CocoImage,
    Id,
    annotation_name,
    id_text,
    plain_id,
    read_instances,
)
from segrecord.formats.directories import names_in
from segrecord.formats.images import probe
from segrecord.formats.text_files import peek, read_entry
from segrecord.sources.annotation_files import MOST_OPENED, annotation_folders, name_files, split_name
from segrecord.sources.base import Category, Item, Listing, Request, Split
from segrecord.sources.coco_objects import SAMPLE, CocoLabels, Size, find_notation
from segrecord.sources.detection import unsupported_format
from segrecord.sources.image_search import ImageFinder, reject_false_matches
from segrecord.sources.split_names import split_kind

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = (
    "annotations/instances_<split>.json, <split>/_annotations.coco.json, or another JSON file of "
    "images, annotations and categories at the top or in annotations/"
)
OUTRANKS = ("folders",)

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", "images_info_")
_TOOL_NAMES = ("_annotations.coco", "annotations", "result", "labels", "instances", "instances_default")


def detect(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() == ".json"
    return bool(_annotation_files(path))


def find_splits(request: Request) -> list[Split]:
    named = name_files(request, _annotation_files)
    if request.path.is_dir():
        for file in filter(_holds_instances, _other_files(request.path, [file for _, file, _ in named])):
            request.report.warn(
                f"{file} holds instances too, and was not read. Name it instances_<split>.json to read it."
            )
    return [
        Split(name, file, partial(_read, file, finder, request.options.box_form))
        for name, file, finder in named
    ]


def _annotation_files(folder: Path) -> list[Path]:
    places = [(place, names_in(place, (".json",))) for place in annotation_folders(folder)]
    # By name first: a folder of thousands of other JSON files is not worth opening one by one.
    named = [place / name for place, names in places for name in names if _is_usual_name(name[:-5])]
    files = [file for file in named if _holds_instances(file)]
    others = _other_files(folder, named)
    if files:  # Beside files with the usual names, another counts only if it is of a further split.
        taken = {"", *(split_kind(split_name(file, folder)) or "train" for file in files)}
        others = [file for file in others if split_kind(split_name(file, folder)) not in taken]
    return files + [file for file in others if _holds_instances(file)]


def _other_files(folder: Path, known: list[Path]) -> list[Path]:
    """The first few JSON files that are not `known`, and whose names are not those of other tasks."""
    first = [
        at / name for at in annotation_folders(folder) for name in names_in(at, (".json",))[:MOST_OPENED]
    ]
    return [
        file for file in first[:MOST_OPENED] if file not in known and not file.name.startswith(_OTHER_TASKS)
    ]


def _is_usual_name(stem: str) -> bool:
    return stem in _TOOL_NAMES or stem.startswith("instances_")


def _holds_instances(file: Path) -> bool:
    """A file named as one of instances is accepted even if broken, so that reading it says what is wrong."""
    if file.stem.startswith(("instances_", "_annotations.coco")):
        return True
    text = peek(file)
    tables = b'"images"' in text or b'"annotations"' in text
    shapes = b'"segmentation"' in text or b'"bbox"' in text
    classes = b'"images"' in text or b'"categor' in text  # SA-1B's files have neither.
    return b'"segments_info"' not in text and (
        tables or (shapes and classes) if file.stem in _TOOL_NAMES else tables and shapes and classes
    )


class _ImageId(msgspec.Struct):
    id: Id


class _AnnotationOwner(msgspec.Struct):
    image_id: Id
    category_id: Optional[Id] = None


@dataclass
class _ListedImage:
    """An entry of `images`, as far as it could be read."""

    id: int | str
    file_name: str = ""
    size: Size | None = None
    federated: bool = False
    negative_labels: tuple[int, ...] = ()
    non_exhaustive_labels: tuple[int, ...] = ()
    file: Path | None = None  # None if the entry is bad, or its file was not found

    @property
    def key(self) -> str:
        return str(self.id)


def _read(path: Path, finder: ImageFinder, box_form: str | None, report: Report) -> Listing:
    """One annotation file's images, in its order."""
    try:
        tables = read_instances(path)
    except DataError as error:
        raise unsupported_format(path) or error from None
    categories = _read_categories(path, tables.categories or [], report)
    labels = {id: label for label, id in enumerate(categories)}
    annotations, used = _by_image(path, tables.annotations or [], report)
    images = _read_images(path, tables.images or [], labels, finder, report)
    _report_unknown_images(path, annotations, images, report)
    notation = None
    if tables.annotations is None:
        report.warn(f"{path} has no 'annotations' list, so its images are unlabelled.")
    else:
        notation = find_notation(path, _sample(images, annotations), box_form, report)

    def item_of(image: _ListedImage) -> Item:
        reader = notation and CocoLabels(path, labels, tuple(annotations.get(image.key, ())), notation)
        return Item(
            key=image.key,
            image=image.file or path,
            file_name=image.file_name,
            labels=reader,
            size=image.size,
            key_is_number=isinstance(image.id, int),
            negative_labels=image.negative_labels,
            non_exhaustive_labels=image.non_exhaustive_labels,
        )

    items, mismatched = reject_false_matches(path, [item_of(image) for image in images if image.file], report)
    _warn_of_shared_files(items, report)
    return Listing(
        [_category(entry, id in used) for id, entry in categories.items()],
        items,
        imageless=[item_of(image) for image in images if not image.file] + mismatched,
        federated=any(image.federated for image in images),
    )


def _category(entry: CocoCategory, used: bool) -> Category:
    frequency = entry.frequency if entry.frequency in ("r", "c", "f") else None
    return Category(str(entry.name), plain_id(entry.id), used=used, frequency=frequency)


def _read_categories(path: Path, raws: list[msgspec.Raw], report: Report) -> dict[str, CocoCategory]:
    """By id, in the order of the ids: numbers first, and then words."""
    categories: dict[str, CocoCategory] = {}
    for number, raw in enumerate(raws):
        with report.item(path, f"category number {number + 1}"):
            category = read_entry(raw, CocoCategory)
            first = categories.setdefault(id_text(category.id), category)
            if first.name != category.name:
                cause = f"'{first.name}' and '{category.name}' both have the category id {category.id}"
                raise DataError(cause, Kind.DUPLICATE_ID.remedy, file=path)

    def order(key: str) -> tuple[int, int, str]:
        return (0, int(key), "") if re.fullmatch(r"-?[0-9]{1,99}", key) else (1, 0, key)

    return {key: categories[key] for key in sorted(categories, key=order)}


def _by_image(
    path: Path, raws: Sequence[msgspec.Raw], report: Report
) -> tuple[dict[str, list[msgspec.Raw]], set[str]]:
    """The annotations of each image id, and the category ids that they use."""
    annotations = defaultdict(list)
    used = set()
    for number, raw in enumerate(raws):
        try:
            owner = read_entry(raw, _AnnotationOwner, refuse_repeats=False)
        except BadItem as bad:
            with report.item(path, annotation_name(raw) or f"annotation number {number + 1}"):
                raise bad from None
        else:
            annotations[id_text(owner.image_id)].append(raw)
            used.add(owner.category_id)
    return annotations, {id_text(id) for id in used if id is not None}


def _read_images(
    path: Path, raws: Sequence[msgspec.Raw], labels: Mapping[str, int], finder: ImageFinder, report: Report
) -> list[_ListedImage]:
    """Every entry that has an id. A bad one is reported and stays listed, since annotations refer to it."""
    images = []
    for number, raw in enumerate(raws, 1):
        image = None
        with report.item(path, f"image number {number}"):
            image = _ListedImage(plain_id(read_entry(raw, _ImageId).id))
        if image is None:
            continue
        images.append(image)
        with report.item(path, f"image {image.id}"):
            entry = read_entry(raw, CocoImage)
            names = _file_names(entry)
            image.federated = (
                entry.neg_category_ids is not None or entry.not_exhaustive_category_ids is not None
            )
            image.file_name, image.size = names[0], _stated_size(entry)
            image.negative_labels = _labels_of(entry.neg_category_ids, labels)
            image.non_exhaustive_labels = _labels_of(entry.not_exhaustive_category_ids, labels)
            image.file = finder.find(*names)
    return images


def _file_names(image: CocoImage) -> list[str]:
    """LVIS's `file_name` is absent or stale, and its path is the tail of `coco_url`."""
    names = [image.file_name] if image.file_name else []
    if isinstance(image.coco_url, str) and image.coco_url:
        names.append("/".join(image.coco_url.split("/")[-2:]))
    if not names:
        raise BadItem(Kind.BAD_ENTRY, "it has neither a file_name nor a coco_url")
    return names


def _stated_size(image: CocoImage) -> tuple[int, int] | None:
    if not image.height and not image.width:
        return None
    height, width = image.height or 0.0, image.width or 0.0
    if not (height > 0 and width > 0 and height.is_integer() and width.is_integer()):
        raise BadItem(Kind.BAD_ENTRY, f"its size, {width:g}x{height:g}, is not a whole number of pixels")
    return int(height), int(width)


def _labels_of(ids: Sequence[Id] | None, labels: Mapping[str, int]) -> tuple[int, ...]:
    """A subset of LVIS may name categories that it has left out. Nothing is scored for those."""
    return tuple(labels[key] for key in map(id_text, ids or ()) if key in labels)


def _report_unknown_images(
    path: Path,
    annotations: Mapping[str, Sequence[msgspec.Raw]],
    images: Sequence[_ListedImage],
    report: Report,
) -> None:
    listed = {image.key for image in images}
    for key in [key for key in annotations if key not in listed]:
        for raw in annotations[key]:
            with report.item(path, annotation_name(raw) or "an annotation"):
                report.add(Kind.UNKNOWN_IMAGE, f"its image_id {key} is not among the images")


def _warn_of_shared_files(items: Sequence[Item], report: Report) -> None:
    shared = [file for file, count in Counter(item.image for item in items).items() if count > 1]
    if shared:
        report.warn(
            f"{len(shared):,} image files are listed under several ids, such as {shared[0]}. "
            "If sets were merged, check that one's images did not replace the other's."
        )


def _sample(
    images: Sequence[_ListedImage], annotations: Mapping[str, Sequence[msgspec.Raw]]
) -> list[tuple[msgspec.Raw, Size]]:
    """Annotations from all over the file, with their images' sizes."""
    owners = sorted((image for image in images if image.key in annotations), key=lambda image: not image.file)
    owners = owners[:: math.ceil(len(owners) / SAMPLE) or 1]
    sample = []
    for image in owners:
        size = image.size or (_upright_size(image.file) if image.file else None)
        sample += [(raw, size) for raw in annotations[image.key][: SAMPLE // len(owners)] if size]
    return sample


def _upright_size(image: Path) -> Size | None:
    """None for a bad image, which is reported when it is converted."""
    try:
        return probe(image.read_bytes()).upright_size
    except (OSError, ValueError):
        return None
