"""Counting by runs, against counting by pixels."""

from collections import Counter

import numpy as np

from segrecord.core.regions import Regions, shared_areas


def test_areas_and_shared_areas():
    values = np.array([-1, 0, 3, 255_000, 2**31 - 1], np.int32)
    first, second = np.random.default_rng(0).choice(values, (2, 9, 7)).repeat(3, axis=2)
    assert Regions(first).areas() == Counter(first.ravel().tolist())
    assert shared_areas(first, second) == Counter(zip(first.ravel().tolist(), second.ravel().tolist()))
