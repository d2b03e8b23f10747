"""Choosing shards and pages before any row exists, so that the records are hardly larger than the source."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion.images import file_of, read_image
from segrecord.core.problems import BadItem, Report
from segrecord.sources.base import Item

_SHARD_BYTES = 32 * 2**20, 128 * 2**20  # small enough to share out and to redo, large enough to fill pages
_MOST_SHARD_ROWS = 4096
_TRIAL_IMAGES, _TRIAL_BYTES = 4, 16 * 2**20
_MARGIN = 1.05


def shard_rows(sizes: np.ndarray) -> int:
    """Rows per shard, given each row's size. Shards share a page size, so they should be even."""
    total, count = int(sizes.sum()), max(len(sizes), 1)
    shard_bytes = min(max(total // 16, _SHARD_BYTES[0]), _SHARD_BYTES[1])
    shards = max(math.ceil(total / shard_bytes), math.ceil(count / _MOST_SHARD_ROWS), 1)
    rows = math.ceil(count / shards)
    return min(range(rows, rows * 3 // 4, -1), key=lambda rows: -count % rows * 50 // count)


def growth(items: Sequence[Item], options: ConvertOptions) -> float:
    """A bound on the rows' size over their files' size, from trying a few of those that may be recoded."""
    others = [item for item in items if file_of(item).suffix.lower() not in (".jpg", ".jpeg")]
    ratios, spent = [], 0
    for item in others[:: len(others) // _TRIAL_IMAGES + 1]:
        with contextlib.suppress(BadItem):  # Its task reports it.
            checked = read_image(item, options, Report())
            ratios.append(len(checked.image.data) / checked.source_bytes)
            spent += checked.source_bytes
        if spent > _TRIAL_BYTES:
            break
    bound = max(ratios) * _MARGIN if ratios else 1.0
    return bound if len(others) == len(items) else max(bound, 1.0)
