"""Run-length masks.

A mask is held as its *edges*: the rising positions, in the row-major flattened picture, at which it
turns on and off. `[3, 5, 9, 10]` covers positions 3, 4 and 9. COCO's run lengths go down the columns.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np


class TooIntricate(ValueError):
    """A mask's outline is longer than the caller allows."""


def from_mask(mask: np.ndarray) -> np.ndarray:
    """The edges of a dense [H, W] mask."""
    flat = np.concatenate(([False], mask.astype(bool, copy=False).ravel(), [False]))
    return np.flatnonzero(flat[1:] != flat[:-1]).astype(np.int32)


def to_mask(edges: np.ndarray, height: int, width: int) -> np.ndarray:
    """The dense bool [H, W] mask."""
    lengths = _lengths(edges, height * width)
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(height, width)


def from_box(x0: int, y0: int, x1: int, y1: int, width: int) -> np.ndarray:
    """The edges of a filled rectangle."""
    rows = np.arange(y0, y1, dtype=np.int64)[:, None] * width
    return _cancel_pairs((rows + np.array([x0, x1])).ravel()).astype(np.int32)


def area(edges: np.ndarray) -> int:
    """How many pixels the mask covers."""
    return int((edges[1::2] - edges[0::2]).sum())


def bounds(edges: np.ndarray, width: int) -> tuple[int, int, int, int]:
    """The tight box (x0, y0, x1, y1) of a mask that is not empty."""
    first_y, first_x = np.divmod(edges[0::2], width)
    last_y, last_x = np.divmod(edges[1::2] - 1, width)
    if (first_y != last_y).any():
        return 0, int(first_y[0]), width, int(last_y[-1]) + 1
    return int(first_x.min()), int(first_y[0]), int(last_x.max()) + 1, int(last_y[-1]) + 1


def union(*masks: np.ndarray) -> np.ndarray:
    """The edges of the pixels that any of the masks covers."""
    if len(masks) == 1:
        return masks[0]
    edges = np.concatenate([np.empty(0, np.int32), *masks])
    starts, ends = np.sort(edges[0::2]), np.sort(edges[1::2])
    gaps = starts[1:] > ends[:-1]
    return np.sort(np.concatenate((starts[:1], starts[1:][gaps], ends[:-1][gaps], ends[-1:])))


def transpose(edges: np.ndarray, height: int, width: int, most: float = math.inf) -> np.ndarray:
    """The edges of the transposed mask, at a cost in proportion to its outline and not its area.

    The transposed mask has an edge wherever a pixel differs from the one above it. Those pixels are
    the mask XOR itself moved down a row, and the edges of an XOR are those of both, less pairs.
    Raises `TooIntricate` rather than make more than `most` edges.
    """
    wide = edges.astype(np.int64)
    changed = _cancel_pairs(np.concatenate((wide, wide + width)))
    starts, lengths = changed[0::2], changed[1::2] - changed[0::2]
    if lengths.sum() > most:
        raise TooIntricate
    pixels = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    y, x = np.divmod(pixels, width)
    return _cancel_pairs(x * height + y).astype(np.int32)


def from_coco_counts(counts: np.ndarray, height: int, width: int, most: float = math.inf) -> np.ndarray:
    """The edges of COCO run lengths that are not negative and add up to height × width."""
    ends = np.cumsum(counts, dtype=np.int64)
    return transpose(_cancel_pairs(ends[: len(ends) // 2 * 2]), width, height, most)


def to_coco_counts(edges: np.ndarray, height: int, width: int) -> list[int]:
    """COCO's uncompressed run lengths."""
    counts = _lengths(transpose(edges, height, width), height * width).tolist()
    return counts if counts[-1] else counts[:-1]


def to_coco(edges: np.ndarray, height: int, width: int) -> dict[str, Any]:
    """COCO's compressed RLE, ready for JSON and for pycocotools."""
    from pycocotools import mask as coco_mask

    size = [height, width]
    plain: Any = {"size": size, "counts": to_coco_counts(edges, height, width)}
    packed: Any = coco_mask.frPyObjects(plain, height, width)
    return {"size": size, "counts": packed["counts"].decode("ascii")}


def parse_coco_string(text: bytes) -> np.ndarray:
    """The run lengths in a compressed RLE string. Raises ValueError where pycocotools would misread.

    Each character holds five bits and a "more follows" flag, offset by 48. Numbers are signed, and
    from the fourth on are differences from the number two places back.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise ValueError("it is not a compressed RLE string")
    ends = np.flatnonzero(codes & 32 == 0)
    starts = np.concatenate(([0], ends[:-1] + 1))
    digits = ends - starts + 1
    if digits.max() > 7:
        raise ValueError("it holds a run longer than any image")
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, digits))
    counts = np.add.reduceat((codes & 31) << shifts, starts)
    counts -= (codes[ends] >> 4 & 1) << (5 * digits)
    counts[1::2] = np.cumsum(counts[1::2])
    counts[2::2] = np.cumsum(counts[2::2])
    return counts


def _lengths(edges: np.ndarray, total: int) -> np.ndarray:
    return np.diff(np.concatenate((np.array([0]), edges, np.array([total]))))


def _cancel_pairs(positions: np.ndarray) -> np.ndarray:
    """The positions that occur an odd number of times, sorted."""
    ordered = np.sort(positions, kind="stable")
    same = ordered[1:] == ordered[:-1]
    if not same.any():
        return ordered
    firsts = np.flatnonzero(np.concatenate(([True], ~same, [True])))
    return ordered[firsts[:-1][(firsts[1:] - firsts[:-1]) & 1 == 1]]
