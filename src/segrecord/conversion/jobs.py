"""One split's conversion: cutting it into shard tasks, and putting their outcomes together."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion import identity, labels, notices, sizing
from segrecord.conversion.classes import SplitClasses
from segrecord.conversion.staging import Placement, Staging
from segrecord.conversion.tasks import Outcome, ShardTask
from segrecord.core import image_files
from segrecord.core.problems import Kind, Problem, Report
from segrecord.core.tasks import Task
from segrecord.mindrecord import pages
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
        self._classes, self.options = classes, options
        report = Report(list(source.problems))
        self.items = _sized_by_video(_with_unique_keys(source.listing, source.origin, report))
        self._listing_problems = report.problems
        self._stamps = list(map(identity.stamp, self.items))
        self._sizes = np.array([stamp.source_bytes + 1024 for stamp in self._stamps], np.int64)
        self._dry_run = False
        self.tasks: list[ShardTask] = []
        self.outcomes: dict[int, Outcome] = {}

    def digest(self, rows: slice = slice(None)) -> str:
        """Changes when anything that decides these rows does."""
        source = self.source
        rules = identity.rules_digest(
            source.format, source.task, self.options, source.listing, self._classes.names
        )
        return identity.source_digest(rules, self._stamps[rows])

    def plan(self, write: bool, least_page: int = 0) -> None:
        """Cut the tasks, keeping to an unfinished run's cuts and taking over its shards."""
        earlier = self.staging.resume() if write else None
        names, shard_rows = self.staging.place.names, self.options.shard_rows
        ends = [0, *sizing.cut(self._sizes, shard_rows, len(names or ()))]
        if earlier and not (names or shard_rows):
            ends = sizing.keep_cuts(earlier.ends, self._sizes)
        cuts = [slice(start, end) for start, end in zip(ends, ends[1:])]
        page_size = earlier.page_size if earlier else 0
        if write and self.items and page_size <= least_page:
            sizes, margin = sizing.stored_sizes(self.items, self._sizes, self.options)
            page_size = pages.page_size([sizes[cut] for cut in cuts], margin, least_page)
        header_size = pages.header_size(int(np.diff(ends).max(initial=0)))
        state = self.staging.begin(ends, page_size) if write else None
        self._dry_run = not write
        self.tasks = [
            dataclasses.replace(
                self.task(self.items[cut], number),
                digest=f"{VERSION}-{header_size}-{self.digest(cut)}",
                page_size=page_size,
                header_size=header_size,
                target=self.staging.target(state, number) if state else None,
            )
            for number, cut in enumerate(cuts)
        ]
        earlier_outcomes = {task.number: self.staging.done(task) for task in self.tasks if earlier}
        self.outcomes = {number: outcome for number, outcome in earlier_outcomes.items() if outcome}
        # With no image at all, a real run should say so at once.
        lost = self.source.listing.lost if self.items or not write else ()
        for start in range(0, len(lost), _LOST_PER_TASK):
            task = self.task(lost[start : start + _LOST_PER_TASK], len(self.tasks))
            self.tasks.append(dataclasses.replace(task, lost=True))

    def task(self, items: Sequence[Item], number: int = 0) -> ShardTask:
        """A task that checks these items, and writes nothing."""
        source, classes = self.source, self._classes.relabelling
        return ShardTask(
            number, items, source.task, source.origin, classes, self.options, dry_run=self._dry_run
        )

    def accept(self, task: ShardTask, outcome: Outcome) -> None:
        if outcome.shard is not None:
            self.staging.keep(task, outcome)
        self.outcomes[task.number] = outcome

    def problems(self) -> list[Problem]:
        return [*self._listing_problems, *(each for outcome in self._in_order() for each in outcome.problems)]

    def rows(self) -> int:
        return sum(outcome.rows for outcome in self.outcomes.values())

    def images(self) -> notices.Images:
        return {hash_: name for outcome in self._in_order() for hash_, name in outcome.images.items()}

    def refuse_misread(self) -> None:
        """Raise `DataError` if repairs have dropped most of the objects."""
        objects = notices.count_objects(self._in_order(), self._dry_run).objects
        unchosen = sum(outcome.other_classes for outcome in self.outcomes.values())
        labels.refuse_misread(self.source.origin, objects, unchosen, self.problems())

    def fit_pages(self) -> None:
        """Now that all shards are written, give back the room in their pages that none of them uses."""
        self.staging.fit_pages([(task, self.outcomes[task.number]) for task in self.tasks if task.target])

    def manifest(self, rivals: Mapping[str, notices.Images]) -> Manifest:
        """`rivals` has the images of each split that this one should share none with."""
        statistics = Statistics()
        videos: Counter[str] = Counter()
        for outcome in self._in_order():
            statistics.add(outcome.statistics)
            videos.update(outcome.videos)
        shards = [outcome.shard for outcome in self._in_order() if outcome.shard]
        problems = Counter(problem.kind for problem in self.problems())
        counted = notices.count_objects(self._in_order(), self._dry_run)
        warnings = [*self.source.listing.warnings, *self._classes.warnings]
        warnings += notices.of_outcomes(self._in_order(), counted, problems, self.options)
        for name, theirs in rivals.items():
            warnings += notices.of_shared_images(self.images(), name, theirs)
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
            federated=self.source.listing.federated and self.source.task.has_objects,
            shards=[shard for shard in shards if shard.rows or self.staging.place.names],
            videos=[Video(name, frames) for name, frames in videos.items()],
            statistics=statistics,
            problems=dict(sorted(problems.items())),
            warnings=warnings,
        )

    def _in_order(self) -> list[Outcome]:
        return [self.outcomes[number] for number in sorted(self.outcomes)]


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
            header = image_files.open_image(item.image_file.read_bytes(), load=False)
        except (OSError, ValueError):
            continue  # Its task reports it.
        sizes[item.video] = header.height, header.width
    return items
