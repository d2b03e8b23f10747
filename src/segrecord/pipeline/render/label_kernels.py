"""The source pixels under the centres of the canvas's pixels."""

from __future__ import annotations

import math

import numpy as np

from segrecord.core.kernels import kernel


@kernel
def nearest(borders: tuple[float, float, float, float], length: int) -> np.ndarray:
    """The source pixel that each visible canvas pixel reads. See `Axis.borders`."""
    scale, shift, low, high = borders
    sources = np.empty(int(high - low), np.uint32)
    for n in range(len(sources)):
        sources[n] = min(max(math.floor((low + n - shift) / scale), 0), length - 1)
    return sources
