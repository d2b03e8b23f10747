"""One video's frames, and the object ids that its masks stand for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segrecord.config.conversion import ConvertOptions
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats.label_images import VOC_PALETTE, WHITES, as_numbers, has_colors
from segrecord.sources.base import Item, Labels
from segrecord.sources.image_search import Named, only, some_of
from segrecord.sources.masks.class_tables import ClassTable
from segrecord.sources.masks.reading import (
    BLACK_AND_WHITE,
    DARKEST_VISIBLE,
    MaskValues,
    Reading,
    choose_reading,
    has_palette,
    survey,
)

VOID = 255
_PALETTE = ClassTable((), {id: id for id in range(256)}, "the colors of DAVIS' palette", VOC_PALETTE)


@dataclass(frozen=True)
class FrameLabels:
    """One frame's object ids."""

    files: Sequence[Path]
    image: Path
    reading: Reading
    white_is_object: bool
    merge_objects: bool
    grays: Sequence[int] = ()  # Where white is one of several objects: the values of objects 1, 2 and so on.

    def fingerprint(self) -> object:
        return self.reading.fingerprint(), self.white_is_object, self.merge_objects, self.grays

    def read(self, height: int, width: int, report: Report) -> Labels:
        path = self.files[0]
        pixels = self.reading.pixels(path, self.image, report)
        if has_colors(pixels):
            ids = _PALETTE.paint_colors(pixels, path, self.reading.remedy)
        else:
            ids = as_numbers(pixels, path)
        if ids.min() < 0:
            raise BadItem(Kind.BAD_LABEL, f"its label file has the negative object id {ids.min()}", path)
        if self.grays:
            ids = np.searchsorted(self.grays, ids * self.grays[-1] if ids.dtype == bool else ids, "right")
        elif self.white_is_object or ids.dtype == bool:
            ids = (ids > 0).astype(np.uint8)
        elif ids.itemsize == 2:
            ids = np.where(ids == 65535, VOID, ids)
        if self.merge_objects:
            ids = np.where(ids == VOID, ids, ids > 0)
        return Labels(label_map=ids)


def frame_items(
    video: str,
    frames: list[Path],
    masks: list[Path],
    options: ConvertOptions,
    report: Report,
    warnings: list[str],
) -> list[Item]:
    images, labels = (Named({path: path.name for path in paths}) for paths in (frames, masks))
    labels.report_unpaired(images.paths, report)
    reading, noted = choose_reading(masks, _PALETTE, options)
    warnings += noted
    grays = _objects_with_white(masks, reading.by_color, options.mask_white, warnings)
    one_object, merge = len(grays) == 1, options.davis_year == 2016
    reading, grays = replace(reading, cut=one_object), () if one_object else grays
    items = []
    for number, (name, paths) in enumerate(images.paths.items()):
        image, mask = only(paths), labels.get(name)
        reader = FrameLabels([mask], image, reading, one_object, merge, grays) if mask else None
        items.append(
            Item(f"{video}/{name}", image, f"{video}/{image.name}", reader, video=video, frame=number)
        )
    return items


def _objects_with_white(
    masks: list[Path], by_color: bool, white: str | None, warnings: list[str]
) -> tuple[int, ...]:
    """The values of a video's objects if white is one of them, and nothing if it is void. Raises `BadItem`.

    It is decided for the video as a whole: a frame with nothing but void in it is no sign of DAVIS 2016.
    """
    if not masks or white == "ignore" or (has_palette(masks[0]) and not (by_color or white)):
        return ()

    def holds_ids(found: MaskValues) -> bool:
        return found.colored or (not white and any(1 < value < DARKEST_VISIBLE for value in found.solid))

    found = survey(masks, by_color, holds_ids)
    if holds_ids(found):
        return ()
    if found.is_black_and_white or (found.is_smoothed and found.solid <= BLACK_AND_WHITE):
        return (255,)
    if not found.exceed({1, *BLACK_AND_WHITE}):
        if found.white_count and not white:
            warnings.append(
                "other frames mark the object with 1, so white was taken as void in the masks of only 0 and "
                f"255: {some_of(found.white_files, found.white_count)}. If it is the object, pass "
                "--mask-white object."
            )
        return (255,) if white else ()
    grays = tuple(sorted(found.values - {0}))
    if found.is_smoothed:
        cause = f"its masks hold {len(found.values)} shades of gray, like masks with smoothed edges"
        raise BadItem(Kind.BAD_LABEL, cause, masks[0].parent, "Export them without smoothing.")
    return grays if grays and grays[-1] in WHITES and (white or grays[0] >= DARKEST_VISIBLE) else ()
