"""Where the tiles of an image lie, and which objects they show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from segrecord.config.experiment import TileOptions
from segrecord.core.limits import FEW_TILES, MAX_EPOCH_SAMPLES, MIN_PIXELS_PER_TILE
from segrecord.core.record import Record

Window = tuple[int, int, int, int]  # x0, y0, x1, y1


class Grid:
    """The tiles of many images, numbered image by image and row by row.

    The last tile of a row or a column is moved back until it ends with the image, so a tile is smaller than
    the options say only where its image is.
    """

    def __init__(self, sizes: np.ndarray, options: TileOptions) -> None:
        """`sizes` is int [images, 2] of height and width."""
        self._sizes, self._tile = sizes.astype(np.int64), np.array([options.height, options.width])
        self._step = self._tile - options.overlap
        self._shapes = 1 - np.minimum(self._tile - self._sizes, 0) // self._step
        self.starts = np.concatenate(([0], self._shapes.prod(axis=1).cumsum()))  # each image's first tile

    def __len__(self) -> int:
        return int(self.starts[-1])

    def excess(self) -> str | None:
        """What is cut into more tiles than a limit allows, if anything is."""
        counts = np.diff(self.starts)
        limits = np.maximum(self._sizes.prod(axis=1) // MIN_PIXELS_PER_TILE, FEW_TILES)
        if (counts > limits).any():
            image = (counts > limits).argmax()
            (height, width), most = self._sizes[image], limits[image]
            return f"an image of {width}x{height} into {counts[image]:,} tiles, past its limit of {most:,}"
        if len(self) > MAX_EPOCH_SAMPLES:
            return f"the images into {len(self):,} tiles, past the limit of {MAX_EPOCH_SAMPLES:,}"
        return None

    def image(self, tile: int) -> int:
        return int(self.starts.searchsorted(tile, "right")) - 1

    def window(self, tile: int) -> Window:
        image = self.image(tile)
        place = divmod(tile - int(self.starts[image]), int(self._shapes[image, 1]))
        end = np.minimum(self._step * place + self._tile, self._sizes[image])
        (y0, x0), (y1, x1) = np.maximum(end - self._tile, 0).tolist(), end.tolist()
        return x0, y0, x1, y1

    def windows(self, image: int) -> list[Window]:
        return list(map(self.window, range(self.starts[image], self.starts[image + 1])))


def areas_within(record: Record, windows: Sequence[Window]) -> Iterator[np.ndarray]:
    """For each window, the number of pixels that each of the record's objects has in it."""
    objects, width = record.objects, record.width
    starts, ends = objects.edges[0::2].astype(np.int64), objects.edges[1::2].astype(np.int64)
    owners = np.arange(len(objects)).repeat(np.diff(objects.starts) // 2)
    band = None
    for x0, y0, x1, y1 in windows:
        if band != (y0, y1):
            band, near = (y0, y1), np.flatnonzero((starts < y1 * width) & (ends > y0 * width))
            rows, columns = np.divmod(
                np.stack([starts[near], ends[near]]).clip(y0 * width, y1 * width), width
            )
        # How many of the window's columns' pixels lie before each end of a run, which may span several rows.
        before = rows * (x1 - x0) + columns.clip(x0, x1)
        yield np.bincount(owners[near], before[1] - before[0], len(objects))
