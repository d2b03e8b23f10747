"""Some bands of an image, a few rows at a time, since a whole scene may not fit the memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from segrecord.core.record import Record
from segrecord.store import codecs
from segrecord.store.codecs.band_tiles import tile_side

_STRIPE_VALUES = 2**22


def stripes(record: Record, chosen: Sequence[int], most: int | None = None) -> Iterator[np.ndarray]:
    """[len(chosen), h, W] from top to bottom, of an image that is not RGB. Bands count from 0.

    With `most`, only so many rows of tiles are read, which are spread evenly over the image.
    """
    side = tile_side(record.bands)
    rows = side if most else side * max(_STRIPE_VALUES // (side * record.width * len(chosen)), 1)
    tops = np.arange(0, record.height, rows)
    for top in spread(tops, most or len(tops)):
        yield codecs.band_part(record, (0, top, record.width, top + rows), np.array(chosen)).pixels


def spread(values: np.ndarray, count: int) -> list[int]:
    """Up to `count` of the values, at even steps from the first to the last."""
    return values[np.linspace(0, len(values) - 1, min(count, len(values))).round().astype(int)].tolist()
