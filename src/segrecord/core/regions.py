"""A map of ids as the regions that it holds. The work follows its runs, which are few, not its pixels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


class Regions:
    """The distinct values of an [H, W] map, in rising order, and where each lies."""

    def __init__(self, pixels: np.ndarray) -> None:
        flat = pixels.ravel()
        self._shape = pixels.shape
        self._bounds = _run_bounds(flat[1:] != flat[:-1])
        self.run_lengths = np.diff(self._bounds)
        ids, self._region_of_run = np.unique(flat[self._bounds[:-1]], return_inverse=True)
        self.ids: list[int] = ids.astype(np.int64).tolist()

    def areas(self) -> dict[int, int]:
        """How many pixels each id covers."""
        return dict(
            zip(self.ids, np.bincount(self._region_of_run, self.run_lengths).astype(np.int64).tolist())
        )

    def edges(self) -> dict[int, np.ndarray]:
        """Each id's mask; see `rle`."""
        order = np.argsort(self._region_of_run, kind="stable")
        edges = np.stack((self._bounds[order], self._bounds[order + 1]), axis=1).astype(np.int32).ravel()
        return dict(zip(self.ids, np.split(edges, 2 * np.cumsum(np.bincount(self._region_of_run))[:-1])))

    def paint(self, values: Sequence[int]) -> np.ndarray:
        """The map with each of `ids` replaced by its entry in `values`."""
        table = np.array(values, np.uint8 if max(values) < 256 else np.int32)
        return np.repeat(table[self._region_of_run], self.run_lengths).reshape(self._shape)


def shared_areas(first: np.ndarray, second: np.ndarray) -> dict[tuple[int, int], int]:
    """For two maps of one shape whose ids fit int32, how many pixels each pair of ids shares."""
    first, second = first.ravel(), second.ravel()
    bounds = _run_bounds((first[1:] != first[:-1]) | (second[1:] != second[:-1]))
    starts = bounds[:-1]
    pairs = first[starts].astype(np.int64) << 32 | (second[starts].astype(np.int64) + 2**31)
    distinct, pair_of_run = np.unique(pairs, return_inverse=True)
    areas = np.bincount(pair_of_run, np.diff(bounds)).astype(np.int64)
    return {(pair >> 32, pair % 2**32 - 2**31): area for pair, area in zip(distinct.tolist(), areas.tolist())}


def _run_bounds(changes: np.ndarray) -> np.ndarray:
    """Where each run starts, and where the last ends. `changes` tells which pixels differ from the next."""
    return np.concatenate(([0], np.flatnonzero(changes) + 1, [len(changes) + 1]))
