"""Telling which row and which class another program's predictions mean."""

from __future__ import annotations

import collections
from pathlib import Path, PurePosixPath
from typing import Optional, Union

import msgspec

from segrecord.core.errors import DataError, suggest
from segrecord.formats.coco import category_ids
from segrecord.store.records import Records

Id = Union[int, str]
OTHER_CLASSES = "If the model was trained with the config key `classes`, score it with `segrecord eval`."


class RowFinder:
    """Finds rows by the names of files. Either side may have more folders in front than the other."""

    def __init__(self, records: Records, by_key: bool = True) -> None:
        self._by_last_part = collections.defaultdict(list)
        keys = records.column("key")
        self._by_key = {key: row for row, key in enumerate(keys) if by_key}
        for row, (key, file_name) in enumerate(zip(keys, records.column("file_name"))):
            for parts in filter(None, map(_parts, {key if by_key else "", file_name, _stem(file_name)})):
                self._by_last_part[parts[-1]].append((parts, row))

    def of_label_file(self, name: str) -> int | None:
        """The row of a label file, which is named after a key or after an image."""
        stem = _stem(name)
        return self._by_key[stem] if stem in self._by_key else self._find(stem)

    def of_image(self, name: str) -> int | None:
        """The row of an image file, which may have been saved again in another format."""
        row = self._find(name)
        return self._find(_stem(name)) if row is None else row

    def of_key(self, key: Id) -> int | None:
        return self._by_key.get(str(key))

    def _find(self, name: str) -> int | None:
        wanted = _parts(name)
        candidates = self._by_last_part.get(wanted[-1], []) if wanted else []
        rows = {row for parts, row in candidates if parts == wanted} or {
            row for parts, row in candidates if parts[-len(wanted) :] == wanted[-len(parts) :]
        }
        return rows.pop() if len(rows) == 1 else None


class ImageEntry(msgspec.Struct):
    id: Id
    file_name: Optional[str] = None
    height: Optional[int] = None
    width: Optional[int] = None


class CategoryEntry(msgspec.Struct):
    id: Id
    name: Optional[str] = None


class CocoIds:
    """The ids of a COCO file. They are the source's, unless the file has its own lists to explain them."""

    def __init__(
        self, path: Path, records: Records, images: list[ImageEntry], categories: list[CategoryEntry]
    ) -> None:
        self._path, self._records, self._finder = path, records, RowFinder(records)
        self.images = {str(each.id): each for each in images}
        self._labels = {str(id): label for label, id in category_ids(records.labels).items()}
        self._names = {str(each.id): each.name for each in categories if each.name is not None}
        self._label_of_name = {name: label for label, name in enumerate(records.labels.names)}
        self.listed = {self._label_of_name.get(name) for name in self._names.values()}

    def row(self, image_id: Id) -> int:
        name = self.images.get(str(image_id), ImageEntry(image_id)).file_name
        row = self._finder.of_image(name) if name else None
        if row is None and not (name and str(image_id).isdecimal()):  # Such a number may be the file's own.
            row = self._finder.of_key(image_id)
        if row is None:
            which = f"the image {name!r}" if name else f"the image_id {image_id!r}"
            raise DataError(
                f"{self._path} has predictions for {which}, which is not one of the images in "
                f"{self._records.name}",
                "Name the split that was predicted, or remove them.",
            )
        return row

    def label(self, category_id: Id) -> int:
        name = self._names.get(str(category_id))
        label = self._labels.get(str(category_id)) if name is None else self._label_of_name.get(name)
        if label is not None:
            return label
        if name is not None:
            raise unknown_class(self._path, name, self._records)
        examples = [
            f"{id} ({self._records.labels.names[label]})" for id, label in list(self._labels.items())[:3]
        ]
        raise DataError(
            f"{self._path} has the category_id {category_id!r}, which no class of {self._records.name} has",
            f"Use the ids of the source's annotations, such as {', '.join(examples)}.",
        )


def unknown_class(path: Path, name: str, records: Records) -> DataError:
    return DataError(
        f"{path} has predictions of the category {name!r}, which is not a class of {records.name}",
        f"{suggest(name, records.labels.names)} {OTHER_CLASSES}",
    )


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(name.replace("\\", "/")).parts


def _stem(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)
