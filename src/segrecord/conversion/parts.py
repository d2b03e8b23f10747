"""A dataset in like parts, such as `batch 1/` and `batch 2/`, each of which is a whole export."""

from __future__ import annotations

import filecmp
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from segrecord.core.errors import DataError
from segrecord.core.problems import Report
from segrecord.sources.base import Category, Item, LabelReader, Labels, Listing, Request, Split
from segrecord.sources.detection import Fit
from segrecord.sources.split_names import is_split, split_word, standard_name

_COMPARED = 5  # images of one name that show two parts to be copies


def find_splits(fit: Fit, request: Request) -> list[Split]:
    """A part that is named as a split is that split. The splits of other parts are joined by their names."""
    if not fit.parts or fit.format == "folders":  # What masks mean is decided for all parts at once.
        return fit.source.find_splits(request)
    by_name: dict[str, dict[str, Split]] = defaultdict(dict)
    for part in fit.parts:
        own = request.images / part.name if request.images else None
        images = own if own and own.is_dir() else request.images
        splits = fit.source.find_splits(replace(request, path=part, images=images))
        named = part.name if is_split(part.name) else split_word(part.name)
        for split in splits:
            split = replace(split, name=named) if named and len(splits) == 1 else split
            if by_name[standard_name(split.name)].setdefault(part.name, split) is not split:
                raise DataError(f"{part} has two splits named like '{split.name}'", "Convert it by itself.")
    return [
        next(iter(parts.values())) if len(parts) == 1 else Split(name, fit.path, partial(_joined, parts))
        for name, parts in by_name.items()
    ]


def _joined(parts: Mapping[str, Split], report: Report) -> Listing:
    """Keys start with their part's name, and classes are matched by their names."""
    listings = {name: split.read(report) for name, split in parts.items()}
    first = next(iter(listings.values()))
    categories: dict[str, Category] = {}
    for category in (category for listing in listings.values() for category in listing.categories):
        known = categories.setdefault(category.name, category)
        categories[category.name] = replace(known, used=known.used or category.used)
    label_of = {name: label for label, name in enumerate(categories)}
    items, imageless = [], []
    for name, listing in listings.items():
        labels = tuple(label_of[category.name] for category in listing.categories)
        items += [_in_part(name, item, labels) for item in listing.items]
        imageless += [_in_part(name, item, labels) for item in listing.imageless]
    return replace(first, categories=[*categories.values()], items=items, imageless=imageless)


def _in_part(part: str, item: Item, labels: tuple[int, ...]) -> Item:
    same = labels == tuple(range(len(labels)))
    return replace(
        item,
        key=f"{part}/{item.key}",
        key_is_number=False,
        file_name=f"{part}/{item.file_name}",
        video=item.video and f"{part}/{item.video}",
        labels=item.labels if same or item.labels is None else _Renumbered(item.labels, labels),
        negative_labels=tuple(labels[label] for label in item.negative_labels),
        non_exhaustive_labels=tuple(labels[label] for label in item.non_exhaustive_labels),
    )


@dataclass(frozen=True)
class _Renumbered:
    """Reads a part's objects with the labels of the joined classes."""

    reader: LabelReader
    labels: tuple[int, ...]

    @property
    def files(self) -> Sequence[Path]:
        return self.reader.files

    def fingerprint(self) -> object:
        return self.reader.fingerprint(), self.labels

    def read(self, height: int, width: int, report: Report) -> Labels:
        read = self.reader.read(height, width, report)
        if read.label_map is not None:
            raise DataError("the parts' label maps have different classes", "Convert each part by itself.")
        return replace(
            read, objects=[replace(draft, label=self.labels[draft.label]) for draft in read.objects]
        )


def refuse_copies(fit: Fit, items: Sequence[Item]) -> None:
    """Two versions of one dataset are not its parts: each image would be there twice, with two labellings."""
    depth = len(fit.path.parts)
    first: dict[str, Path] = {}
    twins: dict[tuple[str, ...], list[tuple[Path, Path]]] = defaultdict(list)
    for path in (item.image_file for item in items):
        other = first.setdefault(path.name, path)
        if other.parts[: depth + 1] != path.parts[: depth + 1]:
            twins[(*other.parts[depth : depth + 1], *path.parts[depth : depth + 1])].append((other, path))
    for names, pairs in twins.items():
        if all(filecmp.cmp(*pair, shallow=False) for pair in pairs[:_COMPARED]):
            cause = f"its folders {' and '.join(names)} hold the same images, such as {pairs[0][0].name}"
            raise DataError(cause, "Give the one that is meant as SRC.", file=fit.path)
