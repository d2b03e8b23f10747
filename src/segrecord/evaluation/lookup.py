"""Telling which row and which class another program's predictions mean."""

from __future__ import annotations

import collections
import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, Optional

from segrecord.core.errors import DataError, suggest
from segrecord.formats.coco import numeric_id
from segrecord.store.records import Records

LEFT_OUT = -1  # in place of a row: a stored image that is not scored, such as one outside the holdout
OTHER_CLASSES = "If the model was trained with the config key `classes`, pass its --config."

NamedBy = Literal["key", "file"]
Rows = list[Optional[int]]


class _PathIndex:
    """Finds rows by paths. Either path may have more folders in front than the other.

    `out/val/a.jpg` finds the row of `a.jpg`, and `a.jpg` the row of `val/a.jpg`.
    """

    def __init__(self, paths: Iterable[tuple[str, int]]) -> None:
        self._exact, self._by_last_part = collections.defaultdict(set), collections.defaultdict(list)
        for path, row in paths:
            if parts := _parts(path):
                self._exact[parts].add(row)
                self._by_last_part[parts[-1]].append((parts, row))

    def rows(self, path: str) -> set[int]:
        """Those that fit best. A row that is scored goes before one that is left out."""
        wanted = _parts(path)
        candidates = self._by_last_part.get(wanted[-1], []) if wanted else []
        rows = self._exact.get(wanted) or {
            row for parts, row in candidates if parts[-len(wanted) :] == wanted[-len(parts) :]
        }
        return rows - {LEFT_OUT} or rows


class RowFinder:
    """Finds the rows of the `records` that are scored, by keys and by the names of files.

    `left_out` has the key and the file name of each image whose predictions are to be passed over.
    `named_by` is the user's word on how label files are named. A key may have the `prefix` of its set.
    """

    def __init__(
        self,
        records: Records,
        left_out: Sequence[tuple[str, str]] = (),
        named_by: NamedBy | None = None,
        prefix: str = "",
    ) -> None:
        self.records, self._named_by = records, named_by
        images = [(key, name, LEFT_OUT) for key, name in left_out]
        images += zip(records.column("key"), records.column("file_name"), range(len(records)))
        self._names = [(path, row) for _, name, row in images for path in (name, _stem(name))]
        self._by_key = {key: row for key, _, row in images}
        self._by_key.update({prefix + key: row for key, _, row in images if row != LEFT_OUT})

    def of_id(self, id: int | str) -> int | None:
        """The row of a COCO `image_id`: a key, its number, or the number that a COCO export has for it."""
        row = self._by_key.get(str(id))
        return self._by_number.get(id) if row is None else row

    def of_image(self, name: str, id: int | str) -> int | None:
        """The row of an image file, which may have been saved again in another format.

        A file that names its images may number them in its own way, so a small number only decides among
        images of one name.
        """
        own, is_number = self.of_id(id), str(id).isdecimal()
        if own is not None and str(id) not in self._by_key and int(id) >= 2**32:  # A hash is no coincidence.
            return own
        for index in (self._by_name, self._by_either):
            if rows := index.rows(name) or index.rows(_stem(name)):
                return own if own in rows else _only(rows)
        return None if is_number else own

    def of_label_files(self, names: Sequence[str], place: Path, tie: NamedBy | None = None) -> Rows:
        """The row of each label file in `place`, which is named by a key or after an image."""
        stems = list(map(_stem, names))
        by_key = [self._by_key.get(stem) for stem in stems]
        rows = self._agreed(by_key, stems, place, tie)
        return [_only(self._by_either.rows(stem)) if row is None else row for stem, row in zip(stems, rows)]

    def of_panoptic(self, ids: Sequence[int | str], names: Sequence[str], place: Path) -> Rows:
        """The row of each panoptic result, from its `image_id` and the name of its PNG."""
        stems = list(map(_stem, names))
        is_named_by_id = all(
            posixpath.basename(stem).lstrip("0") == str(id).lstrip("0") for id, stem in zip(ids, stems)
        )
        return self._agreed(list(map(self.of_id, ids)), stems, place, None if is_named_by_id else "file")

    def _agreed(self, by_key: Rows, stems: Sequence[str], place: Path, tie: NamedBy | None) -> Rows:
        """Each file's row by its key, or by the image that it is named after.

        COCO's keys are numbers, so 2.png may be the key of one image and the name of another. Then the way
        that finds more images counts for all files.
        """
        by_name = [_only(self._by_name.rows(stem)) for stem in stems]
        clashes = [stem for stem, *rows in zip(stems, by_key, by_name) if len({*rows} - {None}) > 1]
        if not clashes:
            return [named if keyed is None else keyed for keyed, named in zip(by_key, by_name)]
        lead = len({*by_name} - {None, LEFT_OUT}) - len({*by_key} - {None, LEFT_OUT})
        named_by = self._named_by or ("file" if lead > 0 else "key" if lead else tie)
        if named_by is None:
            raise DataError(
                f"'{clashes[0]}' is the key of one image in {self.records.name} and the file name of another",
                "Say which the predictions are named by: --named-by key, or --named-by file.",
                file=place,
            )
        return by_name if named_by == "file" else by_key

    @cached_property
    def _by_name(self) -> _PathIndex:
        return _PathIndex(self._names)

    @cached_property
    def _by_either(self) -> _PathIndex:
        return _PathIndex([*self._names, *self._by_key.items()])

    @cached_property
    def _by_number(self) -> dict[int | str, int]:
        padded = collections.defaultdict(set)  # Programs report the image 000123.jpg as 123.
        for key, row in self._by_key.items():
            if re.fullmatch(r"0+[0-9]{1,15}", key):
                padded[int(key)].add(row)
        numbers: dict[int | str, int] = {id: min(rows) for id, rows in padded.items() if len(rows) == 1}
        return numbers | {numeric_id(key): row for key, row in self._by_key.items()}


def unknown_class(path: Path, name: str, records: Records) -> DataError:
    return DataError(
        f"it has predictions of the category {name!r}, which is not a class of {records.name}",
        f"{suggest(name, records.labels.names)} {OTHER_CLASSES}",
        file=path,
    )


def _only(rows: set[int]) -> int | None:
    return next(iter(rows)) if len(rows) == 1 else None


def _parts(name: str) -> tuple[str, ...]:
    return tuple([part for part in name.replace("\\", "/").split("/") if part not in ("", ".")])


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]
