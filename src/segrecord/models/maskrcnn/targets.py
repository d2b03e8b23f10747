"""What anchors and proposals should predict: matching to objects, sampling and mask targets."""

from __future__ import annotations

import mindspore as ms
from mindspore import Tensor, ops

from segrecord.models.maskrcnn.boxes import area, intersection, pairs, spread, take

_CROWD_COVER = 0.5


def overlaps(candidates: Tensor, boxes: Tensor, labels: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """IoU [B, M, N] with the valid objects, and which candidates [B, N] lie clear of crowds."""
    shared = intersection(boxes, candidates)
    own = area(candidates) + 1e-6
    iou = shared / (ops.add(*pairs(area(boxes), own)) - shared)
    crowd = ops.logical_and(labels >= 0, ops.logical_not(valid))
    in_crowd = ops.amax(shared * spread(crowd.astype(ms.float32).expand_dims(2), shared.shape), 1)
    return iou * spread(valid.astype(ms.float32).expand_dims(2), shared.shape), in_crowd < own * _CROWD_COVER


def draw(
    positive: Tensor, negative: Tensor, noise: Tensor, count: int, positives: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Choose `count` candidates at random, at most `positives` of them positive and those first.

    Returns their indices, and as 0 or 1 which are positive and which are in use at all.
    """
    priority, chosen = ops.topk(positive.astype(ms.float32) * (noise + 1), count)
    other_priority, other = ops.topk(negative.astype(ms.float32) * (noise + 1), count)
    # Negatives fill up from the back, so that positives displace the last drawn.
    other_priority, other = ops.flip(other_priority, (1,)), ops.flip(other, (1,))
    is_positive = ops.logical_and(priority > 0, ops.arange(count) < positives)
    used = ops.logical_or(is_positive, other_priority > 0)
    index = ops.select(is_positive, chosen, other)
    return index, is_positive.astype(ms.float32), used.astype(ms.float32)


def _resampling(low: Tensor, high: Tensor, start: Tensor, end: Tensor, size: int, cells: int) -> Tensor:
    """Bilinear weights [R, size, cells] from a grid over (start, end) to one over (low, high)."""
    centres = (ops.arange(size, dtype=ms.float32) + 0.5) / size
    at = (low + (high - low) * centres - start) / ops.maximum(end - start, 1e-3) * cells - 0.5
    return ops.relu(1 - ops.abs(at.expand_dims(2) - ops.arange(cells, dtype=ms.float32)))


def mask_targets(rois: Tensor, match: Tensor, boxes: Tensor, masks: Tensor, size: int) -> Tensor:
    """Each roi's view of its object's mask, as [B x R, size, size] of 0 and 1.

    `masks` [B, M, S, S] cover the objects' own `boxes`; `match` [B, R] picks an object per roi.
    """
    cells = masks.shape[-1]
    left, top, right, bottom = ops.split(rois.reshape(-1, 4), 1, 1)
    x0, y0, x1, y1 = ops.split(take(boxes, match).reshape(-1, 4), 1, 1)
    chosen = take(masks.astype(ms.int8), match).reshape(-1, cells, cells).astype(ms.float32)
    rows = ops.bmm(_resampling(top, bottom, y0, y1, size, cells), chosen)
    view = ops.bmm(rows, _resampling(left, right, x0, x1, size, cells).swapaxes(1, 2))
    return (view >= 0.5).astype(ms.float32)
