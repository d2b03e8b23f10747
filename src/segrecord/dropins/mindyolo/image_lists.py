"""MindYOLO's own datasets, read where they lie: images, with a text file of polygons or boxes for each."""

from __future__ import annotations

import logging
import os
import pickle
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import xxhash
from PIL import Image

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion.classes import Relabelling
from segrecord.conversion.images import read_image
from segrecord.conversion.labels import check_objects
from segrecord.core.errors import DataError
from segrecord.core.problems import BadItem, Kind, Report, describe, errors_in
from segrecord.core.record import BACKGROUND, Encoded, Record
from segrecord.core.tasks import Task
from segrecord.sources.base import Item
from segrecord.sources.common.walking import IMAGE_SUFFIXES, walk
from segrecord.sources.yolo.labels import Row, drafts_of, read_rows
from segrecord.store import codecs
from segrecord.store.manifest import Manifest, Shard
from segrecord.store.records import Records
from segrecord.utils.files import decode_text
from segrecord.utils.progress import progress

_SUFFIXES = (*IMAGE_SUFFIXES, ".mpo", ".dng")
_AS_THEY_ARE = ConvertOptions(keep_bytes=True)
_EXAMPLES = 20
_MOST_CLASSES = 100_000

_log = logging.getLogger("segrecord")


def list_images(paths: Sequence[Path]) -> list[str]:
    """The images below folders, or in lists. A line that starts with `./` is beside its list."""
    files: list[str] = []
    for path in paths:
        try:
            lines = map(str, walk(path)) if path.is_dir() else decode_text(path.read_bytes()).splitlines()
            entries = list(filter(None, map(str.strip, lines)))
        except (OSError, UnicodeDecodeError) as error:
            raise DataError(f"cannot read {path} as a list or a folder of images: {error}.") from None
        names = [each for each in entries if each.lower().endswith(_SUFFIXES)]
        if not names:
            raise DataError(f"{path} names no images. Give records, a list of images or a folder of images.")
        if len(names) < len(entries) and not path.is_dir():
            others = [each for each in entries if not each.lower().endswith(_SUFFIXES)]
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
    above, found, below = f"/{image}".partition("/images/")
    return os.path.splitext(f"{above}/labels/{below}"[1:] if found else image)[0] + ".txt"


class ListedImages(Records):
    """Class n has the label n + 1. As in MindYOLO, an image with a fault is left out, with a warning."""

    def __init__(self, path: Path, images: Sequence[str], labelled: bool) -> None:
        self.boxes_only: Path | None = None  # the first label file with an object that has no polygon
        self._labelled, self._classes, self._bytes = labelled, 0, 0
        self._names: list[str] = []
        self._folder = Path.cwd()
        self._known: dict[int, bytes] = {}  # by row; see `_packed`
        report = Report()
        with progress("checking", len(images), "images") as bar:
            for image in images:
                with report.item(image, Path(image).name):
                    self._add(image, report)
                bar.update()
        problems = describe(report.problems, _EXAMPLES)
        if not self._names or (labelled and not self._classes):
            example = _label_file(images[0])
            lack = f"no labels to train on, such as {example}" if self._names else "no image that can be used"
            raise DataError(f"{path} has {lack}.\n{problems}".strip())
        if problems:
            left_out = len(images) - len(self._names)
            _log.warning(
                "%s has faults. Images with an error are left out: %d.\n%s", path, left_out, problems
            )
        bare = [file for file in map(_label_file, self._names) if labelled and not os.path.exists(file)]
        if bare:
            _log.warning(
                "%s: images with no label file are taken to have no objects: %d, such as the one that "
                "lacks %s.",
                *(path, len(bare), bare[0]),
            )
        labels = tuple(range(1, self._classes + 1))
        self._relabelling = Relabelling(tuple(map(str, labels)), labels, 255, None)
        description = Manifest(
            task=Task.INSTANCE,
            split="train" if labelled else "val",
            source_format="yolo",
            classes=[BACKGROUND, *map(str, range(self._classes))],
            source_ids=[None, *range(self._classes)],
            things=[False, *[True] * self._classes],
            shards=[Shard(path.name, 0, len(self._names), self._bytes, "")],
        )
        super().__init__(path, description)

    def keys(self) -> list[str]:
        return self._names

    def file_names(self) -> list[str]:
        return self._names

    def check_shard(self, shard: int) -> None:
        """Every file was checked at the start."""

    def _add(self, image: str, report: Report) -> None:
        """Reads the labels and the image's header. Its pixels are proven when they are first needed."""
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
        self._names.append(image)
        self._classes, self._bytes = max(self._classes, classes), self._bytes + os.path.getsize(image)
        if not self.boxes_only and any(len(row.numbers) == 4 for row in rows):
            self.boxes_only = Path(_label_file(image))

    def _rows(self, image: str, report: Report) -> list[Row]:
        """An image without a label file has no objects."""
        file = self._folder / _label_file(image)
        return read_rows(file, report) if self._labelled and file.exists() else []

    def _read(self, shard: int, index: int) -> Record:
        name = self._names[index]
        if index in self._known:
            with suppress(OSError):  # The first read's checks then say what is wrong.
                return _unpacked(self._known[index], (self._folder / name).read_bytes())
        report = Report()
        with report.item(name, Path(name).name):
            record = self._first_read(name, report)
        if errors := errors_in(report.problems):
            raise DataError(str(errors[0]))
        if record.image.codec in (codecs.JPEG, codecs.FILE):  # Those hold the file as it is.
            self._known[index] = _packed(record)
        return record

    def _first_read(self, name: str, report: Report) -> Record:
        """Proves the image, and draws its polygons. Raises `BadItem`."""
        image = read_image(Item(name, self._folder / name, name, None), _AS_THEY_ARE, report)
        size = image.height, image.width
        drafts = drafts_of(self._rows(name, report), *size)
        if any(draft.label >= self._classes for draft in drafts):
            raise BadItem(
                Kind.UNKNOWN_CLASS, "its labels have changed since the start", remedy="Start again."
            )
        objects = check_objects(drafts, size, self._relabelling, False, report)
        return Record(
            name, *size, image.image, file_name=name, orientation=image.orientation, objects=objects
        )


def _packed(record: Record) -> bytes:
    """All of a record but its image, in about as many bytes as its label file has.

    Drawing polygons holds the GIL for half as long as decoding takes, and a mosaic reads each row four times
    an epoch. A mask's edges are nearly the same from one row of pixels to the next, so their steps pack well.
    """
    steps = replace(record.objects, edges=np.diff(record.objects.edges, prepend=np.int32(0)))
    return zlib.compress(pickle.dumps(replace(record, image=Encoded(record.image.codec, b""), objects=steps)))


def _unpacked(packed: bytes, image: bytes) -> Record:
    record = pickle.loads(zlib.decompress(packed))
    objects = replace(record.objects, edges=record.objects.edges.cumsum(dtype=np.int32))
    return replace(record, image=Encoded(record.image.codec, image), objects=objects)
