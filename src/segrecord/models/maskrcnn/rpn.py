"""The region proposal network."""

from __future__ import annotations

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from segrecord.config.training import ModelOptions
from segrecord.models.layers import conv
from segrecord.models.maskrcnn.boxes import Suppression, decode, encode, spread, take
from segrecord.models.maskrcnn.pyramid import STRIDES, level_sizes
from segrecord.models.maskrcnn.targets import draw, overlaps

_RATIOS = np.array([0.5, 1.0, 2.0])
_SAMPLED = 256
_POSITIVE_IOU, _NEGATIVE_IOU, _NMS_IOU = 0.7, 0.3, 0.7


def _anchors(rows: int, columns: int, stride: int, size: float) -> np.ndarray:
    """One level's anchors, ordered by row, column and ratio."""
    half = np.stack([size / np.sqrt(_RATIOS), size * np.sqrt(_RATIOS)], 1) / 2
    centres = (np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1) + 0.5) * stride
    centres = centres.reshape(-1, 1, 2)
    return np.concatenate([centres - half, centres + half], -1).reshape(-1, 4)


class ProposalNetwork(nn.Cell):
    """Scores every anchor as an object or not, and moves it onto the object."""

    def __init__(self, options: ModelOptions, height: int, width: int) -> None:
        super().__init__()
        self.conv = conv(options.channels, options.channels, 3, bias=True)
        self.out = conv(options.channels, len(_RATIOS) * 5, 1, bias=True, std=0.01)
        anchors = [
            _anchors(*size, stride, options.anchor_size * stride / STRIDES[0])
            for size, stride in zip(level_sizes(height, width), STRIDES)
        ]
        ends = np.cumsum([len(level) for level in anchors]).tolist()
        self.spans = tuple(zip([0, *ends], ends))
        self.anchor_count = ends[-1]
        self.anchors = Tensor(np.concatenate(anchors)[None], ms.float32)
        self.height, self.width = height, width
        self.per_level = options.proposals
        self.proposals = min(options.proposals, self.anchor_count)
        self.sampled = min(_SAMPLED, self.anchor_count)
        self.suppress = Suppression(_NMS_IOU)

    def construct(self, levels: tuple[Tensor, ...]) -> Tensor:
        """A logit and four deltas for each anchor: [B, A, 5]."""
        maps = [self.out(ops.relu(self.conv(level))).transpose(0, 2, 3, 1) for level in levels]
        return ops.concat([x.reshape(x.shape[0], -1, 5) for x in maps], 1).astype(ms.float32)

    def propose(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The best boxes [B, P, 4] after suppression within each level, and which are real."""
        outputs = ops.stop_gradient(outputs)
        logits = outputs[:, :, 0]
        best = [ops.topk(logits[:, a:b], min(self.per_level, b - a)) for a, b in self.spans]
        index = ops.concat([best[n][1] + self.spans[n][0] for n in range(len(best))], 1)
        anchors = ops.gather(self.anchors[0], index, 0)
        boxes = decode(take(outputs, index)[:, :, 1:], anchors, self.height, self.width)
        parts = ops.split(boxes, [level[0].shape[1] for level in best], 1)
        scores = [self.suppress(parts[n], ops.sigmoid(best[n][0])) for n in range(len(best))]
        scores, order = ops.topk(ops.concat(scores, 1), self.proposals)
        return take(boxes, order), scores >= 0

    def losses(
        self, outputs: Tensor, boxes: Tensor, labels: Tensor, valid: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The objectness and box losses over a random sample of anchors."""
        iou, clear = overlaps(self.anchors, boxes, labels, valid)
        match, best = ops.ArgMaxWithValue(1)(iou)
        # Every object claims its closest anchors, however poor they are.
        closest = iou - spread(ops.maximum(ops.amax(iou, 2, keepdims=True), 1e-4), iou.shape)
        positive = ops.logical_or(best >= _POSITIVE_IOU, ops.amax(closest, 1) >= 0)
        negative = ops.logical_and(best < _NEGATIVE_IOU, ops.logical_not(positive))
        negative = ops.logical_and(negative, clear)
        index, positive, used = draw(positive, negative, noise, self.sampled, self.sampled // 2)
        wanted = encode(take(boxes, take(match, index)), ops.gather(self.anchors[0], index, 0))
        logits, deltas = ops.split(take(outputs, index), [1, 4], 2)
        count = ops.maximum(used.sum(), 1.0)
        objectness = ops.SigmoidCrossEntropyWithLogits()(logits.squeeze(2), positive)
        distance = ops.abs(deltas - wanted).sum(2)
        return (objectness * used).sum() / count, (distance * positive).sum() / count
