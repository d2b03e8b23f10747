"""Compiled loops for the steps `hsv` and `blur`. None holds the GIL, and none checks bounds.

Numba's cache does not notice a change to `color_kernels.py`: touch this file in the same commit.
"""

from __future__ import annotations

import numpy as np

from segrecord.pipeline.render.color_kernels import _byte, _channel, _clip, _hexagon, _ratio
from segrecord.utils.kernels import kernel

_f = np.float32


@kernel
def multiply_hsv(pixels: np.ndarray, gains: np.ndarray) -> None:
    """In place on uint8 [3, N]. The three float32 gains are from 0 to 2."""
    reds, greens, blues = pixels[0], pixels[1], pixels[2]
    hue_gain, saturation_gain, value_gain = gains[0], gains[1], gains[2]
    for n in range(len(reds)):
        value, lead, angle = _hexagon(_f(reds[n]), _f(greens[n]), _f(blues[n]))
        hue = _ratio(angle, 30, lead)
        hue = np.floor((hue + _f(180) if hue < _f(0) else hue) * hue_gain)
        sixths = (hue - _f(180) if hue >= _f(180) else hue) * _f(1 / 30)
        saturation = np.floor(_clip(_ratio(lead, 255, value) * saturation_gain, 255))
        value = np.floor(_clip(value * value_gain, 255))
        lead = value * saturation * _f(1 / 255)
        reds[n] = _byte(np.rint(_channel(value, lead, sixths, 0)))
        greens[n] = _byte(np.rint(_channel(value, lead, sixths, 2)))
        blues[n] = _byte(np.rint(_channel(value, lead, sixths, 4)))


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
