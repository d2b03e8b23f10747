"""The warnings about a split as a whole, which `convert` logs and `info` repeats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion.images import HUGE_PIXELS
from segrecord.conversion.tasks import Outcome
from segrecord.core.problems import Kind
from segrecord.sources.common.split_names import split_kind
from segrecord.store.manifest import Statistics

Images = Mapping[str, str]  # an image's hash: its file name


def count_objects(outcomes: Sequence[Outcome], dry_run: bool) -> Statistics:
    """The objects and crowds that were read. A dry run counts those of images that cannot be used too."""
    total = Statistics()
    for outcome in outcomes:
        for part in (outcome.statistics, outcome.painted, *[outcome.unused] * dry_run):
            total.add(Statistics(objects=part.objects, crowds=part.crowds))
    return total


def of_outcomes(
    outcomes: Sequence[Outcome], counted: Statistics, problems: Mapping[str, int], options: ConvertOptions
) -> list[str]:
    """`counted` is from `count_objects`, and `problems` counts each kind."""
    objects, crowds = counted.objects, counted.crowds
    warnings = []
    if 2 * crowds > objects:
        warnings.append(
            f"{crowds:,} of {objects:,} objects are flagged as crowds, and no model trains on those. If "
            "they are single objects (CVAT flags every brush mask), convert with --clear-crowd."
        )
    if 0 < objects <= problems.get(Kind.BOX_AS_MASK.label, 0):
        warnings.append(
            "no object has a segmentation, so every mask is just its box. This is a detection dataset: "
            "to train masks, export it again with polygons or masks."
        )
    if count := problems.get(Kind.STRAY_BOX.label):
        warnings.append(
            f"the boxes of {count:,} of {objects:,} objects do not fit their masks, and were replaced by the "
            "masks' own boxes."
        )
    if count := problems.get(Kind.EXIF_GUESS.label):
        warnings.append(
            f"{count:,} images fit their labels' size with and without their EXIF rotation, and were taken "
            f"as {options.exif}. Check them with `segrecord preview`; --exif upright|stored decides."
        )
    if count := problems.get(Kind.DIM_IMAGE.label):
        warnings.append(
            f"{count:,} images look black or mostly white with --white-level {options.white_level:g}."
            if options.white_level
            else f"{count:,} images have 16 bits and use 14 or fewer, so they look dark or black. Give the "
            "value that is white with --white-level, such as 4095 for 12 bits."
        )
    if count := problems.get(Kind.EXTRA_BANDS.label):
        warnings.append(
            f"{count:,} TIFF images have bands or pages that were left out. --bands chooses three."
        )
    if count := sum(each.tiled_jpegs for each in outcomes):
        warnings.append(
            f"{count:,} JPEG images have over {HUGE_PIXELS // 10**6} megapixels, and were stored as lossless "
            "tiles so that a crop decodes only its own part. They take several times the room; --keep-bytes "
            "stores the files as they are."
        )
    if count := sum(each.other_classes for each in outcomes):
        warnings.append(f"{count:,} objects were left out because their class was not chosen.")
    return warnings


def trains(split: str) -> bool:
    return _kind(split) == "train"


def are_rivals(split: str, other: str) -> bool:
    """Whether one is for training and the other for evaluation. `trainval` overlaps `val` on purpose."""
    return {_kind(split), _kind(other)} in ({"train", "val"}, {"train", "test"})


def _kind(split: str) -> str:
    return split_kind(split.lower().removeprefix("mini"))


def of_shared_images(images: Images, other: str, theirs: Images) -> list[str]:
    """For a split and its rival."""
    shared = [each for each in images if each in theirs]
    if not shared:
        return []
    pairs = ", ".join(f"{images[each]} is {theirs[each]}" for each in shared[:3])
    return [
        f"{len(shared):,} of its images {'is' if len(shared) == 1 else 'are'} also in the split '{other}', "
        f"byte for byte, which makes scores look better than they are ({pairs}"
        f"{', ...' if len(shared) > 3 else ''}). Check that each split has its own images."
    ]
