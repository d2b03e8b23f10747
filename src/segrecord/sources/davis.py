"""Videos as folders of frames: DAVIS 2017 and 2016, and YouTube-VOS."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from segrecord.config.conversion import ConvertOptions
from segrecord.core.errors import DataError, UsageError, suggest
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.sources.base import Item, Labels, Listing, Request, Split
from segrecord.sources.common.class_tables import VOC_PALETTE, ClassTable
from segrecord.sources.common.label_files import as_numbers, has_colors
from segrecord.sources.common.mask_values import BLACK_AND_WHITE, survey
from segrecord.sources.common.masks import Reading
from segrecord.sources.common.pairing import LABEL_SUFFIXES, Named, folder_named, left_out, split_lists
from segrecord.sources.common.palettes import choose_palette_reading, has_palette
from segrecord.sources.common.split_names import is_split, is_test
from segrecord.sources.common.walking import IMAGE_SUFFIXES, files_in, folders_in

TASKS: tuple[Task, ...] = (Task.VIDEO,)
LOOKS_FOR = "JPEGImages/[480p/]<video>/ beside Annotations/[480p/]<video>/, at the top or in split folders"
OUTRANKS = ("folders",)

_FRAMES, _LABELS = "JPEGImages", ("Annotations", "Annotations_unsupervised")
_RESOLUTION = re.compile(r"\d+p|full-resolution", re.I)
_LISTS = {2017: ("2017",), 2016: ("2016", "480p", "1080p")}  # the folders in ImageSets/
_VOID = 255
_PALETTE = ClassTable((), {id: id for id in range(256)}, "the colors of DAVIS' palette", VOC_PALETTE)


@dataclass(frozen=True)
class FrameLabels:
    """One frame's object ids."""

    files: Sequence[Path]
    image: Path
    reading: Reading
    white_is_object: bool
    merge_objects: bool
    stored_bytes: int = 0

    def read(self, height: int, width: int, report: Report) -> Labels:
        path = self.files[0]
        pixels = self.reading.pixels(path, self.image, report)
        if has_colors(pixels):
            ids = _PALETTE.paint_colors(pixels, path, self.reading.remedy)
        else:
            ids = as_numbers(pixels, path)
        if ids.min() < 0:
            raise BadItem(Kind.BAD_LABEL, f"its label file has the negative object id {ids.min()}", path)
        if self.white_is_object or ids.dtype == bool:
            ids = (ids > 0).astype(np.uint8)
        elif self.merge_objects:
            ids = np.where(ids == _VOID, ids, ids > 0)
        return Labels(label_map=ids)


@dataclass(frozen=True)
class _Videos:
    """The folders that hold a folder for each video."""

    frames: Path
    labels: Path | None
    options: ConvertOptions


def detect(path: Path) -> bool:
    return any(
        _holds_videos(root) and folder_named(root, *_LABELS, "ImageSets")
        for root in (path, *_split_roots(path))
    )


def find_splits(request: Request) -> list[Split]:
    if request.options.classes:
        raise UsageError("videos have object ids and no classes. Remove the option 'classes'.")
    if _holds_videos(request.path):
        return _splits_in(request.path, request.images, request)
    given = request.images
    return [
        split
        for root in _split_roots(request.path)
        for split in _splits_in(root, given and (folder_named(given, root.name) or given), request)
    ]


def _split_roots(path: Path) -> list[Path]:
    return [folder for folder in folders_in(path) if is_split(folder.name) and _holds_videos(folder)]


def _holds_videos(root: Path) -> bool:
    """Not VOC's layout, and not still images in split folders."""
    if folder_named(root, "SegmentationClass"):
        return False
    frames = folder_named(root, _FRAMES)
    if frames is None:  # They may be elsewhere, for --images to name.
        labels = folder_named(root, *_LABELS)
        return labels is not None and any(_RESOLUTION.fullmatch(inner.name) for inner in folders_in(labels))
    return not all(is_split(inner.name) for inner in folders_in(frames))


def _splits_in(root: Path, given: Path | None, request: Request) -> list[Split]:
    videos = _videos(root, given, request)
    present = [folder.name for folder in folders_in(videos.frames)]
    lists = _lists(root, request.options.davis_year)
    if not lists:
        name = root.name if is_split(root.name) else ""
        return [Split(name, root, partial(_read, videos, root, present, []))]
    listed = {name for names in lists.values() for name in names}
    warnings = left_out([name for name in present if name not in listed], "videos", next(iter(lists)).parent)
    return [Split(file.stem, file, partial(_read, videos, file, lists[file], warnings)) for file in lists]


def _videos(root: Path, given: Path | None, request: Request) -> _Videos:
    frames = folder_named(given or root, _FRAMES) or given
    if frames is None:
        raise DataError(f"{root} has no {_FRAMES}/ folder. Say where the frames are with --images.")
    labels = folder_named(root, *_LABELS)
    wanted = request.options.davis_resolution
    frames = _at_resolution(frames, wanted)
    if labels:
        labels = _at_resolution(labels, frames.name if _RESOLUTION.fullmatch(frames.name) else wanted)
    return _Videos(frames, labels, request.options)


def _at_resolution(folder: Path, wanted: str | None) -> Path:
    """DAVIS has a folder for each resolution; YouTube-VOS has the videos themselves."""
    names = [inner.name for inner in folders_in(folder) if _RESOLUTION.fullmatch(inner.name)]
    if not names:
        return folder
    if wanted is None:
        return folder_named(folder, "480p") or folder / names[0]
    found = folder_named(folder, *(("Full-Resolution", "1080p") if wanted == "full" else (wanted,)))
    if found is None:
        raise DataError(f"{folder} has no resolution '{wanted}'. {suggest(wanted, names)}")
    return found


def _lists(root: Path, year: int | None) -> dict[Path, list[str]]:
    """The videos that each list names. The 2016 release has lists of frames, by resolution."""
    sets = folder_named(root, "ImageSets")
    if sets is None:
        return {}
    for name in _LISTS[year] if year else (*_LISTS[2017], *_LISTS[2016], ""):
        if lists := split_lists(files_in(sets / name, (".txt",))):
            return {file: list(dict.fromkeys(map(_video_in, lines))) for file, lines in lists.items()}
    if year:
        raise DataError(f"{sets} has no lists for {year}. Leave out the option 'davis_year'.")
    return {}


def _video_in(line: str) -> str:
    """The line itself, or the folder in "/JPEGImages/480p/bear/00000.jpg /Annotations/..."."""
    parts = line.replace("\\", "/").rstrip("/").split("/")
    return parts[-2] if len(parts) > 1 and line.lower().endswith(IMAGE_SUFFIXES) else parts[-1]


def _read(videos: _Videos, origin: Path, names: list[str], warnings: list[str], report: Report) -> Listing:
    present = {folder.name for folder in folders_in(videos.frames)}
    masks = {
        name: files_in(videos.labels / name, LABEL_SUFFIXES) if videos.labels and name in present else []
        for name in names
    }
    held_back = is_test(origin.stem) or not any(masks.values())
    items: list[Item] = []
    noted: list[str] = []
    for name in names:
        with report.item(origin, f"video {name}"):
            frames = files_in(videos.frames / name) if name in present else []
            if not frames:
                cause = f"its frames are missing from {videos.frames / name}"
                raise BadItem(Kind.MISSING_FILE, cause, remedy="Restore them, or remove the video.")
            if not masks[name] and videos.labels and folders_in(videos.labels / name):
                cause = f"its labels in {videos.labels / name} lie in further folders"
                raise BadItem(Kind.BAD_LABEL, cause, remedy="Merge them into one mask of object ids a frame.")
            if not masks[name] and not held_back:
                cause = f"none of its frames has a label in {videos.labels}"
                raise BadItem(Kind.MISSING_LABEL, cause, remedy="Restore its labels, or remove the video.")
            items += _frames(name, frames, masks[name], videos.options, report, noted)
    warnings = [*warnings, *noted[:1]]
    unlabelled = sum(item.labels is None for item in items)
    if unlabelled:
        warnings = [*warnings, f"{unlabelled:,} of {len(items):,} frames have no label, and are all ignore."]
    return Listing((), items, _VOID, warnings=warnings)


def _frames(
    video: str,
    frames: list[Path],
    masks: list[Path],
    options: ConvertOptions,
    report: Report,
    warnings: list[str],
) -> list[Item]:
    images, labels = (Named({path: path.name for path in paths}) for paths in (frames, masks))
    labels.report_unpaired(images.paths, report)
    by_color, noted = choose_palette_reading(masks, _PALETTE, options.mask_palette)
    warnings += noted
    white_is_object = _is_white_an_object(masks, by_color, options)
    reading = Reading(by_color, cut=white_is_object, exif=options.exif)
    items = []
    for number, (name, paths) in enumerate(images.paths.items()):
        image, mask = images.get(name) or paths[0], labels.get(name)
        merge = options.davis_year == 2016
        reader = FrameLabels([mask], image, reading, white_is_object, merge) if mask else None
        items.append(
            Item(f"{video}/{name}", image, f"{video}/{image.name}", reader, video=video, frame=number)
        )
    return items


def _is_white_an_object(masks: list[Path], by_color: bool, options: ConvertOptions) -> bool:
    """For the video as a whole: a frame with nothing but void in it is no sign of DAVIS 2016."""
    if not masks or options.mask_white == "ignore" or (has_palette(masks[0]) and not by_color):
        return False
    found = survey(masks, by_color, lambda found: found.colored or not found.solid <= BLACK_AND_WHITE)
    if options.mask_white == "object" and not found.colored and found.values <= {1, *BLACK_AND_WHITE}:
        return True
    return found.is_black_and_white or (found.is_smoothed and found.solid <= BLACK_AND_WHITE)
