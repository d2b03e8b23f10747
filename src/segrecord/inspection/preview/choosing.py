"""Which rows a preview may show."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from segrecord.core.errors import UsageError, suggest
from segrecord.store.records import Records, videos


def wanted_rows(records: Records, classes: Sequence[str], keys: Sequence[str]) -> np.ndarray:
    """bool [rows]: those with an example of any of `classes`, and a key or video that any of `keys` fits."""
    wanted = np.ones(len(records), bool)
    if classes:
        wanted &= _with_classes(records, classes)
    if keys:
        wanted &= _with_keys(records, keys)
    if not wanted.any():
        among = " among those keys" if keys else ""
        raise UsageError(
            f"{records.name} has no example of {' or '.join(classes) or 'anything'}{among}. "
            "`segrecord info` counts each class's images."
        )
    return wanted


def _with_classes(records: Records, classes: Sequence[str]) -> list[bool]:
    if records.labels.task.has_tracks:
        raise UsageError(
            f"{records.name} holds videos, whose objects have no class", "Choose them with --key."
        )
    for name in classes:
        if name not in records.labels.names:
            raise UsageError(f"{records.name} has no class '{name}'", suggest(name, records.labels.names))
    labels = {label for label, name in enumerate(records.labels.names) if name in classes}
    return [not labels.isdisjoint(present) for present in records.column("present")]


def _with_keys(records: Records, patterns: Sequence[str]) -> np.ndarray:
    keys, video_rows = records.column("key"), videos(records)
    wanted = np.zeros(len(keys), bool)
    for pattern in patterns:
        fitting = [row for row, key in enumerate(keys) if key == pattern or fnmatchcase(key, pattern)]
        fitting += video_rows.get(pattern, ())
        if not fitting:
            raise UsageError(
                f"{records.name} has no key '{pattern}'. Its keys are like '{keys[0]}', and * stands for "
                "any text."
            )
        wanted[fitting] = True
    return wanted
