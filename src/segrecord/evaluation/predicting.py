"""A model's predictions for the whole images of a view, from batches of images, tiles or clips."""

from __future__ import annotations

import collections
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from segrecord.core.errors import RunError
from segrecord.evaluation import canvas
from segrecord.evaluation.predictions import Prediction
from segrecord.evaluation.stitching import Tile, stitch
from segrecord.pipeline.columns import Batch
from segrecord.views.tiles import Window
from segrecord.views.view import View

Predictor = Callable[[Batch], Batch]

_log = logging.getLogger("segrecord")


class Predicting:
    """One rank's pass over a view. Rows that it yields are those of `view.images`.

    An image is yielded as soon as all its tiles are there. Where ranks share an image, its tiles stay behind
    as `leftovers`, for one rank to `finish`.
    """

    def __init__(self, view: View, predict: Predictor) -> None:
        self._view, self._predict = view, predict
        self._tile_counts = tile_counts(view)
        self._waiting: dict[int, list[Tile]] = collections.defaultdict(list)
        self._has_warned = False
        self.cut: set[int] = set()  # the images of which the steps cut something off

    def add(self, batch: Batch) -> Iterator[tuple[int, Prediction]]:
        """The images that this batch completes."""
        outputs = self._predict(batch)
        (_check_objects if self._view.labels.task.has_objects else _check_label_map)(outputs, batch)
        for place in zip(*np.nonzero(batch["index"] >= 0)):  # A clip has a row for each frame.
            index, image_shape = int(batch["index"][place]), batch["image_shape"][place[0]]
            row = self._view.image_row(index)
            window = self._view.window(index) or (0, 0, int(image_shape[1]), int(image_shape[0]))
            if canvas.cuts_off(window, image_shape, batch["image"].shape[-2:]):
                self.cut.add(row)
            own = {name: values[place] for name, values in outputs.items()}
            prediction = self._in_source(window, image_shape, own)
            if self._tile_counts[row] == 1:
                yield row, prediction
            else:
                yield from self._collect(Tile.of(row, window, prediction))

    def leftovers(self) -> Any:
        """The tiles of unfinished images, as a JSON value. They are this rank's no longer."""
        tiles = [tile for tiles in self._waiting.values() for tile in tiles]
        self._waiting.clear()
        return msgspec.to_builtins(tiles)

    def finish(self, leftovers: Iterable[Any]) -> Iterator[tuple[int, Prediction]]:
        """The remaining images, one at a time, given every rank's `leftovers`."""
        for part in leftovers:
            for tile in msgspec.convert(part, list[Tile]):
                yield from self._collect(tile)

    def _collect(self, tile: Tile) -> Iterator[tuple[int, Prediction]]:
        self._waiting[tile.row].append(tile)
        if len(self._waiting[tile.row]) == self._tile_counts[tile.row]:
            yield tile.row, stitch(self._waiting.pop(tile.row), self._view.labels)

    def _in_source(
        self, window: Window, image_shape: np.ndarray, outputs: Mapping[str, np.ndarray]
    ) -> Prediction:
        if not self._view.labels.task.has_objects:
            return canvas.label_map_in(window, image_shape, outputs["label_map"], self._view.labels)
        found, unusable = canvas.detections_in(window, image_shape, outputs, len(self._view.labels.names))
        if unusable and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "the model predicts objects whose label is none of the %d classes, or whose box or score is "
                "not a finite number. They are left out.",
                len(self._view.labels.names),
            )
        return found


def tile_counts(view: View) -> collections.Counter[int]:
    """How many rows of a view each whole image has."""
    return collections.Counter(map(view.image_row, range(len(view.records))))


def _check_objects(outputs: Batch, batch: Batch) -> None:
    slots, masks = (len(batch["image"]), *outputs["score"].shape[1:2]), outputs["mask"]
    sizes = {name: math.prod(slots) * count for name, count in (("box", 4), ("label", 1), ("score", 1))}
    if (
        masks.ndim != 4
        or masks.shape[:2] != slots
        or any(outputs[name].size != sizes[name] for name in sizes)
    ):
        shapes = ", ".join(f"{name} {list(outputs[name].shape)}" for name in (*sizes, "mask"))
        raise RunError(
            f"the model predicts {shapes} for {slots[0]} images",
            "Make its predict() return box [B, D, 4], label [B, D], score [B, D] and mask [B, D, S, S], "
            "with a grid of S by S over each box.",
        )


def _check_label_map(outputs: Batch, batch: Batch) -> None:
    label_map, expected = outputs["label_map"], (*batch["index"].shape, *batch["image"].shape[-2:])
    if label_map.shape != expected:
        raise RunError(
            f"the model predicts a label_map of shape {list(label_map.shape)}, and the batch needs "
            f"{list(expected)}",
            "Make its predict() return one label for each pixel of the canvas.",
        )
    if label_map.dtype.kind == "f" and (label_map != np.floor(label_map)).any():
        raise RunError(
            "the model predicts a label_map that holds fractions",
            "Make its predict() return labels, and not probabilities, as with argmax.",
        )
