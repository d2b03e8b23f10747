"""The compiled box filter of the step `blur`. It does not hold the GIL, or check bounds."""

from __future__ import annotations

import numpy as np

from segrecord.core.kernels import kernel

_f = np.float32


@kernel
def _mirrored(index: int, length: int) -> int:
    """An index beyond an edge, mirrored about the outermost pixel."""
    period = max(2 * length - 2, 1)
    return min(index % period, -index % period)


@kernel
def box_blur(rows: np.ndarray, size: int) -> np.ndarray:
    """Of an RGB image as uint8 [H, 3 × W], with an odd size of at most 255."""
    (height, length), reach = rows.shape, size // 2
    out, gain = np.empty_like(rows), _f(1 / size**2)
    padded, sums = np.zeros(length + 6 * reach, np.uint16), np.empty(length, np.int32)
    columns = padded[3 * reach : 3 * reach + length]  # the sums down each column of the square
    for y in range(-size + 1, height):
        entering = rows[_mirrored(y + reach, height)]
        for x in range(length):
            columns[x] += entering[x]
        if y < 0:
            continue
        for n in range(1, reach + 1):
            for x in (-n, length // 3 - 1 + n):
                for channel in range(3):
                    padded[3 * (x + reach) + channel] = columns[3 * _mirrored(x, length // 3) + channel]
        sums[:] = 0
        for n in range(size):
            shifted = padded[3 * n :]
            for x in range(length):
                sums[x] += shifted[x]
        leaving, target = rows[_mirrored(y - reach, height)], out[y]
        for x in range(length):
            target[x] = np.int32(_f(sums[x]) * gain + _f(0.5))
            columns[x] -= leaving[x]
    return out
