"""Loose image files as unlabelled records, so that the loader feeds them to a model as it does any others."""

from __future__ import annotations

import dataclasses
import functools
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion.images import read_image
from segrecord.core.errors import DataError
from segrecord.core.problems import BadItem, Report
from segrecord.core.record import Encoded, Record
from segrecord.sources.base import Item
from segrecord.sources.common.walking import IMAGE_SUFFIXES, natural_key, walk
from segrecord.store import codecs
from segrecord.store.manifest import Manifest, Shard, Statistics
from segrecord.store.records import Records
from segrecord.utils import cpus
from segrecord.utils.progress import progress

_log = logging.getLogger("segrecord")
_MOST_THREADS = 4  # Each may hold a huge image.


class ImageFile(NamedTuple):
    path: Path
    record: Record  # without its key and its image's bytes; `file_name` is the path below the folder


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
        try:
            record = _checked(path, options)
        except DataError as error:
            _log.warning("%s It is skipped.", error)
            return None
        name, image = path.relative_to(root).as_posix(), Encoded(record.image.codec, b"")
        return ImageFile(path, dataclasses.replace(record, file_name=name, image=image))

    found = []
    pool = ThreadPoolExecutor(min(cpus.available(), _MOST_THREADS))
    with pool, progress("checking", len(images), "images") as bar:
        for image in pool.map(checked, images):
            found += [image] if image else []
            bar.update()
    if not found:
        endings = ", ".join(IMAGE_SUFFIXES)
        raise DataError(f"{source} holds no image that can be read. Name a folder of {endings} files.")
    return found


class ImageFolder(Records):
    """Keys count from 1. `labels` is a manifest that says what the model's labels mean."""

    def __init__(self, path: Path, files: list[ImageFile], labels: Manifest, options: ConvertOptions) -> None:
        shard = Shard(path.name, 0, len(files), sum(file.path.stat().st_size for file in files), "")
        statistics = Statistics(unlabelled=len(files))
        super().__init__(path, msgspec.structs.replace(labels, shards=[shard], statistics=statistics))
        self._files, self._options = files, options
        # An image is decoded once for all its tiles, which follow each other.
        self._lock, self._cached = threading.Lock(), functools.lru_cache(2)(self._decoded)

    def as_file(self, row: int) -> Record:
        """The row with its image as `convert` would keep it, and not decoded."""
        path, record = self._files[row]
        if record.image.codec in (codecs.JPEG, codecs.FILE):
            image = Encoded(record.image.codec, path.read_bytes())
        else:  # The options choose its bands or its white level.
            image = _checked(path, self._options).image
        return dataclasses.replace(record, key=str(row + 1), key_is_number=True, image=image)

    def image_sizes(self) -> np.ndarray:
        return np.array([(file.record.height, file.record.width) for file in self._files], np.int64)

    def check_shard(self, shard: int) -> None:
        pass

    def _read(self, shard: int, index: int) -> Record:
        with self._lock:
            return self._cached(index)

    def _decoded(self, row: int) -> Record:
        record = self.as_file(row)
        pixels = codecs.decode_image(record).reshape(-1).data
        return dataclasses.replace(record, image=Encoded(codecs.RAW, pixels), orientation=1)


def _checked(path: Path, options: ConvertOptions) -> Record:
    try:
        read = read_image(Item("", path, "", None), dataclasses.replace(options, keep_bytes=True), Report())
    except BadItem as error:
        raise DataError(f"{path}: {error.cause}.") from None
    return Record("", read.height, read.width, read.image, orientation=read.orientation, labelled=False)
