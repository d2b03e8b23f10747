"""What a split's tasks add up to: the faults of the split as a whole, its warnings and its manifest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from segrecord.conversion.images import HUGE_PIXELS
from segrecord.conversion.plans import SplitPlan
from segrecord.conversion.shards import Outcome
from segrecord.core.errors import DataError
from segrecord.core.labels import LabelSpace
from segrecord.core.problems import Kind, Problem, describe, errors_in
from segrecord.sources.base import Listing
from segrecord.sources.split_names import split_kind
from segrecord.store import manifest
from segrecord.store.manifest import Manifest, Shard, Statistics, Video
from segrecord.store.stored import StoredRecords

ImageNames = Mapping[str, str]  # an image's hash: its file name

_EXAMPLES = 20  # of each kind of error, in a message


@dataclass(frozen=True)
class SplitResult:
    plan: SplitPlan
    outcomes: Sequence[Outcome]  # in the order of the tasks
    dry_run: bool

    @cached_property
    def problems(self) -> list[Problem]:
        return [*self.plan.problems, *(problem for outcome in self.outcomes for problem in outcome.problems)]

    @property
    def rows(self) -> int:
        return sum(outcome.rows for outcome in self.outcomes)

    @cached_property
    def images(self) -> ImageNames:
        return {hashed: name for outcome in self.outcomes for hashed, name in outcome.images.items()}

    @property
    def objects_read(self) -> Statistics:
        """The counts of objects and crowds. A dry run includes those of images that cannot be used."""
        total = Statistics()
        for outcome in self.outcomes:
            for counts in (outcome.statistics, outcome.painted):
                total.add(Statistics(objects=counts.objects, crowds=counts.crowds))
            if self.dry_run:
                total.add(outcome.unused)
        return total

    @property
    def objects_of_other_classes(self) -> int:
        return sum(outcome.other_classes for outcome in self.outcomes)


class BadItems(DataError):
    """Items that cannot be converted. `account` is the message without its remedy."""

    def __init__(self, account: str) -> None:
        remedy = "Correct them and run the same command again, or pass --on-error skip to leave them out."
        super().__init__(f"{account}\n{remedy}")
        self.account = account


def refuse_errors(problems: Sequence[Problem], on_error: str | None, lists: Sequence[Path] = ()) -> None:
    """Raise one error that tells of all the problems that are errors, unless those are to be skipped."""
    errors = errors_in(problems)
    if errors and on_error != "skip":
        listed = "".join(f"\nAll are listed in {path}" for path in lists)
        raise BadItems(
            f"{len(errors):,} {'item' if len(errors) == 1 else 'items'} cannot be converted.\n"
            f"{describe(errors, _EXAMPLES)}{listed}"
        )


def refuse_misread(result: SplitResult) -> None:
    """Raise where repairs have left few of a file's objects: its numbers mean something else."""
    origin, kept = result.plan.split.origin, result.objects_read.objects
    empty = [problem for problem in result.problems if problem.kind == Kind.EMPTY_OBJECT.label]
    flat = [problem for problem in result.problems if problem.kind == Kind.NOT_AN_AREA.label]
    if len(empty) > kept:
        cause = f"{len(empty):,} of its {len(empty) + kept:,} objects cover no pixel, so it has been misread"
        remedy = "Check that its coordinates are pixels of these images, or export it again."
        raise DataError(cause, f"{remedy}\n{describe(empty, 3)}", file=origin)
    if flat and not kept and not result.objects_of_other_classes:
        remedy = "Draw the objects as polygons or masks."
        raise DataError("none of its shapes covers an area", f"{remedy}\n{describe(flat, 3)}", file=origin)


def refuse_empty(result: SplitResult) -> None:
    if not result.rows:
        split = result.plan.split
        lines = [
            f"the split '{split.name}' has no image that can be used.",
            describe(errors_in(result.problems), 3),
            "Correct it, or choose other splits with --split.",
        ]
        raise DataError("\n".join(filter(None, lines)), file=split.origin)


def manifest_of(result: SplitResult, shards: Sequence[Shard], whole_run: Sequence[SplitResult]) -> Manifest:
    split, labels = result.plan.split, result.plan.classes.labels
    statistics = Statistics()
    videos: Counter[str] = Counter()
    for outcome in result.outcomes:
        statistics.add(outcome.statistics)
        videos.update(outcome.videos)
    problems = Counter(problem.kind for problem in result.problems)
    return Manifest(
        task=split.task,
        split=split.name,
        source_format=split.format,
        source_digest=result.plan.digest(),
        classes=list(labels.names),
        source_ids=list(labels.source_ids),
        things=list(labels.things),
        ignore=labels.ignore,
        divisor=labels.divisor,
        federated=labels.federated,
        frequencies=list(labels.frequencies),
        rules=_rules(labels, split.listing),
        shards=list(shards),
        videos=[Video(name, frames) for name, frames in videos.items()],
        statistics=statistics,
        problems=dict(sorted(problems.items())),
        description=list(split.description),
        warnings=[
            *split.dataset_warnings,
            *split.warnings,
            *result.plan.classes.warnings,
            *_warnings(result, problems),
            *_leak_warnings(result, whole_run),
        ],
    )


def _rules(labels: LabelSpace, listing: Listing) -> str:
    """See `Manifest.rules`. Cityscapes and Mapillary took their panoptic quality from COCO."""
    if labels.task.has_objects:
        return "cityscapes" if listing.has_void else "lvis" if labels.federated else "coco"
    return "coco" if labels.task.has_segments else ""


def _warnings(result: SplitResult, problems: Mapping[str, int]) -> Iterator[str]:
    """About the split as a whole. `problems` counts each kind."""
    counted, options = result.objects_read, result.plan.options
    objects, crowds = counted.objects, counted.crowds
    if 2 * crowds > objects:
        yield (
            f"{crowds:,} of {objects:,} objects are flagged as crowds, and no model trains on those. If "
            "they are single objects (CVAT flags every brush mask), convert with --clear-crowd."
        )
    if 0 < objects <= problems.get(Kind.BOX_AS_MASK.label, 0):
        yield (
            "no object has a segmentation, so every mask is just its box. This is a detection dataset: "
            "to train masks, export it again with polygons or masks."
        )
    if count := problems.get(Kind.STRAY_BOX.label):
        yield (
            f"the boxes of {count:,} of {objects:,} objects do not fit their masks, and were replaced by the "
            "masks' own boxes."
        )
    if count := problems.get(Kind.EXIF_GUESS.label):
        yield (
            f"{count:,} images fit their labels' size with and without their EXIF rotation, and were taken "
            f"as {options.exif}. Check them with `segrecord preview`; --exif upright|stored decides."
        )
    if count := problems.get(Kind.DIM_IMAGE.label):
        yield (
            f"{count:,} images look black or mostly white with --white-level {options.white_level:g}."
            if options.white_level
            else f"{count:,} images have 16 bits and use 14 or fewer, so they look dark or black. Give the "
            "value that is white with --white-level, such as 4095 for 12 bits."
        )
    if count := problems.get(Kind.EXTRA_BANDS.label):
        yield f"{count:,} TIFF images have bands or pages that were left out. --bands chooses three."
    if count := sum(outcome.tiled_jpegs for outcome in result.outcomes):
        yield (
            f"{count:,} JPEG images have over {HUGE_PIXELS // 10**6} megapixels, and were stored as lossless "
            "tiles so that a crop decodes only its own part. They take several times the room; --keep-bytes "
            "stores the files as they are."
        )
    if count := result.objects_of_other_classes:
        yield f"{count:,} objects were left out because their class was not chosen."


def _leak_warnings(result: SplitResult, whole_run: Sequence[SplitResult]) -> Iterator[str]:
    """About images that a split for training and a split for evaluation share."""
    for other, theirs in _opposite_splits(result, whole_run):
        shared = [hashed for hashed in result.images if hashed in theirs]
        if shared:
            pairs = ", ".join(f"{result.images[hashed]} is {theirs[hashed]}" for hashed in shared[:3])
            yield (
                f"{len(shared):,} of its images {'is' if len(shared) == 1 else 'are'} also in the split "
                f"'{other}', byte for byte ({pairs}"
                f"{', ...' if len(shared) > 3 else ''}). Training leaves out the images that it evaluates on."
            )


def _opposite_splits(
    result: SplitResult, whole_run: Sequence[SplitResult]
) -> Iterator[tuple[str, ImageNames]]:
    """The splits, of this run or already in OUT, that `result` should share no image with.

    Where both splits are of this run, only the one for evaluation gets the warning.
    """
    name, place = result.plan.split.name, result.plan.place
    new = {other.plan.split.name: other for other in whole_run}
    for other in new:
        if _are_opposite(name, other) and _purpose(name) != "train":
            yield other, new[other].images
    if place.prefix:  # The folders beside its own are not splits.
        return
    for path in sorted(place.folder.parent.glob(f"*/{manifest.NAME}")):
        if path.parent.name not in new and _are_opposite(name, path.parent.name):
            with suppress(DataError):  # Damage there is no reason to stop this conversion.
                records = StoredRecords(path)
                yield path.parent.name, dict(zip(records.column("image_hash"), records.column("file_name")))


def _are_opposite(split: str, other: str) -> bool:
    """Whether one is for training and the other for evaluation. `trainval` overlaps `val` on purpose."""
    return {_purpose(split), _purpose(other)} in ({"train", "val"}, {"train", "test"})


def _purpose(split: str) -> str:
    return split_kind(split.lower().removeprefix("mini"))
