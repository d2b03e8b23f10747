"""MindYOLO's own datasets, read where they lie: images, with a text file of polygons or boxes for each."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import xxhash
from PIL import Image

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion.classes import SplitClasses
from segrecord.conversion.labels import check_objects
from segrecord.core.errors import DataError
from segrecord.core.labels import LabelSpace, Relabelling
from segrecord.core.problems import BadItem, Kind, Report, describe, errors_in
from segrecord.core.progress import progress
from segrecord.core.record import BACKGROUND, Objects
from segrecord.core.tasks import Task
from segrecord.formats.directories import IMAGE_SUFFIXES, walk
from segrecord.formats.text_files import read_lines
from segrecord.formats.yolo import YoloLine, read_rows
from segrecord.sources.yolo_objects import drafts_of
from segrecord.views.image_files import ImageFile, ImageFiles

_SUFFIXES = (*IMAGE_SUFFIXES, ".mpo", ".dng")
_EXAMPLES = 20
_MOST_CLASSES = 100_000

_log = logging.getLogger("segrecord")


def list_images(paths: Sequence[Path]) -> list[str]:
    """The images below folders, or in lists. A line that starts with `./` is beside its list."""
    files: list[str] = []
    for path in paths:
        try:
            entries = list(map(str, walk(path))) if path.is_dir() else read_lines(path)
        except OSError as error:
            raise DataError(f"cannot read {error.filename}: {error.strerror}", "Check the folder.") from None
        names = [entry for entry in entries if entry.lower().endswith(_SUFFIXES)]
        if not names:
            raise DataError(
                f"{path} names no images", "Give records, a list of images or a folder of images."
            )
        if len(names) < len(entries) and not path.is_dir():
            others = [entry for entry in entries if not entry.lower().endswith(_SUFFIXES)]
            _log.warning(
                "%s: lines that name no image are left out: %d, such as %r.", path, len(others), others[0]
            )
        files += [str(path.parent / name) if name.startswith("./") else name for name in names]
    return sorted(files)


def fingerprint(images: Sequence[str]) -> str:
    """Changes when one of the images or of their label files does."""
    digest = xxhash.xxh3_64()
    for file in (*images, *map(_label_file, images)):
        with suppress(OSError):
            status = os.stat(file)
            digest.update(ascii((file, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def _label_file(image: str) -> str:
    """MindYOLO's rule: `labels` stands for the first folder named `images`."""
    above, images_folder, below = f"/{image}".partition("/images/")
    return os.path.splitext(f"{above}/labels/{below}"[1:] if images_folder else image)[0] + ".txt"


class ListedImages(ImageFiles):
    """Class n has the label n + 1. As in MindYOLO, an image with a fault is left out, with a warning."""

    def __init__(self, path: Path, images: Sequence[str], labelled: bool) -> None:
        self.boxes_only: Path | None = None  # the first label file with an object that has no polygon
        self._labelled, self._classes = labelled, 0
        self._usable: list[ImageFile] = []
        self._folder = Path.cwd()
        report = Report()
        with progress("checking", len(images), "images") as bar:
            for image in images:
                with report.item(image, Path(image).name):
                    self._add(image, report)
                bar.update()
        problems = describe(report.problems, _EXAMPLES)
        if not self._usable or (labelled and not self._classes):
            example = _label_file(images[0])
            lack = (
                f"no labels to train on, such as {example}" if self._usable else "no image that can be used"
            )
            raise DataError(f"{path} has {lack}.\n{problems}".strip())
        if problems:
            left_out = len(images) - len(self._usable)
            _log.warning(
                "%s has faults. Images with an error are left out: %d.\n%s", path, left_out, problems
            )
        label_files = (_label_file(image.name) for image in self._usable)
        bare = [file for file in label_files if labelled and not os.path.exists(file)]
        if bare:
            _log.warning(
                "%s: images with no label file are taken to have no objects: %d, such as the one that "
                "lacks %s.",
                path,
                len(bare),
                bare[0],
            )
        numbers = list(map(str, range(self._classes)))
        in_files = LabelSpace.of_names(Task.INSTANCE, numbers)
        space = LabelSpace.of_names(Task.INSTANCE, [BACKGROUND, *numbers])
        self._into_labels = SplitClasses(Relabelling(in_files, space, list(range(1, self._classes + 1))))
        split = "train" if labelled else "val"
        super().__init__(str(path), split, space, self._usable, ConvertOptions(), self._objects)

    def _add(self, image: str, report: Report) -> None:
        """Reads the labels and the image's header. The pixels are checked when they are first read."""
        try:
            Image.open(image).close()
        except FileNotFoundError:
            raise BadItem(
                Kind.MISSING_FILE, "it is missing", remedy="Restore it, or remove its line."
            ) from None
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise BadItem(Kind.BAD_IMAGE, str(error)) from None
        known = len(report.problems)
        rows = self._rows(image, report)
        classes = max((row.label + 1 for row in rows), default=0)
        if classes > _MOST_CLASSES:
            raise BadItem(Kind.UNKNOWN_CLASS, f"it has the class {classes - 1:,}", _label_file(image))
        if errors_in(report.problems[known:]):
            return
        self._usable.append(ImageFile(self._folder / image, image, os.path.getsize(image)))
        self._classes = max(self._classes, classes)
        if not self.boxes_only and any(len(row.numbers) == 4 for row in rows):
            self.boxes_only = Path(_label_file(image))

    def _rows(self, image: str, report: Report) -> list[YoloLine]:
        """An image without a label file has no objects."""
        file = self._folder / _label_file(image)
        return read_rows(file, report) if self._labelled and file.exists() else []

    def _objects(self, name: str, size: tuple[int, int], report: Report) -> Objects:
        """Draws an image's polygons. Raises `BadItem`."""
        drafts = drafts_of(self._rows(name, report), *size)
        if any(draft.label >= self._classes for draft in drafts):
            raise BadItem(
                Kind.UNKNOWN_CLASS, "its labels have changed since the start", remedy="Start again."
            )
        return check_objects(drafts, size, self._into_labels, False, report)
