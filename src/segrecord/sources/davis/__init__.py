"""Videos as folders of frames: DAVIS 2017 and 2016, and YouTube-VOS."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from segrecord.config.conversion import ConvertOptions
from segrecord.core.errors import DataError, UsageError, suggest
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.formats.directories import IMAGE_SUFFIXES, files_in, folders_in
from segrecord.sources.base import Item, Listing, Request, Split
from segrecord.sources.davis.frames import VOID, FrameLabels, frame_items
from segrecord.sources.image_search import LABEL_SUFFIXES, folder_named, left_out, some_of, split_lists
from segrecord.sources.split_names import is_split, is_test

TASKS: tuple[Task, ...] = (Task.VIDEO,)
LOOKS_FOR = "JPEGImages/[480p/]<video>/ beside Annotations/[480p/]<video>/, at the top or in split folders"
OUTRANKS = ("folders",)

_FRAMES, _LABELS = "JPEGImages", ("Annotations", "Annotations_unsupervised")
_RESOLUTION = re.compile(r"\d+p|full-resolution", re.I)
_LISTS = {2017: ("2017",), 2016: ("2016", "480p", "1080p")}  # the folders in ImageSets/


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
        raise UsageError("videos have object ids and no classes", "Remove the option 'classes'.")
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
        raise DataError(f"{root} has no {_FRAMES}/ folder", "Say where the frames are with --images.")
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
        raise DataError(f"{folder} has no resolution '{wanted}'", suggest(wanted, names))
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
        raise DataError(f"{sets} has no lists for {year}", "Leave out the option 'davis_year'.")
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
            items += frame_items(name, frames, masks[name], videos.options, report, noted)
    warnings = [*warnings, *noted[:1]]
    shaded = {
        item.video: None for item in items if isinstance(item.labels, FrameLabels) and item.labels.grays
    }
    if shaded and not videos.options.mask_white:
        warnings.append(
            "each gray and white is an object, numbered from 1, in the videos whose masks hold spread-out "
            f"grays: {some_of(list(shaded))}. --mask-white ignore keeps the values, and reads white as void."
        )
    unlabelled = sum(item.labels is None for item in items)
    if unlabelled:
        warnings.append(f"{unlabelled:,} of {len(items):,} frames have no label, and are all ignore.")
    return Listing((), items, VOID, warnings=warnings)
