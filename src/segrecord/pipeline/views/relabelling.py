"""Turning a stored record's labels into those of a view."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from functools import partial

import numpy as np

from segrecord.core.errors import DataError
from segrecord.core.record import Encoded, Record
from segrecord.store import codecs
from segrecord.store.manifest import Manifest
from segrecord.utils.kernels import kernel

DROPPED = -1


class Relabelling:
    """`table` gives each stored label's new one. Dropped objects go, and dropped pixels are ignored."""

    def __init__(
        self, stored: Manifest, table: np.ndarray, ignore: int, divisor: int | None, federated: bool
    ) -> None:
        self._stored, self._table, self.ignore = stored, table, ignore
        self.divisor, self._federated = divisor or 1, federated
        self._members: dict[int, set[int]] = {}
        for old, new in enumerate(table.tolist()):
            if new != DROPPED:
                self._members.setdefault(new, set()).add(old)
        self._merged = [new for new, olds in self._members.items() if len(olds) > 1]
        # For pixels. Bytes stay bytes, since a wider map is slower to make and to read.
        dtype = np.uint8 if max(ignore, table.max(initial=0)) <= 255 else np.int32
        self.pixel_table = np.full(max(len(table), stored.ignore + 1, 256), ignore, dtype)
        self.pixel_table[: len(table)] = np.where(table == DROPPED, ignore, table)
        self.pixel_table[stored.ignore] = ignore

    def kept(self, labels: Iterable[int]) -> list[int]:
        """The new labels of these, each once and in order."""
        return sorted({int(self._table[label]) for label in labels} - {DROPPED})

    def apply(self, record: Record) -> Record:
        if self._stored.task.has_objects:
            negative, incomplete = self._federated_labels(record) if self._federated else ((), ())
            objects = record.objects.relabelled(self._table[record.objects.labels])
            return dataclasses.replace(
                record, objects=objects, negative_labels=negative, non_exhaustive_labels=incomplete
            )
        if record.label_map is None:
            return record
        relabel = partial(self._segments, record.key) if self._stored.task.has_segments else self._pixels
        record = dataclasses.replace(record, label_map=codecs.relabelled(record.label_map, relabel))
        if self._stored.task.has_segments and self._merged:  # All parts of an image must number them alike.
            whole = np.asarray(codecs.decode_label_map(record)).ravel()
            return dataclasses.replace(record, label_map=Encoded(codecs.RAW, whole.view(np.uint8).data))
        return record

    def _pixels(self, stored: np.ndarray) -> np.ndarray:
        if stored.dtype == np.uint8:
            return _look_up(self.pixel_table, stored.ravel()).reshape(stored.shape)
        return self.pixel_table[stored]

    def _federated_labels(self, record: Record) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """A merged class is known to be absent, or labelled in full, only if each of its parts is."""
        present = set(record.objects.labels.tolist())
        shown = set(self.kept(present))
        if not self._stored.federated:  # It labels all objects of every class that it knows.
            return tuple(sorted(self._members.keys() - shown)) if record.labelled else (), ()
        absent = set(record.negative_labels)
        complete = absent | (present - set(record.non_exhaustive_labels))
        negative = [new for new in self.kept(absent) if self._members[new] <= absent]
        listed = self.kept([*present, *record.non_exhaustive_labels])
        return tuple(negative), tuple(new for new in listed if not self._members[new] <= complete)

    def _segments(self, key: str, label_map: np.ndarray) -> np.ndarray:
        """The instances of a merged class are numbered anew, since car 1 and bus 1 must stay two objects."""
        values, lengths = runs(label_map)
        found, which = np.unique(values, return_inverse=True)
        classes, instances = np.divmod(found.astype(np.int32), np.int32(self._stored.divisor or 1))
        labels = self.pixel_table[classes].astype(np.int32)
        instances[labels == self.ignore] = 0
        for label in self._merged:
            numbered = (labels == label) & (instances > 0)
            if numbered.sum() >= self.divisor:
                raise DataError(
                    f"sample '{key}' has {numbered.sum():,} objects of one merged class, and its "
                    f"label map can number {self.divisor - 1:,}. Merge fewer classes."
                )
            instances[numbered] = np.arange(1, numbered.sum() + 1)
        return (labels * np.int32(self.divisor) + instances)[which].repeat(lengths).reshape(label_map.shape)


def runs(label_map: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and the length of each run. A map has far fewer runs than pixels."""
    flat = label_map.ravel()
    starts = np.concatenate(([0], np.flatnonzero(flat[1:] != flat[:-1]) + 1))
    return flat[starts], np.diff(starts, append=len(flat))


@kernel
def _look_up(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`table[values]` for bytes, without the 64-bit copy of them that NumPy would make."""
    found = np.empty(len(values), table.dtype)
    for n in range(len(values)):
        found[n] = table[values[n]]
    return found
