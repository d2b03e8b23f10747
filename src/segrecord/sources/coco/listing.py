"""The tables of a COCO instances file. Annotations stay unparsed until a worker needs them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Optional, Union

import msgspec
from PIL import ExifTags

from segrecord.core.errors import DataError
from segrecord.core.files import storable
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats.coco import Id, same_id
from segrecord.formats.images import open_image
from segrecord.formats.text_files import entry, read_json
from segrecord.sources import unsupported
from segrecord.sources.base import Category, Item, Listing
from segrecord.sources.coco.forms import SAMPLE, Size, find_form
from segrecord.sources.coco.objects import CocoLabels, name_of
from segrecord.sources.image_search import ImageFinder, without_borrowers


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
    neg_category_ids: Optional[list[Id]] = None
    not_exhaustive_category_ids: Optional[list[Id]] = None


class _Category(msgspec.Struct):
    id: Id
    name: Union[str, int]


class _Owner(msgspec.Struct):
    image_id: Id
    category_id: Optional[Id] = None


def read_listing(path: Path, finder: ImageFinder, box_form: str | None, report: Report) -> Listing:
    """One annotation file's images, in its order."""
    file = _read_file(path)
    categories = _read_categories(path, file.categories or [], report)
    annotations, used = _by_image(path, file.annotations or [], report)
    labels = {key: label for label, key in enumerate(categories)}
    items: list[Item] = []
    lost: list[Item] = []
    federated = False
    for source_id, raw in _identified(path, file.images or [], report):
        item = Item(str(source_id), path, "", None, None, isinstance(source_id, int))
        with report.item(path, f"image {source_id}"):
            image = entry(raw, _Image)
            names = _names(image)
            federated |= image.neg_category_ids is not None or image.not_exhaustive_category_ids is not None
            item = replace(
                item,
                file_name=names[0],
                size=_size(image),
                negative_labels=_labels_of(image.neg_category_ids, labels),
                non_exhaustive_labels=_labels_of(image.not_exhaustive_category_ids, labels),
            )
            item = replace(item, image=finder.find(*names))
        (lost if item.image is path else items).append(item)
    listed = {item.key for item in (*items, *lost)}
    for key in [key for key in annotations if key not in listed]:
        for raw in annotations[key]:
            with report.item(path, name_of(raw) or "an annotation"):
                report.add(Kind.UNKNOWN_IMAGE, f"its image_id {key} is not among the images")
    if file.annotations is None:
        warnings = [f"{path} has no 'annotations' list, so its images are unlabelled."]
    else:
        form, said = find_form(_sample(path, [*items, *lost], annotations), box_form)
        warnings = [f"{path}: {each}" for each in said]
        for group in (items, lost):
            for index, item in enumerate(group):
                reader = CocoLabels(path, labels, tuple(annotations.get(item.key, ())), form)
                group[index] = replace(item, labels=reader)
    items, borrowers = without_borrowers(path, items, report)
    if repeated := [image for image, count in Counter(item.image for item in items).items() if count > 1]:
        first = storable(str(repeated[0]))
        warnings.append(
            f"{len(repeated):,} image files are listed under several ids, such as {first}. "
            "If sets were merged, check that one's images did not replace the other's."
        )
    table = [
        Category(str(each.name), _source_id(each.id), used=key in used) for key, each in categories.items()
    ]
    return Listing(table, items, warnings=warnings, lost=lost + borrowers, federated=federated)


def _labels_of(ids: Sequence[Id] | None, labels: Mapping[str, int]) -> tuple[int, ...]:
    """A subset of LVIS may name categories that it has left out. Nothing is scored for those."""
    return tuple(labels[key] for key in map(same_id, ids or ()) if key in labels)


def _sample(
    path: Path, items: Sequence[Item], annotations: Mapping[str, Sequence[msgspec.Raw]]
) -> list[tuple[msgspec.Raw, Size]]:
    """Annotations from all over the file, with their images' sizes."""
    owners = [item for item in items if item.key in annotations]
    owners = owners[:: -(-len(owners) // SAMPLE) or 1]
    sample = []
    for item in owners:
        size = item.size or (_upright_size(item.image) if item.image is not path else None)
        sample += [(raw, size) for raw in annotations[item.key][: SAMPLE // len(owners)] if size]
    return sample


def _upright_size(image: Any) -> Size | None:
    try:
        header = open_image(image.read_bytes(), load=False)
        turned = header.format == "JPEG" and header.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    except (OSError, ValueError):
        return None
    return (header.width, header.height) if turned else (header.height, header.width)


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


def _read_file(path: Path) -> _File:
    try:
        file = read_json(path, Union[_File, list[msgspec.Raw]], _File.__struct_fields__)
        _check_kind(path, file)
    except DataError as error:
        raise DataError(unsupported.recognise(path) or str(error)) from None
    return file


def _check_kind(path: Path, file: _File | list[msgspec.Raw]) -> None:
    remedy = "Give the instances file, which has images, annotations and categories."
    if isinstance(file, list):
        raise DataError(f"{path} is a list, like a COCO results file, and not a dataset", remedy)
    first = bytes(file.annotations[0]) if file.annotations else b""
    if b'"segments_info"' in first:
        raise DataError(
            f"{path} holds COCO panoptic annotations, not instances", "Use --format coco-panoptic."
        )
    if b'"caption"' in first and b'"category_id"' not in first:
        raise DataError(f"{path} holds COCO captions, not instances", remedy)
    for name in ("images", "categories"):
        if getattr(file, name) is None:
            raise DataError(f"{path} has no '{name}' list, so it is not a COCO dataset", remedy)


def _read_categories(path: Path, raws: list[msgspec.Raw], report: Report) -> dict[str, _Category]:
    """By id, in the order of their ids."""
    categories: dict[str, _Category] = {}
    for number, raw in enumerate(raws):
        with report.item(path, f"category number {number + 1}"):
            category = entry(raw, _Category)
            first = categories.setdefault(same_id(category.id), category)
            if first.name != category.name:
                cause = f"'{first.name}' and '{category.name}' both have the category id {category.id}"
                raise DataError(f"{cause}", Kind.DUPLICATE_ID.remedy, file=path)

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
