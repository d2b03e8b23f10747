"""The tables of a COCO instances file. Annotations stay unparsed until a worker needs them."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any, Optional, Union

import msgspec

from segrecord.errors import DataError
from segrecord.problems import BadItem, Kind, Report
from segrecord.sources.base import Category, Item, Listing
from segrecord.sources.coco_objects import CocoLabels, Id, entry, same_id
from segrecord.sources.image_paths import ImageFinder
from segrecord.sources.json_files import read_json


class _File(msgspec.Struct):
    images: Optional[list[msgspec.Raw]] = None
    annotations: Optional[list[msgspec.Raw]] = None
    categories: Optional[list[msgspec.Raw]] = None


class _Image(msgspec.Struct):
    id: Id
    file_name: Optional[str] = None
    coco_url: Any = None
    height: Optional[float] = None
    width: Optional[float] = None


class _Category(msgspec.Struct):
    id: Id
    name: Union[str, int]


class _Owner(msgspec.Struct):
    image_id: Id
    category_id: Optional[Id] = None
    id: Any = None


def read_listing(path: Path, finder: ImageFinder, report: Report) -> Listing:
    """One annotation file's pictures, in its order."""
    file = _read_file(path)
    categories = _read_categories(path, file.categories or [], report)
    annotations: dict[str, list[msgspec.Raw]] = defaultdict(list)
    used = set()
    for number, raw in enumerate(file.annotations or []):
        try:
            owner = entry(raw, _Owner)
        except BadItem as bad:
            with report.item(path, f"annotation number {number + 1}"):
                raise bad from None
        else:
            annotations[same_id(owner.image_id)].append(raw)
            used.add(owner.category_id)

    labels = {key: label for label, key in enumerate(categories)}
    items: list[Item] = []
    seen: set[str] = set()
    for number, raw in enumerate(file.images or []):
        image = None
        with report.item(path, f"image number {number + 1}"):
            image = entry(raw, _Image)
        if image is not None:
            seen.add(same_id(image.id))
            reader = CocoLabels(path, labels, tuple(annotations.get(same_id(image.id), ())))
            with report.item(path, f"image {image.id}"):
                items.append(_item(image, finder, None if file.annotations is None else reader))
    for key in [key for key in annotations if key not in seen]:
        for raw in annotations[key]:
            with report.item(path, f"annotation {entry(raw, _Owner).id}"):
                raise BadItem(Kind.UNKNOWN_IMAGE, f"its image_id {key} is not among the images")

    used_keys = {same_id(each) for each in used if each is not None}
    table = [
        Category(str(each.name), _source_id(each.id), used=key in used_keys)
        for key, each in categories.items()
    ]
    return Listing(table, items)


def _read_file(path: Path) -> _File:
    file = read_json(path, Union[_File, list[msgspec.Raw]])
    remedy = "Give the instances file, which has images, annotations and categories."
    if isinstance(file, list):
        raise DataError(f"{path} is a list, like a COCO results file, and not a dataset. {remedy}")
    first = bytes(file.annotations[0]) if file.annotations else b""
    if b'"segments_info"' in first:
        raise DataError(f"{path} holds COCO panoptic annotations, not instances. Use --format coco-panoptic.")
    if b'"caption"' in first and b'"category_id"' not in first:
        raise DataError(f"{path} holds COCO captions, not instances. {remedy}")
    for name in ("images", "categories"):
        if getattr(file, name) is None:
            raise DataError(f"{path} has no '{name}' list, so it is not a COCO dataset. {remedy}")
    return file


def _read_categories(path: Path, raws: list[msgspec.Raw], report: Report) -> dict[str, _Category]:
    """By id, in the order of their ids."""
    categories: dict[str, _Category] = {}
    for number, raw in enumerate(raws):
        with report.item(path, f"category number {number + 1}"):
            category = entry(raw, _Category)
            first = categories.setdefault(same_id(category.id), category)
            if first.name != category.name:
                cause = f"'{first.name}' and '{category.name}' both have the category id {category.id}"
                raise DataError(f"{path}: {cause}. {Kind.DUPLICATE_ID.remedy}")

    def order(key: str) -> tuple[int, int, str]:
        return (0, int(key), "") if key.removeprefix("-").isdecimal() else (1, 0, key)

    return {key: categories[key] for key in sorted(categories, key=order)}


def _source_id(value: Id) -> int | str:
    if isinstance(value, float):
        return int(value) if value.is_integer() else str(value)
    return value


def _item(image: _Image, finder: ImageFinder, labels: CocoLabels | None) -> Item:
    names = [image.file_name] if image.file_name else []
    if isinstance(image.coco_url, str) and image.coco_url:
        names.append("/".join(image.coco_url.split("/")[-2:]))
    if not names:
        raise BadItem(Kind.BAD_ENTRY, "it has neither a file_name nor a coco_url")
    size = None
    if image.height or image.width:
        height, width = image.height or 0.0, image.width or 0.0
        if not (height > 0 and width > 0 and height.is_integer() and width.is_integer()):
            raise BadItem(Kind.BAD_ENTRY, f"its size, {width:g}x{height:g}, is not a whole number of pixels")
        size = int(height), int(width)
    source_id = _source_id(image.id)
    return Item(
        key=str(source_id),
        key_is_number=isinstance(source_id, int),
        image=finder.find(*names),
        file_name=names[0],
        size=size,
        labels=labels,
    )
