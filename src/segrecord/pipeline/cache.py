"""Reading a sample's rows, and keeping their decoded images in memory as `cache_mb` allows."""

from __future__ import annotations

import logging
import math
import threading
import weakref

from segrecord.config import Config
from segrecord.core import parallel
from segrecord.core.record import Record
from segrecord.core.stages import stage
from segrecord.pipeline import ranks
from segrecord.pipeline.frames import decoded
from segrecord.pipeline.sampler import Sampler
from segrecord.store import codecs
from segrecord.views import wrappers
from segrecord.views.view import View

AUTO_SHARE = 0.25  # of the memory that is free to a rank

_ROW_OVERHEAD = 4096  # bytes of Python objects
_LOOK_AGAIN = 2**26  # bytes that the caches grow by before `auto` looks at the free memory again

_log = logging.getLogger("segrecord")
_caches: weakref.WeakKeyDictionary[View, ImageCache] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


class RowReader:
    """Gives the record of the whole image that a row shows. Threads may share it."""

    def __init__(self, view: View, config: Config, sampler: Sampler) -> None:
        self._view, self._fetch, self._limit = view, view.images.record, Limit(config.cache_mb, sampler)
        self._reduced = config.output.reduced_decode
        if self._reduced and config.cache_mb not in (0, "auto"):  # The batches are the same either way.
            _log.warning(
                "cache_mb keeps no JPEG images while output.reduced_decode is on. Choose one of them."
            )

    def expect(self, row: int) -> object:
        image, cache = self._view.image_row(row), self._limit.bytes and _caches.get(self._view)
        return None if cache and image in cache.records else wrappers.expect(self._view.images, image)

    @stage("read")
    def __call__(self, row: int) -> Record:
        image = self._view.image_row(row)
        if not self._limit.bytes:
            return self._fetch(image)
        with _lock:  # Loaders of the same view share its cache, and so do the tiles of an image.
            cache = _caches.get(self._view) or _caches.setdefault(self._view, ImageCache())
        if (record := cache.records.get(image)) is not None:
            return record
        record = self._fetch(image)
        if self._reduced and record.image.codec == codecs.JPEG:
            return record
        return cache.add(image, record, self._limit)


class Limit:
    """How many bytes all caches of this process may hold together.

    A model takes most of its memory only after the loader has started. So `auto` looks again as the caches
    grow, and its limit only ever falls. It is for training alone, since evaluation reads each image once.
    """

    def __init__(self, cache_mb: int | str, sampler: Sampler) -> None:
        self._sampler, self._is_auto, self._looked_at = sampler, cache_mb == "auto", -math.inf
        self.bytes = (math.inf if sampler.training else 0) if self._is_auto else int(cache_mb) * 10**6

    def allows(self, held: int, more: int) -> bool:
        if self._is_auto and self._looked_at + _LOOK_AGAIN <= held + more <= self.bytes:
            free = parallel.free_memory() / ranks.on_this_host(self._sampler.world_size)
            self.bytes, self._looked_at = min(self.bytes, AUTO_SHARE * (free + held)), held
        return held + more <= self.bytes


class ImageCache:
    """Keeps the first rows that fit, and never evicts one.

    An epoch visits every row once and in a new order, so no row is likelier to come next than another. With
    eviction, most rows would be gone again before their next turn.
    """

    def __init__(self) -> None:
        self.records: dict[int, Record | None] = {}  # None while a thread decodes it
        self.bytes = 0

    def add(self, image: int, record: Record, limit: Limit) -> Record:
        """The record with its pixels decoded, if all caches of this process then stay within `limit`."""
        size = record.bands.pixel_bytes * record.height * record.width + _bytes_beside_pixels(record)
        with _lock:
            if image in self.records or not limit.allows(
                sum(cache.bytes for cache in _caches.values()), size
            ):
                return record
            self.records[image] = None
            self.bytes += size
        self.records[image] = record = decoded(record)
        return record


def _bytes_beside_pixels(record: Record) -> int:
    """The labels may be views of the row as it was read, which then stays in memory whole."""
    parts = (part for part in (record.image, record.label_map) if part and not codecs.is_tiled(part.codec))
    stored = sum(len(part.data) + len(part.jpeg_index) for part in parts)
    return stored + record.objects.edges.nbytes + 64 * len(record.objects) + _ROW_OVERHEAD
