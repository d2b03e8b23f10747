"""The statistics of a view, which no stored manifest has."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from segrecord.core.record import Objects, Record
from segrecord.pipeline.views.members import Member
from segrecord.pipeline.views.relabelling import runs
from segrecord.pipeline.views.tiles import Grid, Window, areas_within
from segrecord.store import codecs, statistics
from segrecord.store.manifest import Statistics
from segrecord.utils import cpus
from segrecord.utils.prefetch import prefetch

_MOST_THREADS = 8  # Each holds a whole label map.


class LazyStatistics:
    """Stands in for `Statistics`. Rows are read on first use, and only if the manifests cannot tell."""

    def __init__(self, members: Sequence[Member], grid: Grid | None = None) -> None:
        self._members, self._grid = members, grid
        self._all_rows = grid is None and all(each.rows is None for each in members)

    def __getattr__(self, name: str) -> Any:
        if name not in Statistics.__struct_fields__:
            raise AttributeError(name)
        return getattr(self._counted[0], name)

    @property
    def unlabelled(self) -> int:
        stored = sum(each.records.manifest.statistics.unlabelled for each in self._members)
        return stored if self._all_rows or not stored else self._counted[0].unlabelled

    @cached_property
    def class_pixels(self) -> dict[int, int]:
        if not self._all_rows:
            return self._counted[0].class_pixels
        pixels: Counter[int] = Counter()
        for each in self._members:
            for label, count in each.records.manifest.statistics.class_pixels.items():
                pixels[int(each.relabelling.pixel_table[label]) if each.relabelling else label] += count
        return dict(pixels)

    def present(self) -> list[list[int]]:
        """For every tile, the classes that it has examples of."""
        return self._counted[1]

    @cached_property
    def _counted(self) -> tuple[Statistics, list[list[int]]]:
        total, present, first, threads = Statistics(), [], 0, min(cpus.available(), _MOST_THREADS)
        with ThreadPoolExecutor(threads) as pool:
            for member in self._members:
                stored = member.records.manifest.statistics
                if member.rows is None and not member.relabelling and not self._grid:
                    total.add(stored)
                else:
                    total.image_bytes += stored.image_bytes * len(member) // max(len(member.records), 1)
                    tasks = (pool.submit(self._count, member, n, first + n) for n in range(len(member)))
                    for counts in (each for task in prefetch(tasks, 2 * threads) for each in task.result()):
                        total.add(counts)
                        present.append(sorted(counts.class_images))
                first += len(member)
        return total, present

    def _count(self, member: Member, index: int, image: int) -> list[Statistics]:
        """Of an image, or of each of its tiles."""
        record, manifest = member.record(index), member.relabelling or member.records.manifest
        windows = self._grid.windows(image) if self._grid else [(0, 0, record.width, record.height)]
        label_map, counts = codecs.decode_label_map(record), []
        for (x0, y0, x1, y1), part in zip(windows, _parts(record, windows) if self._grid else [record]):
            pixels: dict[int, int] = {}
            if label_map is not None:
                values, lengths = runs(label_map[y0:y1, x0:x1])
                found, which = np.unique(
                    values.astype(np.int32) // (manifest.divisor or 1), return_inverse=True
                )
                pixels = dict(zip(found.tolist(), np.bincount(which, lengths).astype(int).tolist()))
            counts.append(statistics.of_record(part, member.records.task, manifest.ignore, pixels, 0))
        return counts


def _parts(record: Record, windows: Sequence[Window]) -> Iterator[Record]:
    """For counting only: each has its window's size, and the classes and areas of the objects there."""
    objects = record.objects
    for (x0, y0, x1, y1), areas in zip(windows, areas_within(record, windows)):
        shown = areas > 0
        seen = Objects.of(objects.boxes[shown], objects.labels[shown], objects.crowd[shown], areas[shown])
        yield dataclasses.replace(record, height=y1 - y0, width=x1 - x0, objects=seen)
