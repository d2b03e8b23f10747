"""Choosing shards and pages before any row exists, so that the records are hardly larger than the source."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion.images import HUGE_PIXELS, read_image
from segrecord.core import image_files
from segrecord.core.problems import BadItem, Report
from segrecord.sources.base import Item

_SHARD_BYTES = 32 * 2**20, 128 * 2**20  # small enough to share out and to redo, large enough to fill pages
_MOST_SHARD_ROWS = 4096
_TRIAL_IMAGES, _TRIAL_BYTES = 4, 16 * 2**20
_MARGIN = 1.4  # by which a recoded image may outgrow its estimate. Pages are fitted afterwards.
_HEADER_BYTES = 2**17
_HUGE_FILE = 2**20  # With no stated size, a JPEG file of this many bytes is asked for its own.
_TILE_BYTES = 1.4  # for each pixel of a decoded JPEG


def cut(sizes: np.ndarray, shard_rows: int | None, count: int | None) -> list[int]:
    """Where each shard's rows end: after `shard_rows` each, in `count` equal parts, or as suits their sizes.

    Shards share a page size, and so the largest decides the room that each takes.
    """
    rows = len(sizes)
    if count:
        return [-(-rows * n // count) for n in range(1, count + 1)]
    if not rows:
        return []
    if shard_rows:
        return [*range(shard_rows, rows, shard_rows), rows]
    ends = np.concatenate([[0], sizes.cumsum()])
    shard_bytes = np.clip(ends[-1] // 16, *_SHARD_BYTES)
    least = max(math.ceil(ends[-1] / shard_bytes), math.ceil(rows / _MOST_SHARD_ROWS))

    def even(shards: int) -> np.ndarray:
        middles = ends[1:] - sizes / 2
        return np.unique([0, *middles.searchsorted(np.arange(1, shards + 1) * ends[-1] / shards)])

    def waste(cuts: np.ndarray) -> int:
        return int(50 * (len(cuts) - 1) * np.diff(ends[cuts]).max() / ends[-1])

    return min(map(even, range(least, min(least * 4 // 3, least + 16) + 1)), key=waste)[1:].tolist()


def keep_cuts(earlier: Sequence[int], sizes: np.ndarray) -> list[int]:
    """An unfinished run's cuts from 0 on, as far as there still are rows, and new ones for the rest."""
    if earlier[-1] == len(sizes):
        return list(earlier)
    kept = [0, *(end for end in earlier[1:-1] if end < len(sizes))]
    return [*kept, *(kept[-1] + end for end in cut(sizes[kept[-1] :], None, None))]


def stored_sizes(
    items: Sequence[Item], sizes: np.ndarray, options: ConvertOptions
) -> tuple[np.ndarray, float]:
    """The rows' sizes, corrected by recoding a few images; and by how many times they may be too low."""
    others = np.flatnonzero([not _is_jpeg(item) for item in items])
    if not len(others):
        return sizes, _MARGIN if sizes.max() > HUGE_PIXELS else 1.0
    source = stored = 0
    for row in others[:: len(others) // _TRIAL_IMAGES + 1]:
        if source + sizes[row] <= _TRIAL_BYTES:
            with contextlib.suppress(BadItem):  # Its task reports it.
                checked = read_image(items[row], options, Report())
                source, stored = source + checked.source_bytes, stored + len(checked.image.data)
    corrected = sizes.astype(float)
    corrected[others] *= stored / source if source else 1
    return corrected, _MARGIN


def _is_jpeg(item: Item) -> bool:
    return (
        str(item.image if isinstance(item.image, Path) else item.file_name)
        .lower()
        .endswith((".jpg", ".jpeg"))
    )


def _pixels(item: Item, file_bytes: int) -> int:
    """0 where it is not known, and unlikely to matter."""
    if not item.size and file_bytes >= _HUGE_FILE and isinstance(item.image, Path):
        with contextlib.suppress(OSError, ValueError), item.image.open("rb") as file:  # Its task reports it.
            return math.prod(image_files.open_image(file.read(_HEADER_BYTES), load=False).size)
    return math.prod(item.size or [0])
