"""The map from a source to the canvas, and the part of the canvas in which that source shows.

Most maps only scale, mirror and shift, and are one `Axis` for x and one for y. Any other has a *warp* before
its axes: a float64 array whose rows are linear forms (a, b, c), which stand for a × x + b × y + c. The first
two give the source's x and y. Each further one is a border, and the source shows where none is negative.
"""

from __future__ import annotations

from functools import lru_cache
from math import ceil, floor
from typing import NamedTuple, Optional

import numpy as np

Rect = tuple[int, int, int, int]  # x0, y0, x1, y1
Warp = Optional[np.ndarray]

# A pixel centre can fall exactly on the border of two source pixels. It then reads the later one, and a
# flip mirrors that. The nudge is far above float64's error and far below 1/(2 × width), the next gap.
_NUDGE = 1e-7
_IDENTITY = np.array([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]])
_NOWHERE = np.vstack([_IDENTITY, [0.0, 0.0, -1.0]])


class Axis(NamedTuple):
    """One dimension of a map: canvas = source × scale + offset, visible from `start` to `end`."""

    scale: float
    offset: float
    start: float
    end: float
    nudge: float = _NUDGE

    @staticmethod
    @lru_cache(maxsize=4096)
    def whole(length: int) -> Axis:
        return Axis(1.0, 0.0, 0.0, float(length))

    def then(self, scale: float, offset: float, length: int) -> Axis:
        """This map followed by another, onto a canvas of this length."""
        # This is the most called function of a sample, so it avoids calls of its own.
        own_scale, own_offset, start, end, nudge = self
        if scale < 0:
            start, end = end, start
        start, end = start * scale + offset, end * scale + offset
        start = 0.0 if start < 0 else length if start > length else start
        end = 0.0 if end < 0 else length if end > length else end
        nudge = nudge * scale if scale == 1 or scale == -1 else _NUDGE
        return tuple.__new__(Axis, (own_scale * scale, own_offset * scale + offset, start, end, nudge))

    def pixels(self) -> tuple[int, int]:
        """The range of canvas pixels whose centres are visible."""
        _, _, start, end, nudge = self
        return ceil(start - 0.5 - nudge), ceil(end - 0.5 - nudge)

    def borders(self) -> tuple[float, float, float, float]:
        """(a, b, low, high): source border s lies at canvas border clip(ceil(a × s + b), low, high)."""
        low, high = self.pixels()
        return self.scale, self.offset - 0.5 - self.nudge, float(low), float(high)

    def source_range(self, length: int, margin: int) -> tuple[int, int]:
        """The source pixels that are visible, and `margin` more on each side."""
        scale, offset, start, end, _ = self
        if scale < 0:
            start, end = end, start
        first, last = floor((start - offset) / scale) - margin, ceil((end - offset) / scale) + margin
        return first if first > 0 else 0, last if last < length else length


def rect_of(x: Axis, y: Axis) -> Rect:
    """The visible pixels, or under a warp a rectangle around them."""
    (x0, x1), (y0, y1) = x.pixels(), y.pixels()
    return x0, y0, x1, y1


def is_empty(rect: Rect) -> bool:
    return rect[0] == rect[2] or rect[1] == rect[3]


def contains(outer: Rect, inner: Rect) -> bool:
    return outer[0] <= inner[0] and outer[1] <= inner[1] and outer[2] >= inner[2] and outer[3] >= inner[3]


def only_transposes(warp: Warp) -> bool:
    """Whether the warp just swaps x and y, as a quarter turn does. Every other one has borders."""
    return warp is not None and len(warp) == 2


def transposed(warp: Warp) -> Warp:
    """The warp, once the two axes have changed places."""
    return None if only_transposes(warp) else (_IDENTITY if warp is None else warp)[:, [1, 0, 2]]


def warped(
    x: Axis, y: Axis, warp: Warp, matrix: np.ndarray, size: tuple[int, int]
) -> tuple[Axis, Axis, Warp]:
    """A map followed by a 3 × 3 affine matrix, onto a canvas of this width and height."""
    if x.start == x.end or y.start == y.end:
        return Axis.whole(0), Axis.whole(0), _NOWHERE
    borders = [[1.0, 0.0, -x.start], [-1.0, 0.0, x.end], [0.0, 1.0, -y.start], [0.0, -1.0, y.end]]
    forms = np.vstack([canvas_forms(x._replace(nudge=0.0), y._replace(nudge=0.0), warp), borders])
    corners = matrix[:2] @ np.array([[x.start, x.end] * 2, [y.start] * 2 + [y.end] * 2, [1.0] * 4])
    across, down = (
        Axis(1.0, 0.0, min(values), max(values)).then(1.0, 0.0, length)
        for values, length in zip(corners.tolist(), size)
    )
    return across, down, forms @ np.linalg.inv(matrix)


def canvas_forms(x: Axis, y: Axis, warp: Warp) -> np.ndarray:
    """The whole map as linear forms of a point on the canvas: the source's x and y, and then the borders."""
    back = [
        [1 / x.scale, 0.0, (x.nudge - x.offset) / x.scale],
        [0.0, 1 / y.scale, (y.nudge - y.offset) / y.scale],
        [0.0, 0.0, 1.0],
    ]
    return (_IDENTITY if warp is None else warp) @ np.array(back)
