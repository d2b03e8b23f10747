"""A map of ids as the regions that it holds. The work follows its runs, which are few, not its pixels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


class Regions:
    """The distinct values of an [H, W] map, in rising order, and where each lies."""

    def __init__(self, pixels: np.ndarray) -> None:
        flat = pixels.ravel()
        self._shape = pixels.shape
        self._bounds = np.flatnonzero(np.concatenate(([True], flat[1:] != flat[:-1], [True])))
        self._lengths = np.diff(self._bounds)
        ids, self._region_of_run = np.unique(flat[self._bounds[:-1]], return_inverse=True)
        self.ids: list[int] = ids.astype(np.int64).tolist()

    def areas(self) -> dict[int, int]:
        """How many pixels each id covers."""
        return dict(zip(self.ids, np.bincount(self._region_of_run, self._lengths).astype(np.int64).tolist()))

    def edges(self) -> dict[int, np.ndarray]:
        """Each id's mask; see `runs`."""
        order = np.argsort(self._region_of_run, kind="stable")
        edges = np.stack((self._bounds[order], self._bounds[order + 1]), axis=1).astype(np.int32).ravel()
        return dict(zip(self.ids, np.split(edges, 2 * np.cumsum(np.bincount(self._region_of_run))[:-1])))

    def paint(self, values: Sequence[int]) -> np.ndarray:
        """The map with each of `ids` replaced by its entry in `values`."""
        table = np.array(values, np.uint8 if max(values) < 256 else np.int32)
        return np.repeat(table[self._region_of_run], self._lengths).reshape(self._shape)
