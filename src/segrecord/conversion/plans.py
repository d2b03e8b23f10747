"""Planning a split's conversion: its identity, and how its items are cut into shard tasks."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion import identity
from segrecord.conversion.classes import SplitClasses
from segrecord.conversion.listing import ListedSplit
from segrecord.conversion.shards import ShardTask
from segrecord.conversion.staging import Placement, Staging
from segrecord.core.problems import Kind, Problem, Report
from segrecord.formats.rasters import probe_file
from segrecord.sources.base import Item
from segrecord.store.manifest import VERSION

SHARD_BYTES = 32 * 2**20, 128 * 2**20  # of source files: small enough to share out and to redo
MOST_SHARD_ROWS = 4096
_ROW_BYTES = 1024  # that a row counts for beside its files
_IMAGELESS_PER_TASK = 1024


@dataclass(frozen=True, eq=False)
class SplitPlan:
    """All that is settled about a split before any image is read."""

    split: ListedSplit
    classes: SplitClasses
    options: ConvertOptions
    place: Placement
    items: Sequence[Item]  # the listing's, without those whose keys clash
    problems: Sequence[Problem]  # of the listing, and of those keys
    rules: bytes  # see `identity.rules_digest`
    stamps: Sequence[identity.Stamp]  # one for each item
    may_stop: bool  # False for a drop-in, which has no flags to answer with, and does as its program did.

    def digest(self, rows: slice = slice(None)) -> str:
        """Changes when anything that decides these rows does."""
        return identity.source_digest(self.rules, self.stamps[rows])


def plan_split(
    split: ListedSplit,
    classes: SplitClasses,
    options: ConvertOptions,
    place: Placement,
    may_stop: bool = False,
) -> SplitPlan:
    report = Report(list(split.problems))
    items = _sized_by_video(_with_unique_keys(split, report))
    rules = identity.rules_digest(split.format, split.task, options, split.listing, classes.labels.names)
    stamps = list(map(identity.stamp, items))
    return SplitPlan(split, classes, options, place, items, report.problems, rules, stamps, may_stop)


def checking_tasks(plan: SplitPlan) -> list[ShardTask]:
    """The tasks of a dry run."""
    tasks = [task_of(plan, plan.items[rows], number) for number, rows in enumerate(_slices(_cuts(plan)))]
    return [dataclasses.replace(task, dry_run=True) for task in (*tasks, *_imageless_tasks(plan, len(tasks)))]


def writing_tasks(plan: SplitPlan) -> list[ShardTask]:
    """The tasks that write the split's shards. This makes the staging folder, or takes it over."""
    staging = Staging(plan.place)
    earlier = staging.resume()
    state = staging.begin(_cuts(plan, earlier.ends if earlier else ()))
    tasks = [
        dataclasses.replace(
            task_of(plan, plan.items[rows], number),
            digest=f"{VERSION}-{plan.digest(rows)}-{plan.split.form.bands}-{sorted(plan.split.form.colored)}",
            target=staging.target(state, number),
        )
        for number, rows in enumerate(_slices(state.ends))
    ]
    if not plan.items:  # With no image at all, the run should say so at once.
        return tasks
    return tasks + _imageless_tasks(plan, len(tasks))


def even_cuts(sizes: np.ndarray) -> list[int]:
    """Where each shard's rows end, given their sizes in bytes.

    A split's shards share a page size, so even ones waste least. Of a few shard counts, the one that gives
    the most even shards is taken.
    """
    if not len(sizes):
        return []
    ends = np.concatenate([[0], sizes.cumsum()])
    shard_bytes = np.clip(ends[-1] // 16, *SHARD_BYTES)
    least = max(math.ceil(ends[-1] / shard_bytes), math.ceil(len(sizes) / MOST_SHARD_ROWS))

    def even(shards: int) -> np.ndarray:
        middles = ends[1:] - sizes / 2
        return np.unique([0, *middles.searchsorted(np.arange(1, shards + 1) * ends[-1] / shards)])

    def waste(cuts: np.ndarray) -> int:  # in steps of 2%, so that the lowest count wins a near tie
        return int(50 * (len(cuts) - 1) * np.diff(ends[cuts]).max() / ends[-1])

    return min(map(even, range(least, min(least * 4 // 3, least + 16) + 1)), key=waste)[1:].tolist()


def keep_cuts(earlier: Sequence[int], sizes: np.ndarray) -> list[int]:
    """An unfinished run's cuts from 0 on, as far as there still are rows, and new ones for the rest."""
    if earlier[-1] == len(sizes):
        return list(earlier)
    kept = [0, *(end for end in earlier[1:-1] if end < len(sizes))]
    return [*kept, *(kept[-1] + end for end in even_cuts(sizes[kept[-1] :]))]


def _cuts(plan: SplitPlan, earlier: Sequence[int] = ()) -> list[int]:
    """0, and where each shard's rows end."""
    rows, names, shard_rows = len(plan.items), plan.place.names, plan.options.shard_rows
    if names:
        return [-(-rows * number // len(names)) for number in range(len(names) + 1)]
    if shard_rows:
        return [*range(0, rows, shard_rows), rows]
    sizes = np.array([stamp.source_bytes + _ROW_BYTES for stamp in plan.stamps], np.int64)
    return keep_cuts(earlier, sizes) if earlier else [0, *even_cuts(sizes)]


def _slices(cuts: Sequence[int]) -> list[slice]:
    return [slice(start, end) for start, end in zip(cuts, cuts[1:])]


def task_of(plan: SplitPlan, items: Sequence[Item], number: int) -> ShardTask:
    """A task that checks these items, and writes nothing."""
    split = plan.split
    return ShardTask(number, items, split.origin, plan.classes, plan.options, plan.may_stop, split.form)


def _imageless_tasks(plan: SplitPlan, first_number: int) -> list[ShardTask]:
    """Tasks that check the labels of the items whose images were not found."""
    imageless = plan.split.listing.imageless
    return [
        dataclasses.replace(
            task_of(plan, imageless[start : start + _IMAGELESS_PER_TASK], number), imageless=True
        )
        for number, start in enumerate(range(0, len(imageless), _IMAGELESS_PER_TASK), first_number)
    ]


def _with_unique_keys(split: ListedSplit, report: Report) -> list[Item]:
    """Without any item whose key another has too: there is no telling whose labels are whose."""
    listing = split.listing
    counts = Counter(item.key for item in (*listing.items, *listing.imageless))
    for item in (*listing.items, *listing.imageless):
        if counts[item.key] > 1:
            with report.item(split.origin, f"image {item.key}"):
                report.add(Kind.DUPLICATE_ID, f"'{item.file_name}' is one of {counts[item.key]} with this id")
    return [item for item in listing.items if counts[item.key] == 1]


def _sized_by_video(items: list[Item]) -> list[Item]:
    """Every frame is expected at the size of its video's first readable one."""
    sizes: dict[str, tuple[int, int]] = {}
    for index, item in enumerate(items):
        if not item.video or item.size:
            continue
        if item.video in sizes:
            items[index] = dataclasses.replace(item, size=sizes[item.video])
            continue
        with suppress(OSError, ValueError):  # The frame's task reports the file.
            sizes[item.video] = probe_file(item.image_file).size
    return items
