"""A mask as a single polygon, for formats that allow an object no more."""

from __future__ import annotations

import collections
from collections.abc import Sequence

import cv2
import numpy as np

from segrecord.core import rle

_MOST_ANCHORS = 256  # points of each contour that are tried as the end of a seam


def single_polygon(edges: np.ndarray, width: int) -> np.ndarray:
    """int [N ≥ 3, 2]: the x and y of boundary pixels, which a fill that includes its outline turns back.

    Holes and separate parts are tied together by seams, each walked there and back so that it encloses
    nothing. A seam to a hole runs inside the mask. One between parts adds a line of one pixel.
    """
    x0, y0, x1, y1 = rle.bounds(edges, width)
    mask = rle.to_mask(edges - y0 * width, y1 - y0, width)[:, x0:x1].astype(np.uint8)
    contours = [each[:, 0] for each in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]]
    ring = _walk(contours, _seams(contours))
    before, after = ring - np.roll(ring, 1, axis=0), np.roll(ring, -1, axis=0) - ring
    corners = ring[(before != after).any(axis=1) | (np.abs(after).max(axis=1) != 1)]
    return np.resize(corners, (max(len(corners), 3), 2)) + np.array([x0, y0])


def _seams(contours: Sequence[np.ndarray]) -> dict[int, list[tuple[int, int, int]]]:
    """The shortest seams that connect all contours to the first, by Prim's algorithm.

    Each contour has a list of: the point at which a seam leaves it, the other contour, and the point there.
    """
    anchors = [np.arange(0, len(each), -(-len(each) // _MOST_ANCHORS)) for each in contours]
    owners = np.arange(len(contours)).repeat(list(map(len, anchors)))
    places = np.concatenate(anchors)
    points = np.concatenate([each[at] for each, at in zip(contours, anchors)]).astype(np.int64)
    distances, nearest = np.full(len(points), np.inf), np.zeros(len(points), int)
    seams, waiting, added = collections.defaultdict(list), np.flatnonzero(owners), 0
    while len(waiting):
        own = np.flatnonzero(owners == added)
        squares = sum((points[waiting, axis, None] - points[own, axis]) ** 2 for axis in (0, 1))
        shortest = np.min(squares, axis=1)
        closer = shortest < distances[waiting]
        distances[waiting[closer]] = shortest[closer]
        nearest[waiting[closer]] = own[np.argmin(squares, axis=1)[closer]]
        end = waiting[distances[waiting].argmin()]
        start, added = nearest[end], int(owners[end])
        seams[int(owners[start])].append((int(places[start]), added, int(places[end])))
        waiting = waiting[owners[waiting] != added]
    return seams


def _walk(contours: Sequence[np.ndarray], seams: dict[int, list[tuple[int, int, int]]]) -> np.ndarray:
    """Around the first contour, with a detour around each other one where its seam leaves."""
    path = []
    stack: list[np.ndarray | tuple[int, int]] = [(0, 0)]  # points, or a contour and where it is entered
    while stack:
        step = stack.pop()
        if isinstance(step, np.ndarray):
            path.append(step)
            continue
        number, entry = step
        count = len(contours[number])
        loop = contours[number][(np.arange(count + 1) + entry) % count]
        end = count
        for at, other, there in sorted(((at - entry) % count, *rest) for at, *rest in seams[number])[::-1]:
            stack += [loop[at : end + 1], (other, there)]
            end = at
        stack.append(loop[: end + 1])
    return np.concatenate(path)[:-1]
