"""One split's conversion: cutting it into shard tasks, and putting their outcomes together."""

from __future__ import annotations

import dataclasses
import io
import os
import pickle
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion import sizing
from segrecord.conversion.classes import SplitClasses
from segrecord.conversion.images import file_of
from segrecord.conversion.staging import Placement, Staging, State
from segrecord.conversion.tasks import Outcome, ShardTask
from segrecord.core import image_files
from segrecord.core.limits import MAX_ROW_BYTES
from segrecord.core.problems import Kind, Problem, Report
from segrecord.core.tasks import Task
from segrecord.mindrecord import layout
from segrecord.sources.base import Item, Listing
from segrecord.store.manifest import VERSION, Manifest, Statistics, Video

_LOST_PER_TASK = 1024


@dataclasses.dataclass(frozen=True)
class SplitSource:
    """A split, listed."""

    name: str
    origin: Path
    format: str
    task: Task
    listing: Listing
    problems: Sequence[Problem]  # found while listing


class Job:
    def __init__(
        self, source: SplitSource, classes: SplitClasses, options: ConvertOptions, place: Placement
    ) -> None:
        self.source, self.staging = source, Staging(place)
        self._classes, self._options = classes, options
        report = Report(list(source.problems))
        self.items = _sized_by_video(_with_unique_keys(source.listing, source.origin, report))
        self._listing_problems = report.problems
        surveyed = [_survey(item) for item in self.items]
        self._sizes = np.array([size for size, _ in surveyed], np.int64)
        self._stamps = [stamp for _, stamp in surveyed]
        self._dry_run = False
        self.tasks: list[ShardTask] = []
        self.outcomes: dict[int, Outcome] = {}

    def digest(self, rows: slice = slice(None)) -> str:
        """Changes when anything that decides these rows does."""
        options = dataclasses.replace(self._options, format=self.source.format, task=self.source.task)
        rules = VERSION, self._classes.relabelling, options
        return xxhash.xxh3_64_hexdigest(repr(rules).encode() + b"".join(self._stamps[rows]))

    def plan(self, write: bool, least_page: int = 0) -> None:
        """Cut the tasks, keeping to an unfinished run's cuts and taking over its shards."""
        earlier = self.staging.resume() if write else None
        names = self.staging.place.names
        shard_rows = self._options.shard_rows or (
            earlier.shard_rows if earlier else sizing.shard_rows(self._sizes)
        )
        if names:
            ends = [-(-len(self.items) * n // len(names)) for n in range(len(names) + 1)]
        else:
            ends = [*range(0, len(self.items), shard_rows), len(self.items)]
        cuts = [slice(start, end) for start, end in zip(ends, ends[1:])]
        page_size = earlier.page_size if earlier else 0
        if self.items and page_size <= least_page:
            growth = sizing.growth(self.items, self._options) if write else 1.0
            page_size = layout.page_size([self._sizes[cut] for cut in cuts], growth, least_page)
        state = self.staging.begin(shard_rows, page_size) if write else None
        self._dry_run = not write
        self.tasks = [
            self._task(number, self.items[cut], self.digest(cut), page_size, state)
            for number, cut in enumerate(cuts)
        ]
        earlier_outcomes = {task.number: self.staging.done(task) for task in self.tasks if earlier}
        self.outcomes = {number: outcome for number, outcome in earlier_outcomes.items() if outcome}
        # With no image at all, a real run should say so at once.
        lost = self.source.listing.lost if self.items or not write else ()
        for start in range(0, len(lost), _LOST_PER_TASK):
            task = self._task(len(self.tasks), lost[start : start + _LOST_PER_TASK], "", 0, None)
            self.tasks.append(dataclasses.replace(task, lost=True))

    def _task(
        self, number: int, items: Sequence[Item], digest: str, page_size: int, state: State | None
    ) -> ShardTask:
        return ShardTask(
            number=number,
            items=items,
            task=self.source.task,
            origin=self.source.origin,
            classes=self._classes.relabelling,
            options=self._options,
            digest=digest,
            page_size=page_size,
            target=self.staging.target(state, number) if state else None,
            dry_run=self._dry_run,
        )

    def accept(self, task: ShardTask, outcome: Outcome) -> None:
        if outcome.shard is not None:
            self.staging.keep(task, outcome)
        self.outcomes[task.number] = outcome

    def problems(self) -> list[Problem]:
        return [*self._listing_problems, *(each for outcome in self._in_order() for each in outcome.problems)]

    def rows(self) -> int:
        return sum(outcome.rows for outcome in self.outcomes.values())

    def manifest(self) -> Manifest:
        statistics = Statistics()
        videos: Counter[str] = Counter()
        for outcome in self._in_order():
            statistics.add(outcome.statistics)
            videos.update(outcome.videos)
        shards = [outcome.shard for outcome in self._in_order() if outcome.shard]
        problems = Counter(problem.kind for problem in self.problems())
        return Manifest(
            task=self.source.task,
            split=self.source.name,
            source_format=self.source.format,
            source_digest=self.digest(),
            classes=self._classes.names,
            source_ids=self._classes.source_ids,
            things=self._classes.things,
            ignore=self.source.listing.ignore,
            divisor=self.source.listing.divisor,
            shards=[shard for shard in shards if shard.rows or self.staging.place.names],
            videos=[Video(name, frames) for name, frames in videos.items()],
            statistics=statistics,
            problems=dict(sorted(problems.items())),
            warnings=self._warnings(statistics, problems),
        )

    def _in_order(self) -> list[Outcome]:
        return [self.outcomes[number] for number in sorted(self.outcomes)]

    def _warnings(self, statistics: Statistics, problems: Counter[str]) -> list[str]:
        warnings = [*self.source.listing.warnings, *self._classes.warnings]
        counted = [statistics, *(outcome.unused for outcome in self.outcomes.values() if self._dry_run)]
        objects, crowds = sum(each.objects for each in counted), sum(each.crowds for each in counted)
        if 2 * crowds > objects:
            warnings.append(
                f"{crowds:,} of {objects:,} objects are flagged as crowds, and no model trains on those. If "
                "they are single objects (CVAT flags every brush mask), convert with --clear-crowd."
            )
        if 0 < objects <= problems[Kind.BOX_AS_MASK.label]:
            warnings.append(
                "no object has a segmentation, so every mask is just its box. This is a detection dataset: "
                "to train masks, export it again with polygons or masks."
            )
        if problems[Kind.STRAY_BOX.label]:
            warnings.append(
                f"the boxes of {problems[Kind.STRAY_BOX.label]:,} of {objects:,} objects do not hold their "
                "masks. A bbox must be x, y, width and height in pixels; without one, it is derived from "
                "the mask."
            )
        if problems[Kind.EXIF_GUESS.label]:
            warnings.append(
                f"{problems[Kind.EXIF_GUESS.label]:,} images fit their labels' size with and without their "
                f"EXIF rotation, and were taken as {self._options.exif}. Check them with "
                "`segrecord preview`; --exif upright|stored decides."
            )
        left_out = sum(outcome.other_classes for outcome in self.outcomes.values())
        if left_out:
            warnings.append(f"{left_out:,} objects were left out because their class was not chosen.")
        return warnings


def _with_unique_keys(listing: Listing, origin: Path, report: Report) -> list[Item]:
    """Without any item whose key another has too: there is no telling whose labels are whose."""
    counts = Counter(item.key for item in (*listing.items, *listing.lost))
    for item in (*listing.items, *listing.lost):
        if counts[item.key] > 1:
            with report.item(origin, f"image {item.key}"):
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
        try:
            header = image_files.open_image(file_of(item).read_bytes(), load=False)
        except (OSError, ValueError):
            continue  # Its task reports it.
        sizes[item.video] = header.height, header.width
    return items


def _survey(item: Item) -> tuple[int, bytes]:
    """The estimated size of an item's row, and a stamp that changes with the item or its files."""
    states = [_state(file) for file in (file_of(item), *(item.labels.files if item.labels else ()))]
    image_bytes = states[0][0] if isinstance(item.image, Path) else item.image.stored_bytes
    label_bytes = item.labels.stored_bytes if item.labels else 0
    size = image_bytes + label_bytes + 2 * sum(size for size, _ in states[1:]) + 1024
    pickled = io.BytesIO()
    pickler = pickle.Pickler(pickled, protocol=4)
    pickler.fast = True  # Without the memo, the bytes do not depend on which equal values are one object.
    pickler.dump((item, states))
    return 1024 if image_bytes > MAX_ROW_BYTES else size, xxhash.xxh3_64_digest(pickled.getvalue())


def _state(file: Path) -> tuple[int, int]:
    try:
        status = os.stat(file)
    except OSError:
        return 0, 0
    return status.st_size, status.st_mtime_ns
