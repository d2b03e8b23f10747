"""Storing an image that is no ordinary picture: window by window, while each band is measured."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from segrecord.core.bands import BandStatistics, has_data
from segrecord.core.record import Encoded
from segrecord.formats.rasters import Raster
from segrecord.store import codecs
from segrecord.store.codecs import band_tiles
from segrecord.store.schema import IN_THE_ROW
from segrecord.store.tile_files import TileWriter

_MOST_IN_A_ROW = 2**26  # bytes of values. The tiles of a larger scene go into the shard's file of tiles.
_WINDOW_BYTES = 2**24
_USUAL_FILLS, _FAR_FROM_FILLS = (-9999, -32768), -5000


class Scene(NamedTuple):
    image: Encoded
    tiles_start: int
    no_data: tuple[float, ...]  # see `Record.no_data`
    statistics: list[BandStatistics]


def encode_scene(raster: Raster, tiles: TileWriter | None) -> Scene:
    """Without `tiles`, a scene of any size is held in memory."""
    frames: list[bytes] = []
    outside = tiles if raster.nbytes > _MOST_IN_A_ROW else None
    start, bands = outside.begin() if outside else IN_THE_ROW, raster.bands
    encoder = band_tiles.Encoder(raster.size, bands, outside.write if outside else frames.append)
    surveys = [_BandSurvey(value, raster.dtype) for value in raster.no_data or [None] * raster.count]
    for window in raster.windows(encoder.side, _WINDOW_BYTES):
        planes = raster.read(window)
        encoder.add(planes, *window[:2])
        for survey, plane in zip(surveys, planes):
            survey.add(plane)
    no_data, statistics = zip(*(survey.result() for survey in surveys))
    image = Encoded(codecs.BANDS, b"".join([encoder.head(), *frames]))
    return Scene(image, start, () if all(map(math.isnan, no_data)) else no_data, list(statistics))


class _BandSurvey:
    """Measures one band of one image, and settles its value for no data.

    Where neither the file nor an option states that value, a heuristic does: -9999 or -32768 is no data in a
    band that has no other value below -5000. It misses any other filler, and these two in a deep sea's floor.
    """

    def __init__(self, stated: float | None, dtype: np.dtype) -> None:
        self._is_open = stated is None and dtype.kind != "u" and dtype.itemsize > 1
        self._no_data = math.nan if stated is None else stated
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                self._no_data = float(dtype.type(self._no_data))
        self._rest, self._fills = BandStatistics(), Counter[float]()

    def add(self, plane: np.ndarray) -> None:
        usable = has_data(plane, self._no_data)
        for fill in _USUAL_FILLS if self._is_open else ():
            if count := np.count_nonzero(is_fill := plane == fill):
                self._fills[fill] += count
                usable &= ~is_fill
        self._rest += BandStatistics.of(plane if usable.all() else plane[usable])

    def result(self) -> tuple[float, BandStatistics]:
        if len(self._fills) == 1 and self._rest.min > _FAR_FROM_FILLS:
            return float(next(iter(self._fills))), self._rest
        fills = (BandStatistics(count, fill, 0.0, fill, fill) for fill, count in self._fills.items())
        return self._no_data, sum(fills, self._rest)
