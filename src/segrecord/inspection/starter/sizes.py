"""Choosing the tiles and the canvas from the sizes of images and objects."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from segrecord.core.regions import Regions
from segrecord.store import codecs
from segrecord.store.records import Records
from segrecord.store.statistics import image_sizes
from segrecord.views.statistics import statistics

_LARGE_IMAGE = 2048  # Past this long side, shrinking an image onto a canvas loses its detail.
_SMALLEST_TILE = 512
_STRIDE = 32  # of the models' coarsest features
_SMALLEST_CANVAS = 64
_VISIBLE = 16  # the side, on the canvas, of an object that a model finds easily
_MAPS_READ = 4


def tile_side(records: Records) -> int | None:
    """For large images: room for a few of the larger objects. None where those fill much of the image."""
    longest = _long_side(records)
    if longest <= _LARGE_IMAGE or records.labels.task.has_tracks:
        return None
    if records.labels.task.has_objects:
        side = max(4 * object_side(records, 0.9), _SMALLEST_TILE)
        return side if side < longest else None
    rows = np.unique(np.linspace(0, len(records) - 1, _MAPS_READ).astype(int))
    maps = (codecs.decode_label_map(records.record(row)) for row in rows)
    widths = [np.median(Regions(each).run_lengths) for each in maps if each is not None]
    wanted = min(4 * float(np.median(widths or [1])), longest / 2)
    return max(2 ** int(math.log2(wanted)), _SMALLEST_TILE)


def canvas(records: Records, tile: int | None, usual: int, most: int) -> tuple[int, int, float]:
    """The width, the height, and the scale at which a typical image or tile lies on it.

    Its long side is `usual`, or up to `most` for small objects, and no longer than the images'.
    """
    source = tile or _long_side(records)
    needed = 0.0
    if records.labels.task.has_objects:
        needed = _VISIBLE * source / object_side(records, 0.5) / math.sqrt(2)
    side = _rounded(min(max(usual, needed), most, source))
    widths, heights = Counter[float](), Counter[float]()
    for (width, height), count in ({(tile, tile): 1} if tile else image_sizes(statistics(records))).items():
        widths[side * width / max(width, height)] += count
        heights[side * height / max(width, height)] += count
    return _rounded(_quantile(widths, 0.9)), _rounded(_quantile(heights, 0.9)), side / source


def object_side(records: Records, share: float) -> int:
    """A power of two: this share of the objects has sides of under twice as many pixels."""
    return int(_quantile(statistics(records).object_sides, share))


def _long_side(records: Records) -> int:
    sides: Counter[int] = Counter()
    for size, count in image_sizes(statistics(records)).items():
        sides[max(size)] += count
    return int(_quantile(sides, 0.5))


def _quantile(counts: Mapping[int, int] | Mapping[float, int], share: float) -> float:
    values, weights = np.array(sorted(counts.items())).T
    return float(values[weights.cumsum().searchsorted(share * weights.sum())])


def _rounded(side: float) -> int:
    return max(math.ceil(side / _STRIDE) * _STRIDE, _SMALLEST_CANVAS)
