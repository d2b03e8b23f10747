"""Finding the pieces, predicted in different tiles, that are one object.

Two tiles that overlap both see the strip that they share, so two pieces are one object if they agree there.
Tiles that barely overlap are compared across their border instead.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from segrecord.core import rle
from segrecord.views.tiles import Window

_IOU_IN_OVERLAP = 0.5
_IOU_ACROSS_BORDER = 0.25  # Lower, since an outline that crosses at a slant differs on the two sides.
_REACH = 4  # pixels by which a predicted mask may stop short of the border that cuts it
_COVERED = 0.8  # the share of a fragment that lies on the object that it repeats


class Piece(NamedTuple):
    """What one tile shows of an object."""

    tile: int
    label: int
    edges: np.ndarray  # in the whole image; not empty


class Joiner:
    """The pieces of one image."""

    def __init__(self, windows: Sequence[Window], pieces: Sequence[Piece], height: int, width: int) -> None:
        self._windows, self._pieces = np.array(windows), pieces
        self._height, self._width = height, width
        self._bounds = np.array([rle.bounds(piece.edges, width) for piece in pieces]).reshape(-1, 4)
        self._labels = np.array([piece.label for piece in pieces])
        tiles = np.array([piece.tile for piece in pieces])
        self._in_tile = [np.flatnonzero(tiles == tile) for tile in range(len(windows))]

    def groups(self) -> list[list[int]]:
        """The indices of each object's pieces. What one tile tells apart is never joined."""
        group_of = [{piece.tile: index} for index, piece in enumerate(self._pieces)]
        for _, first, second in sorted(self._links(), key=lambda link: -link[0]):
            larger, smaller = sorted((group_of[first], group_of[second]), key=len, reverse=True)
            if larger.keys().isdisjoint(smaller.keys()):
                larger.update(smaller)
                for index in smaller.values():
                    group_of[index] = larger
        return [sorted(group.values()) for group in {id(group): group for group in group_of}.values()]

    def is_fragment(self, index: int) -> bool:
        """Whether a piece is cut by its tile's border, and only repeats a larger one of another tile."""
        piece, bounds = self._pieces[index], self._bounds[index]
        window = self._windows[piece.tile]
        inner = window != (0, 0, self._width, self._height)
        if not (inner & (np.abs(bounds - window) <= _REACH)).any():
            return False
        area = rle.area(piece.edges)
        tiles = [tile for tile in np.flatnonzero(_meet(self._windows, bounds)) if tile != piece.tile]
        others = (self._pieces[at].edges for tile in tiles for at in self._near(tile, bounds, piece.label))
        return any(
            rle.area(edges) > area and _shared(edges, piece.edges) >= _COVERED * area for edges in others
        )

    def _links(self) -> Iterator[tuple[float, int, int]]:
        """Pairs of pieces that agree, with their IoU where both tiles see them."""
        for tile, window in enumerate(self._windows):
            later = np.flatnonzero(_meet(self._windows[tile + 1 :], window + np.array([-1, -1, 1, 1])))
            for other in later + tile + 1:
                neighbor = self._windows[other]
                overlap = np.minimum(window[2:], neighbor[2:]) - np.maximum(window[:2], neighbor[:2])
                toward = np.sign(neighbor[:2] - window[:2]) * (overlap < _REACH)
                if overlap.all():
                    yield from self._compare(tile, other, 0, 0, _IOU_IN_OVERLAP)
                if np.count_nonzero(toward) == 1:
                    for step in (1, _REACH):
                        dx, dy = (toward * step).tolist()
                        yield from self._compare(tile, other, dx, dy, _IOU_ACROSS_BORDER)

    def _compare(
        self, tile: int, other: int, dx: int, dy: int, least: float
    ) -> Iterator[tuple[float, int, int]]:
        """The links between two tiles, with the first one and its pieces moved by (dx, dy)."""
        shift = np.array([dx, dy, dx, dy])
        moved, fixed = self._windows[tile] + shift, self._windows[other]
        shared = np.concatenate((np.maximum(moved[:2], fixed[:2]), np.minimum(moved[2:], fixed[2:])))
        strip = rle.from_box(shared[0], shared[1], shared[2], shared[3], self._width)
        for first in self._near(tile, shared - shift):
            edges = self._pieces[first].edges + (dy * self._width + dx)
            own = _shared(edges, strip)
            for second in self._near(other, self._bounds[first] + shift, self._labels[first]):
                both = _shared(edges, self._pieces[second].edges)
                iou = both and both / (own + _shared(self._pieces[second].edges, strip) - both)
                if iou >= least:
                    yield iou, first, second

    def _near(self, tile: int, box: np.ndarray, label: int | None = None) -> list[int]:
        """A tile's pieces whose bounds meet a box."""
        indices = self._in_tile[tile]
        if label is not None:
            indices = indices[self._labels[indices] == label]
        return indices[_meet(self._bounds[indices], box)].tolist()


def _meet(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    return (boxes[:, :2] < box[2:]).all(axis=1) & (boxes[:, 2:] > box[:2]).all(axis=1)


def _shared(first: np.ndarray, second: np.ndarray) -> int:
    """How many pixels two masks have in common."""
    return rle.area(first) + rle.area(second) - rle.area(rle.union(first, second))
