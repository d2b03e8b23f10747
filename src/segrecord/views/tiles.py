"""Large images, cut into tiles that are samples of their own."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from segrecord.config.experiment import TileOptions
from segrecord.core import rle
from segrecord.core.limits import FEW_TILES, MAX_EPOCH_SAMPLES, MIN_PIXELS_PER_TILE
from segrecord.core.record import Encoded, Objects, Record
from segrecord.store import codecs
from segrecord.store.manifest import Statistics
from segrecord.store.records import ColumnName, Records
from segrecord.store.statistics import count_rows, of_decoded

Window = tuple[int, int, int, int]  # x0, y0, x1, y1


class TileCounts(NamedTuple):
    total: Statistics
    present: list[list[int]]  # for each tile, the labels that it has examples of


class Tiles:
    """Each tile of each image is a row. Tiles are numbered image by image, and row by row within one.

    Unlike the other views, it has more rows than its parent. The last tile of a row or a column is moved back
    until it ends with the image, so a tile is smaller than the options say only where its image is.

        tiles = Tiles(records, TileOptions(width=64, height=64))  # The first image is 100x64.
        tiles.image_row(1) == 0 and tiles.window(1) == (36, 0, 100, 64)
        tiles.record(1).width == 64

    `record` cuts the tile out. A loader crops the parent's record to the `window` instead, so that an image
    is resampled once, and its tiles share one cached decode. A tile has its image's key and file name.
    """

    def __init__(self, parent: Records, options: TileOptions) -> None:
        self.parent, self.options = parent, options
        self.name, self.split, self.labels = parent.name, parent.split, parent.labels
        self._sizes = np.array(parent.column("size"), np.int64).reshape(-1, 2)
        self._tile = np.array([options.height, options.width])
        self._stride = self._tile - options.overlap
        self._shapes = 1 - np.minimum(self._tile - self._sizes, 0) // self._stride
        self.per_image = self._shapes.prod(axis=1)  # how many tiles each image has
        self._starts = np.concatenate(([0], self.per_image.cumsum()))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def record(self, row: int) -> Record:
        whole, window = self.parent.record(self.image_row(row)), self.window(row)
        image = _cut(codecs.image_part(whole, window), window)
        label_part = codecs.label_map_part(whole, window)
        label_map = label_part and Encoded(codecs.RAW, _cut(label_part, window).astype(np.int32).data)
        return dataclasses.replace(
            whole,
            height=image.shape[0],
            width=image.shape[1],
            orientation=1,
            image=Encoded(codecs.RAW, image.data),
            label_map=label_map,
            objects=_cut_objects(whole, window),
        )

    def column(self, name: ColumnName) -> list[Any]:
        if name == "present":
            return self.counts.present
        if name == "size":
            values = list(map(tuple, np.minimum(self._sizes, self._tile).tolist()))
        elif name == "bytes":
            values = (self.parent.column(name) // self.per_image).tolist()
        else:
            values = self.parent.column(name)
        return [value for value, tiles in zip(values, self.per_image.tolist()) for _ in range(tiles)]

    @cached_property
    def counts(self) -> TileCounts:
        """From one pass over the labels, in which each image's are decoded once and no pixels are."""
        total, present = Statistics(), []
        for image_counts in count_rows(self._count_image, len(self.parent)):
            for tile_counts in image_counts:
                total.add(tile_counts)
                present.append(sorted(tile_counts.class_images))
        return TileCounts(total, present)

    def excess(self) -> str | None:
        """What is cut into more tiles than a limit allows, if anything is."""
        counts = self.per_image
        limits = np.maximum(self._sizes.prod(axis=1) // MIN_PIXELS_PER_TILE, FEW_TILES)
        if (counts > limits).any():
            image = (counts > limits).argmax()
            (height, width), most = self._sizes[image], limits[image]
            return f"an image of {width}x{height} into {counts[image]:,} tiles, past its limit of {most:,}"
        if len(self) > MAX_EPOCH_SAMPLES:
            return f"the images into {len(self):,} tiles, past the limit of {MAX_EPOCH_SAMPLES:,}"
        return None

    def image_row(self, row: int) -> int:
        """The parent's row that a tile is cut from."""
        return int(self._starts.searchsorted(range(len(self))[row], "right")) - 1

    def window(self, row: int) -> Window:
        """Where a tile lies in its image."""
        image = self.image_row(row)
        place = divmod(row % len(self) - int(self._starts[image]), int(self._shapes[image, 1]))
        end = np.minimum(self._stride * place + self._tile, self._sizes[image])
        (y0, x0), (y1, x1) = np.maximum(end - self._tile, 0).tolist(), end.tolist()
        return x0, y0, x1, y1

    def _count_image(self, image: int) -> list[Statistics]:
        record = self.parent.record(image)
        objects, label_map = record.objects, codecs.decode_label_map(record)
        windows = list(map(self.window, range(self._starts[image], self._starts[image + 1])))
        counts = []
        for (x0, y0, x1, y1), areas in zip(windows, _areas_within(record, windows)):
            shown = areas > 0  # Counting needs only these objects' classes and areas, and not their masks.
            seen = Objects.of(objects.boxes[shown], objects.labels[shown], objects.crowd[shown], areas[shown])
            tile = dataclasses.replace(record, height=y1 - y0, width=x1 - x0, objects=seen)
            counts.append(
                of_decoded(tile, None if label_map is None else label_map[y0:y1, x0:x1], self.labels)
            )
        return counts


def _cut(part: codecs.ImagePart, window: Window) -> np.ndarray:
    x0, y0, x1, y1 = window
    return np.ascontiguousarray(part.pixels[y0 - part.top : y1 - part.top, x0 - part.left : x1 - part.left])


def _cut_objects(record: Record, window: Window) -> Objects:
    """The objects that a window shows, in its coordinates. Each box is that of what is left of the mask."""
    objects, (x0, y0, x1, y1) = record.objects, window
    positions = np.arange(y0, y1)[:, None] * record.width + np.arange(x0, x1)
    shown = []
    for index in np.flatnonzero(next(_areas_within(record, [window]))).tolist():
        edges = rle.from_mask(objects.mask(index).searchsorted(positions, "right") % 2)
        left, top, right, bottom = rle.bounds(edges, x1 - x0)
        box = left, top, right - left, bottom - top
        shown.append((box, objects.labels[index], objects.crowd[index], rle.area(edges), edges))
    return Objects.of(*zip(*shown))


def _areas_within(record: Record, windows: Sequence[Window]) -> Iterator[np.ndarray]:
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
