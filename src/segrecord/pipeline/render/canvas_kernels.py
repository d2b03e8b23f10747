"""Compiled loops that put a canvas of uint8 [3, H, W] together. None holds the GIL, and none checks bounds.

An area is int32 [R, 4] rectangles of the canvas, as a shape is in `mask_kernels`.
"""

from __future__ import annotations

import numpy as np

from segrecord.core.kernels import kernel
from segrecord.pipeline.plan import Color

_BLOCK = 32


@kernel
def fill(area: np.ndarray, color: Color, out: np.ndarray) -> None:
    for plane in range(3):
        for rect in area:
            for y in range(rect[1], rect[3]):
                out[plane, y, rect[0] : rect[2]] = color[plane]


@kernel
def copy(source: np.ndarray, corner: tuple[int, int], area: np.ndarray, out: np.ndarray) -> None:
    """Fill an area from planes whose top left lies at `corner` of the canvas."""
    left, top = corner
    for plane in range(3):
        for rect in area:
            for y in range(rect[1], rect[3]):
                row, target = source[plane, y - top, rect[0] - left :], out[plane, y, rect[0] : rect[2]]
                for x in range(len(target)):
                    target[x] = row[x]


@kernel
def transpose(source: np.ndarray, corner: tuple[int, int], out: np.ndarray) -> None:
    """Lay planes on the canvas with rows as columns, in bands that stay in the processor's cache."""
    (left, top), (_, width, height) = corner, source.shape
    for plane in range(3):
        for first in range(0, width, _BLOCK):
            band = source[plane, first : first + _BLOCK]
            for y in range(height):
                target = out[plane, top + y, left + first :]
                for x in range(len(band)):
                    target[x] = band[x, y]


@kernel
def blend(first: np.ndarray, second: np.ndarray, share: np.float32) -> None:
    """Mix flat arrays of bytes into the first."""
    rest = np.float32(1) - share
    for n in range(len(first)):
        first[n] = np.int32(np.float32(first[n]) * share + np.float32(second[n]) * rest + np.float32(0.5))
