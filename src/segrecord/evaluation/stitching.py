"""From the predictions for an image's tiles to one prediction for the image."""

from __future__ import annotations

import collections
import logging
from collections.abc import Sequence

import msgspec
import numpy as np
import zstandard

from segrecord.core import rle
from segrecord.core.labels import LabelSpace
from segrecord.evaluation.joining import Joiner, Piece
from segrecord.evaluation.predictions import UNSEEN, Detection, Prediction
from segrecord.views.tiles import Window

_log = logging.getLogger("segrecord")


class Tile(msgspec.Struct, frozen=True, array_like=True):
    """One tile's prediction, compressed while it waits for the others or travels between ranks."""

    row: int  # of the whole image
    window: Window
    detections: list[Detection] = []
    packed: bytes = b""  # a label map of the window, as int32

    @classmethod
    def of(cls, row: int, window: Window, prediction: Prediction) -> Tile:
        if isinstance(prediction, list):
            return cls(row, window, detections=prediction)
        return cls(row, window, packed=zstandard.compress(prediction.astype("<i4").tobytes(), 1))

    def label_map(self) -> np.ndarray:
        x0, y0, x1, y1 = self.window
        return np.frombuffer(zstandard.decompress(self.packed), "<i4").reshape(y1 - y0, x1 - x0)


def stitch(tiles: Sequence[Tile], labels: LabelSpace) -> Prediction:
    """The prediction for the image that these tiles cover, whatever order they come in."""
    tiles = sorted(tiles, key=lambda tile: tile.window)
    height, width = (max(tile.window[side] for tile in tiles) for side in (3, 2))
    if labels.task.has_objects:
        return _join_detections(tiles, height, width)
    renumbered = _join_segments(tiles, height, width, labels) if labels.task.has_segments else {}
    whole = np.full((height, width), UNSEEN, np.int16 if labels.void < 2**15 else np.int32)
    across, down = (_cores({tile.window[axis::2] for tile in tiles}) for axis in (0, 1))
    for number, tile in enumerate(tiles):
        left, top = tile.window[:2]
        (x0, x1), (y0, y1) = across[tile.window[0::2]], down[tile.window[1::2]]
        core = tile.label_map()[y0 - top : y1 - top, x0 - left : x1 - left]
        target = whole[y0:y1, x0:x1]
        target[:] = core
        for old, new in renumbered.get(number, {}).items():
            target[core == old] = new
    return whole


def _cores(spans: set[tuple[int, ...]]) -> dict[tuple[int, ...], tuple[int, int]]:
    """What each tile contributes along one axis. Overlaps are cut in the middle, far from both borders."""
    ordered = sorted(spans)
    middles = [(before[1] + after[0]) // 2 for before, after in zip(ordered, ordered[1:])]
    return dict(zip(ordered, zip([ordered[0][0], *middles], [*middles, ordered[-1][1]])))


def _join_detections(tiles: Sequence[Tile], height: int, width: int) -> list[Detection]:
    """A joined object has the union of its pieces, and their scores' mean by area."""
    pieces, sources = [], []
    for number, tile in enumerate(tiles):
        texts = [str(each.counts).encode() for each in tile.detections]
        for detection, edges in zip(tile.detections, rle.from_pycocotools(texts, height, width)):
            if len(edges):
                pieces.append(Piece(number, detection.label, edges))
                sources.append(detection)
    joiner, joined = Joiner([tile.window for tile in tiles], pieces, height, width), []
    for group in joiner.groups():
        if len(group) > 1:
            masks, members = [pieces[index].edges for index in group], [sources[index] for index in group]
            boxes = np.array([each.box for each in members])
            low, high = boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
            box = np.concatenate((low, high - low)).round(3).tolist()
            score = np.average([each.score for each in members], weights=list(map(rle.area, masks)))
            counts = rle.to_coco(rle.union(*masks), height, width)["counts"]
            joined.append(Detection(members[0].label, float(score), tuple(box), counts))
        elif not joiner.is_fragment(group[0]):
            joined.append(sources[group[0]])
    return sorted(joined, key=lambda each: -each.score)


def _join_segments(
    tiles: Sequence[Tile], height: int, width: int, labels: LabelSpace
) -> dict[int, dict[int, int]]:
    """For each tile, the values that its things get in the whole image, where each has one number."""
    divisor, pieces, values = labels.divisor or 1, [], []
    for number, tile in enumerate(tiles):
        label_map = tile.label_map()
        for value in np.unique(label_map).tolist():
            label, instance = divmod(value, divisor)
            if instance and value != UNSEEN and labels.things[label]:
                edges = rle.from_patch(label_map == value, *tile.window[:2], height, width)
                pieces.append(Piece(number, label, edges))
                values.append(value)
    renumbered: dict[int, dict[int, int]] = collections.defaultdict(dict)
    counts: collections.Counter[int] = collections.Counter()
    for group in Joiner([tile.window for tile in tiles], pieces, height, width).groups():
        label = pieces[group[0]].label
        counts[label] += 1
        new = label * divisor + counts[label] if counts[label] < divisor else labels.void
        for index in group:
            renumbered[pieces[index].tile][values[index]] = new
    for label, count in counts.items():
        if count >= divisor:
            _log.warning(
                "an image has %d predicted segments of '%s'. A label map holds %d, so the rest are left out.",
                *(count, labels.names[label], divisor - 1),
            )
    return renumbered
