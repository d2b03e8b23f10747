"""The tables of a COCO instances file. Annotations stay unparsed until a worker needs them."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Optional, Union

import msgspec

from segrecord.core.errors import DataError
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.sources.base import Category, Item, Listing
from segrecord.sources.coco.objects import CocoLabels, Id, entry, name_of, same_id
from segrecord.sources.common.image_paths import ImageFinder, is_tail
from segrecord.sources.common.json_files import read_json


class _File(msgspec.Struct):
    images: Optional[list[msgspec.Raw]] = None
    annotations: Optional[list[msgspec.Raw]] = None
    categories: Optional[list[msgspec.Raw]] = None


class _Named(msgspec.Struct):
    id: Id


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


def read_listing(path: Path, finder: ImageFinder, report: Report) -> Listing:
    """One annotation file's images, in its order."""
    file = _read_file(path)
    categories = _read_categories(path, file.categories or [], report)
    annotations, used = _by_image(path, file.annotations or [], report)
    labels = {key: label for label, key in enumerate(categories)}
    items: list[Item] = []
    lost: list[Item] = []
    for source_id, raw in _identified(path, file.images or [], report):
        reader = CocoLabels(path, labels, tuple(annotations.get(str(source_id), ())))
        labelled = file.annotations is not None
        item = Item(str(source_id), path, "", reader if labelled else None, None, isinstance(source_id, int))
        with report.item(path, f"image {source_id}"):
            image = entry(raw, _Image)
            names = _names(image)
            item = dataclasses.replace(item, file_name=names[0], size=_size(image))
            item = dataclasses.replace(item, image=finder.find(*names))
        (lost if item.image is path else items).append(item)
    listed = {item.key for item in (*items, *lost)}
    for key in [key for key in annotations if key not in listed]:
        for raw in annotations[key]:
            with report.item(path, name_of(raw) or "an annotation"):
                report.add(Kind.UNKNOWN_IMAGE, f"its image_id {key} is not among the images")
    items, borrowers = _without_borrowers(path, items, report)
    table = [
        Category(str(each.name), _source_id(each.id), used=key in used) for key, each in categories.items()
    ]
    warnings = [f"{path} has no 'annotations' list, so its images are unlabelled."] * (
        file.annotations is None
    )
    return Listing(table, items, warnings=warnings, lost=lost + borrowers)


def _by_image(
    path: Path, raws: Sequence[msgspec.Raw], report: Report
) -> tuple[dict[str, list[msgspec.Raw]], set[str]]:
    """The annotations of each image id, and the category ids that they use."""
    annotations = defaultdict(list)
    used = set()
    for number, raw in enumerate(raws):
        try:
            owner = entry(raw, _Owner, repeats=True)
        except BadItem as bad:
            with report.item(path, name_of(raw) or f"annotation number {number + 1}"):
                raise bad from None
        else:
            annotations[same_id(owner.image_id)].append(raw)
            used.add(owner.category_id)
    return annotations, {same_id(each) for each in used if each is not None}


def _identified(
    path: Path, raws: Sequence[msgspec.Raw], report: Report
) -> Iterator[tuple[int | str, msgspec.Raw]]:
    for number, raw in enumerate(raws):
        named = None
        with report.item(path, f"image number {number + 1}"):
            named = entry(raw, _Named)
        if named is not None:
            yield _source_id(named.id), raw


def _without_borrowers(path: Path, items: list[Item], report: Report) -> tuple[list[Item], list[Item]]:
    """When b/1.jpg is missing, the search finds a/1.jpg. If another entry means that file, it is no match."""
    names: dict[object, dict[str, None]] = defaultdict(dict)
    for item in items:
        names[item.image][item.file_name] = None
    kept, borrowers = [], []
    for item in items:
        others = (name for name in names[item.image] if name != item.file_name)
        if len(names[item.image]) > 1 and not is_tail(item.file_name, Path(str(item.image))):
            borrowers.append(item)
            with report.item(path, f"image {item.key}"):
                nearest = f"its namesake {item.image} also matches '{next(others)}'"
                report.add(Kind.MISSING_FILE, f"the image '{item.file_name}' is missing, and {nearest}")
        else:
            kept.append(item)
    return kept, borrowers


def _read_file(path: Path) -> _File:
    file = read_json(path, Union[_File, list[msgspec.Raw]], _File.__struct_fields__)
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
        return (0, int(key), "") if re.fullmatch(r"-?[0-9]{1,99}", key) else (1, 0, key)

    return {key: categories[key] for key in sorted(categories, key=order)}


def _source_id(value: Id) -> int | str:
    if isinstance(value, float):
        return int(value) if value.is_integer() else str(value)
    return value


def _names(image: _Image) -> list[str]:
    names = [image.file_name] if image.file_name else []
    if isinstance(image.coco_url, str) and image.coco_url:
        names.append("/".join(image.coco_url.split("/")[-2:]))
    if not names:
        raise BadItem(Kind.BAD_ENTRY, "it has neither a file_name nor a coco_url")
    return names


def _size(image: _Image) -> tuple[int, int] | None:
    if not image.height and not image.width:
        return None
    height, width = image.height or 0.0, image.width or 0.0
    if not (height > 0 and width > 0 and height.is_integer() and width.is_integer()):
        raise BadItem(Kind.BAD_ENTRY, f"its size, {width:g}x{height:g}, is not a whole number of pixels")
    return int(height), int(width)
