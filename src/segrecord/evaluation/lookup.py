"""Telling which row and which class another program's predictions mean."""

from __future__ import annotations

import collections
from pathlib import Path, PurePosixPath

from segrecord.core.errors import DataError, suggest
from segrecord.store.records import Records

OTHER_CLASSES = "If the model was trained with the config key `classes`, score it with `segrecord eval`."


class RowFinder:
    """Finds rows by the names of files. Either name may have more folders in front than the other.

    `out/val/a.jpg` finds the row of `a.jpg`, and `a.jpg` the row of `val/a.jpg`, unless several rows fit.
    """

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

    def of_key(self, key: int | str) -> int | None:
        return self._by_key.get(str(key))

    def _find(self, name: str) -> int | None:
        wanted = _parts(name)
        candidates = self._by_last_part.get(wanted[-1], []) if wanted else []
        rows = {row for parts, row in candidates if parts == wanted} or {
            row for parts, row in candidates if parts[-len(wanted) :] == wanted[-len(parts) :]
        }
        return rows.pop() if len(rows) == 1 else None


def unknown_class(path: Path, name: str, records: Records) -> DataError:
    return DataError(
        f"it has predictions of the category {name!r}, which is not a class of {records.name}",
        f"{suggest(name, records.labels.names)} {OTHER_CLASSES}",
        file=path,
    )


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(name.replace("\\", "/")).parts


def _stem(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)
