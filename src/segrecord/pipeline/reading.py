"""Fetching the rows of samples, and keeping their decoded images if `cache_mb` allows."""

from __future__ import annotations

import dataclasses
import logging
import threading
import weakref

from segrecord.config import Config
from segrecord.core.record import Encoded, Record
from segrecord.core.stages import stage
from segrecord.store import codecs
from segrecord.views.view import View

_log = logging.getLogger("segrecord")
_ROW_OVERHEAD = 4096  # bytes of Python objects
_caches: weakref.WeakKeyDictionary[View, ImageCache] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


class RowReader:
    """Gives the record of the whole image that a row shows. Threads may share it."""

    def __init__(self, view: View, config: Config) -> None:
        self._view, self._fetch, self._limit = view, view.images.record, config.cache_mb * 10**6
        self._reduced = config.output.reduced_decode
        if self._limit and self._reduced:
            _log.warning(
                "cache_mb keeps no JPEG images while output.reduced_decode is on. Choose one of them."
            )

    @stage("read")
    def __call__(self, row: int) -> Record:
        image = row if self._view.tiles is None else self._view.tiles.image_row(row)
        if not self._limit:
            return self._fetch(image)
        with _lock:  # Loaders of the same view share its cache, and so do the tiles of an image.
            cache = _caches.get(self._view) or _caches.setdefault(self._view, ImageCache())
        if (record := cache.records.get(image)) is not None:
            return record
        record = self._fetch(image)
        if self._reduced and record.image.codec == codecs.JPEG:
            return record
        return cache.add(image, record, self._limit)


class ImageCache:
    """Keeps the first rows that fit, and never evicts one.

    An epoch visits every row once and in a new order, so no row is likelier to come next than another. With
    eviction, most rows would be gone again before their next turn.
    """

    def __init__(self) -> None:
        self.records: dict[int, Record | None] = {}  # None while a thread decodes it
        self.bytes = 0

    def add(self, image: int, record: Record, limit: int) -> Record:
        """The record with its pixels decoded, if all caches of this process then stay within `limit`."""
        size = 3 * record.height * record.width + _bytes_beside_pixels(record)
        with _lock:
            if image in self.records or sum(cache.bytes for cache in _caches.values()) + size > limit:
                return record
            self.records[image] = None
            self.bytes += size
        decoded = dataclasses.replace(record, image=Encoded(codecs.RAW, _decode(record)), orientation=1)
        self.records[image] = decoded
        return decoded


@stage("decode")
def _decode(record: Record) -> memoryview:
    return codecs.decode_image(record).data


def _bytes_beside_pixels(record: Record) -> int:
    """The labels may be views of the row as it was read, which then stays in memory whole."""
    parts = (each for each in (record.image, record.label_map) if each and not codecs.is_tiled(each.codec))
    stored = sum(len(each.data) for each in parts)
    return stored + record.objects.edges.nbytes + 64 * len(record.objects) + _ROW_OVERHEAD
