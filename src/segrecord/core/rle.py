"""Run-length masks.

A mask is held as its *edges*: the rising positions, in the row-major flattened image, at which it
turns on and off. `[3, 5, 9, 10]` covers positions 3, 4 and 9. COCO's run lengths go down the columns.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

# The characters of compressed RLE, and their values. A number's last character is its highest, and signed.
_LETTERS, _MORE_FOLLOWS = bytes(range(48, 112)), 80
_DIGITS = np.array([*[0] * 48, *range(16), *range(-16, 0), *range(32)], np.int64)
_TOO_LONG = re.compile(b"[P-o]{7}")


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


def paint(edges: np.ndarray, value: int, flat: np.ndarray) -> None:
    """Set the pixels of a mask, which must have some, in a flattened image."""
    first, last = int(edges[0]), int(edges[-1])
    flat[first:last][to_mask(edges - first, 1, last - first)[0]] = value


def from_patch(patch: np.ndarray, left: int, top: int, height: int, width: int) -> np.ndarray:
    """The edges of a dense mask whose corner is at (left, top). What lies outside the image is cut off."""
    inside = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    padded = np.zeros((inside.shape[0], inside.shape[1] + 1), bool)
    padded[:, :-1] = inside
    y, x = np.divmod(from_mask(padded), np.int32(padded.shape[1]))
    return _cancel_pairs((y + max(top, 0)) * width + x + max(left, 0)).astype(np.int32) if len(y) else y


def from_box(x0: int, y0: int, x1: int, y1: int, width: int) -> np.ndarray:
    """The edges of a filled rectangle."""
    rows = np.arange(y0, y1, dtype=np.int64)[:, None] * width
    return _cancel_pairs((rows + np.array([x0, x1])).ravel()).astype(np.int32)


def area(edges: np.ndarray) -> int:
    """How many pixels the mask covers."""
    return int((edges[1::2] - edges[0::2]).sum())


def bounds(edges: np.ndarray, width: int) -> tuple[int, int, int, int]:
    """The tight box (x0, y0, x1, y1) of a mask that is not empty."""
    return bounds_of_all([edges], width)[0]


def bounds_of_all(masks: Sequence[np.ndarray], width: int) -> list[tuple[int, int, int, int]]:
    """The `bounds` of each. NumPy's cost for each call outweighs that of a small mask."""
    if not masks:
        return []
    edges, cuts = np.concatenate(masks), [0, *itertools.accumulate(len(mask) // 2 for mask in masks)]
    lefts, starts = edges[0::2] % width, np.array(cuts[:-1])
    rights = np.maximum.reduceat(lefts + (edges[1::2] - edges[0::2]), starts).tolist()
    sides = zip(np.minimum.reduceat(lefts, starts).tolist(), rights, masks)
    return [  # A run that passes the right edge goes on in the next row.
        (left * (right <= width), mask.item(0) // width, min(right, width), (mask.item(-1) - 1) // width + 1)
        for left, right, mask in sides
    ]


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

    An edge of that is a pixel which differs from the one above it. Those are the mask XOR itself moved down a
    row, and the edges of an XOR are those of both, less pairs. Raises `TooIntricate` past `most` edges.
    """
    narrow = edges.astype(np.int32, copy=False)
    changed = _cancel_pairs(np.concatenate((narrow, narrow + np.int32(width))))
    lengths = changed[1::2] - changed[0::2]
    ends = lengths.cumsum(dtype=np.int32)
    count = int(ends[-1]) if len(ends) else 0
    if count > most:
        raise TooIntricate
    pixels = (changed[1::2] - ends).repeat(lengths) + np.arange(count, dtype=np.int32)
    y = pixels // np.int32(width)
    return _cancel_pairs((pixels - y * np.int32(width)) * np.int32(height) + y)


def from_coco_counts(counts: np.ndarray, height: int, width: int, most: float = math.inf) -> np.ndarray:
    """The edges of COCO run lengths that are not negative and add up to height × width."""
    ends = counts.cumsum(dtype=np.int32)  # Runs of no length cancel when the mask is transposed.
    return transpose(ends[: len(ends) // 2 * 2], width, height, most)


def from_pycocotools(texts: Sequence[bytes], height: int, width: int) -> list[np.ndarray]:
    """The edges of masks that pycocotools itself compressed."""
    if not texts:
        return []
    from segrecord.core import rle_kernels  # Numba takes a moment to load.

    ends = np.array(list(itertools.accumulate(map(len, texts))))
    edges, starts = rle_kernels.from_strings(np.frombuffer(b"".join(texts), np.uint8), ends, height, width)
    cuts = starts.tolist()
    return [edges[start:end] for start, end in zip(cuts, cuts[1:])]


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

    Each character holds five bits and a "more follows" flag, offset by 48. Numbers are signed, and from the
    fourth on are differences from the number two places back.
    """
    if not text or text.translate(None, _LETTERS) or text[-1] >= _MORE_FOLLOWS:
        raise ValueError("it is not a compressed RLE string")
    if _TOO_LONG.search(text):
        raise ValueError("it holds a run longer than any image")
    codes = np.frombuffer(text, np.uint8)
    first = np.ones(len(codes), bool)
    np.less(codes[:-1], _MORE_FOLLOWS, out=first[1:])
    shifts = np.arange(0, 5 * len(codes), 5, dtype=np.int32)
    shifts -= np.maximum.accumulate(shifts * first)
    counts = np.add.reduceat(_DIGITS.take(codes) << shifts, first.nonzero()[0])
    for alternate in (counts[1::2], counts[2::2]):
        np.add.accumulate(alternate, out=alternate)
    return counts


def _lengths(edges: np.ndarray, total: int) -> np.ndarray:
    return np.diff(np.concatenate((np.array([0]), edges, np.array([total]))))


def _cancel_pairs(positions: np.ndarray) -> np.ndarray:
    """The positions that occur an odd number of times, sorted. It reorders its argument."""
    positions.sort(kind="stable")
    differs = np.ones(len(positions) + 1, bool)
    np.not_equal(positions[1:], positions[:-1], out=differs[1:-1])
    firsts = differs.nonzero()[0]
    if len(firsts) > len(positions):
        return positions
    return positions[firsts[:-1][(firsts[1:] - firsts[:-1]) & 1 == 1]]
