"""Loose image files as unlabelled records, so that the loader feeds them to a model as it does any others."""

from __future__ import annotations

import dataclasses
import functools
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from segrecord.config.conversion import ConvertOptions
from segrecord.core import parallel
from segrecord.core.errors import DataError
from segrecord.core.labels import LabelSpace
from segrecord.core.problems import BadItem, Report
from segrecord.core.progress import progress
from segrecord.core.record import Encoded, Record
from segrecord.formats.directories import IMAGE_SUFFIXES, natural_key, walk
from segrecord.store import codecs
from segrecord.store.records import ColumnName
from segrecord.views.image_files import ImageFile, ImageFiles

_log = logging.getLogger("segrecord")
_MOST_THREADS = 4  # Each may hold a huge image.


def find_images(source: Path, options: ConvertOptions, without: Path) -> list[ImageFile]:
    """The images below a folder that can be read, but not those in `without`. Warns of other files."""
    root, images, others = source.parent, [source], []
    if source.is_dir():
        root, excluded = source, without.resolve()
        files = [file for file in walk(source) if not file.parent.resolve().is_relative_to(excluded)]
        files.sort(key=lambda file: natural_key(file.as_posix()))
        images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
        others = [file for file in files if file.suffix.lower() not in IMAGE_SUFFIXES]
    if others:
        _log.warning("%s files are not images, such as %s, and are skipped.", f"{len(others):,}", others[0])

    def checked(path: Path) -> ImageFile | None:
        image = ImageFile(path, path.relative_to(root).as_posix())
        try:
            image.read(options, Report())
        except BadItem as error:
            _log.warning("%s It is skipped.", DataError(f"{path}: {error.cause}."))
            return None
        return image

    readable = []
    pool = ThreadPoolExecutor(min(parallel.usable_cpus(), _MOST_THREADS))
    with pool, progress("checking", len(images), "images") as bar:
        for image in pool.map(checked, images):
            if image:
                readable.append(image)
            bar.update()
    if not readable:
        endings = ", ".join(IMAGE_SUFFIXES)
        raise DataError(f"{source} holds no image that can be read", f"Name a folder of {endings} files.")
    return readable


class ImageFolder(ImageFiles):
    """Keys count from 1, and `record` holds decoded pixels. `labels` are those of the model."""

    def __init__(
        self, path: Path, files: list[ImageFile], labels: LabelSpace, options: ConvertOptions
    ) -> None:
        super().__init__(str(path), "images", labels, files, options)
        # An image is decoded once for all its tiles, which follow each other.
        self._lock, self._cached = threading.Lock(), functools.lru_cache(2)(self._decoded)

    def record(self, row: int) -> Record:
        with self._lock:
            return self._cached(row)

    def column(self, name: ColumnName) -> list[Any]:
        return [str(row + 1) for row in range(len(self))] if name == "key" else super().column(name)

    def as_file(self, row: int) -> Record:
        """The row with its image as `convert` would keep it, and not decoded."""
        return dataclasses.replace(super().record(row), key=str(row + 1), key_is_number=True)

    def _decoded(self, row: int) -> Record:
        record = self.as_file(row)
        pixels = codecs.decode_image(record).reshape(-1).data
        return dataclasses.replace(record, image=Encoded(codecs.RAW, pixels), orientation=1)
