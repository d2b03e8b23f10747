"""An epoch's one global sequence of samples, and each sample's random numbers."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence


def sample_rng(seed: int, epoch: int, position: int) -> np.random.Generator:
    """All the randomness of one sample."""
    return _rng(f"sample {seed} {epoch} {position}")


def _rng(name: str) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(_Hashed(name)))  # type: ignore[arg-type]


class _Hashed(ISeedSequence):
    """A generator's state from a hash. `SeedSequence` would take a tenth of a sample's time under the GIL."""

    def __init__(self, name: str) -> None:
        self._digest = hashlib.blake2b(name.encode()).digest()

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        return np.frombuffer(self._digest, dtype, n_words)


class Order:
    """Which sample each position holds. Sample `n` occurs `repeats[n]` times an epoch on average."""

    def __init__(self, repeats: np.ndarray, shuffle: bool, seed: int) -> None:
        self._whole = repeats.astype(np.int32)
        self._partial = np.flatnonzero(repeats != self._whole)
        self._fractions = repeats[self._partial] - self._whole[self._partial]
        self._extra = round(float(self._fractions.sum()))
        self._shuffle, self._seed = shuffle, seed
        self.length = int(self._whole.sum()) + self._extra
        self.varies = shuffle or bool(self._extra)  # from epoch to epoch

    def epoch(self, epoch: int) -> np.ndarray:
        rng = _rng(f"order {self._seed} {epoch}")
        samples = np.repeat(np.arange(len(self._whole), dtype=np.int32), self._whole)
        if self._extra:
            # Evenly spaced picks along the shuffled fractions round each up as often as it should be, and
            # give every epoch the same length, which MindSpore needs.
            shuffled = rng.permutation(len(self._partial))
            ends = np.cumsum(self._fractions[shuffled])
            picks = (np.arange(self._extra) + rng.random()) * (ends[-1] / self._extra)
            extra = self._partial[shuffled[np.searchsorted(ends[:-1], picks, side="right")]]
            samples = np.sort(np.concatenate([samples, extra]))
        if self._shuffle:
            rng.shuffle(samples)
        return samples


def repeat_factors(present: Sequence[Sequence[int]], threshold: float) -> np.ndarray:
    """LVIS's rule: an image repeats √(threshold / f) times for its rarest class, found in a share f."""
    labels = np.array([label for row in present for label in row], np.int64)
    rows = np.repeat(np.arange(len(present)), [len(row) for row in present])
    factors = np.ones(len(present))
    np.maximum.at(factors, rows, np.sqrt(threshold * len(present) / np.bincount(labels)[labels]))
    return factors
