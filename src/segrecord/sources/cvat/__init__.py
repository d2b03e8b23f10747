"""CVAT's own XML, "for images" and "for video": finding its files, subsets and images."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from segrecord.core.errors import DataError
from segrecord.core.problems import Report
from segrecord.core.tasks import Task
from segrecord.formats.directories import IMAGE_SUFFIXES
from segrecord.sources.annotation_files import files_that, image_finder, name_files
from segrecord.sources.base import Category, Item, Listing, Request, Split
from segrecord.sources.cvat.document import Document, Frame, read_document
from segrecord.sources.cvat.shapes import CvatLabels
from segrecord.sources.image_search import ImageFinder, keyed_by_name, without_borrowers
from segrecord.sources.shapes import MASKS_AND_COCO
from segrecord.sources.split_names import split_kind

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "annotations.xml beside images/"
YIELDS_TO = MASKS_AND_COCO

_FRAME_NUMBER = re.compile(r"frame_(\d+)")


def detect(path: Path) -> bool:
    return bool(_files(path))


def find_splits(request: Request) -> list[Split]:
    splits = []
    for name, file, finder in name_files(request, _files):
        document = read_document(file)
        subsets = {"": _frames_of_tracks(file, document, finder)} if document.tracked else document.subsets
        for subset, frames in subsets.items():
            unnamed = not subset or (subset == "default" and len(subsets) == 1)
            subset = (name if unnamed else "") or subset or document.subset
            own = finder if subset == name else image_finder(file, subset, request)
            lone = subset == "default" and not any(split_kind(each) == "train" for each in subsets)
            splits.append(
                Split("" if lone else subset, file, partial(_read, file, document, frames, own, request))
            )
    return splits


def _files(path: Path) -> list[Path]:
    def fits(text: bytes) -> bool:
        return b"<annotations" in text and any(tag in text for tag in (b"<meta", b"<image ", b"<track "))

    return files_that(fits, ".xml", path)


def _frames_of_tracks(file: Path, document: Document, finder: ImageFinder) -> list[Frame]:
    """A video's export names no files: its frames are images/frame_000000.PNG and so on."""
    remedy = 'Export the task with its images, or as "CVAT for images".'
    if any(frame.shapes for frames in document.subsets.values() for frame in frames):
        raise DataError(f"{file} holds both tracks and the shapes of images, which CVAT never does", remedy)
    if document.tasks > 1:
        raise DataError(
            f"{file} holds the tracks of {document.tasks} tasks, whose frames cannot be told apart", remedy
        )
    found = [(_FRAME_NUMBER.fullmatch(path.stem), path) for path in finder.images()]
    names = {int(number[1]): path.name for number, path in found if number}
    if not names:
        raise DataError(f"{file} holds tracks, and no image is named as frame_000000.PNG is", remedy)
    numbers = sorted({*names, *document.tracked})
    following = dict(zip(numbers, numbers[1:]))
    for track, before, after in document.jumps:
        if following[before] < after:
            raise DataError(
                f"track {track} has no shape between frames {before} and {after}, and is not interpolated",
                "Export it again from CVAT, which writes every frame.",
                file=file,
            )
    return [
        Frame(names.get(number, f"frame_{number:06}"), None, document.tracked.get(number, []))
        for number in numbers
    ]


def _read(
    file: Path,
    document: Document,
    frames: Sequence[Frame],
    finder: ImageFinder,
    request: Request,
    report: Report,
) -> Listing:
    names = document.labels or sorted(document.used)
    labels = {name: label for label, name in enumerate(names)}
    items = []
    for name, size, shapes in frames:
        with report.item(file, f"image {name}"):
            # The frames of a video are named without an ending.
            endings = ("",) if name.lower().endswith(IMAGE_SUFFIXES) else ("", ".PNG", ".png", ".jpg")
            image = finder.find(*(name + ending for ending in endings))
            reader = CvatLabels(tuple(shapes), labels, request.will_be_painted)
            items.append(Item(name, image, name if len(endings) == 1 else image.name, reader, size))
    items, _ = without_borrowers(file, keyed_by_name(items), report)
    return Listing([Category(name, used=name in document.used) for name in names], items)
