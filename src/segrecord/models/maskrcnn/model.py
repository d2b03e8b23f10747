"""The whole network: its losses in training, and its detections."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

import mindspore as ms
from mindspore import Tensor, nn, ops

from segrecord.config import Config
from segrecord.config.training import ModelOptions
from segrecord.core.errors import ConfigError
from segrecord.core.labels import LabelSpace
from segrecord.models.maskrcnn.boxes import area, best_per_class, decode, encode, take
from segrecord.models.maskrcnn.heads import BOX_POOL, MASK_POOL, MASK_SIZE, BoxHead, MaskHead
from segrecord.models.maskrcnn.pyramid import Pyramid, RoIAlign
from segrecord.models.maskrcnn.rpn import ProposalNetwork
from segrecord.models.maskrcnn.targets import draw, mask_targets, overlaps
from segrecord.models.resnet import ResNet

_POSITIVE_IOU, _NMS_IOU = 0.5, 0.5
# Boxes up to this many of the smallest anchors across (112 pixels for 32) read the finest level.
_FINEST = 3.5


def build(
    config: Config, labels: LabelSpace, size: tuple[int, int], class_pixels: Mapping[int, int]
) -> MaskRCNN:
    if len(labels.names) < 2:
        raise ConfigError("the records have no class but the background, so there is nothing to detect.")
    return MaskRCNN(config.model, len(labels.names), size, config.output.max_instances)


class MaskRCNN(nn.Cell):
    """Mask R-CNN for `classes` classes, background included, on a canvas of one size."""

    loss_names = ("rpn_class", "rpn_box", "class", "box", "mask")
    output_options = MappingProxyType({"masks": "roi"})
    compile_gradients = True

    def __init__(self, options: ModelOptions, classes: int, size: tuple[int, int], objects: int) -> None:
        super().__init__()
        self.height, self.width = size
        self.backbone = ResNet(options.depth, options.width)
        if options.pretrained:
            self.backbone.freeze()
        self.pyramid = Pyramid(self.backbone.channels, options.channels)
        self.rpn = ProposalNetwork(options, *size)
        self.align = RoIAlign(*size, _FINEST * options.anchor_size, options.roi_samples)
        self.box_head = BoxHead(options.channels, classes)
        self.mask_head = MaskHead(options.channels, classes, options.mask_convs)
        self.delta_scale = Tensor([10, 10, 5, 5], ms.float32)
        self.rois = min(options.rois, self.rpn.proposals)
        self.positives = self.rois // 4
        self.detections = min(options.detections, self.rpn.proposals)
        self.min_score = options.min_score
        self.noise_size = self.rpn.anchor_count + self.rpn.proposals + objects

    def construct(self, batch: dict[str, Tensor]) -> tuple[Tensor, ...]:
        boxes, labels, valid = batch["box"], batch["label"], batch["valid_num"]
        anchors = self.rpn.anchor_count
        levels = self.pyramid(self.backbone(batch["image"]))
        outputs = self.rpn(levels)
        objectness, rpn_box = self.rpn.losses(outputs, boxes, labels, valid, batch["noise"][:, :anchors])
        rois, match, positive, used = self._sample(outputs, boxes, labels, valid, batch["noise"][:, anchors:])
        wanted = take(labels, match) * positive.astype(ms.int32)
        sheet = self.align.sheet(levels)
        classify, box = self._box_losses(sheet, rois, take(boxes, match), wanted, positive, used)

        first = self.positives
        rois, positive = rois[:, :first], positive[:, :first].reshape(-1)
        logits = self.mask_head(self.align(sheet, rois, MASK_POOL), wanted[:, :first])
        targets = mask_targets(rois, match[:, :first], boxes, batch["mask"], MASK_SIZE)
        errors = ops.SigmoidCrossEntropyWithLogits()(logits, ops.stop_gradient(targets)).mean((1, 2))
        mask = (errors * positive).sum() / ops.maximum(positive.sum(), 1.0)
        return objectness, rpn_box, classify, box, mask

    def _sample(
        self, outputs: Tensor, boxes: Tensor, labels: Tensor, valid: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The rois to learn from, among proposals and the objects themselves, and their objects."""
        proposals, real = self.rpn.propose(outputs)
        candidates, real = ops.concat((proposals, boxes), 1), ops.concat((real, valid), 1)
        iou, clear = overlaps(candidates, boxes, labels, valid)
        match, best = ops.ArgMaxWithValue(1)(iou)
        positive = ops.logical_and(real, best >= _POSITIVE_IOU)
        negative = ops.logical_and(ops.logical_and(real, clear), best < _POSITIVE_IOU)
        index, positive, used = draw(positive, negative, noise, self.rois, self.positives)
        return ops.stop_gradient(take(candidates, index)), take(match, index), positive, used

    def _box_losses(
        self, sheet: Tensor, rois: Tensor, boxes: Tensor, labels: Tensor, positive: Tensor, used: Tensor
    ) -> tuple[Tensor, Tensor]:
        logits, deltas = self.box_head(self.align(sheet, rois, BOX_POOL))
        labels, count = labels.reshape(-1, 1), ops.maximum(used.sum(), 1.0)
        cross_entropy = -take(ops.log_softmax(logits, -1), labels).reshape(used.shape)
        wanted = ops.stop_gradient(encode(boxes, rois) * self.delta_scale)
        distance = ops.abs(take(deltas, labels).reshape(wanted.shape) - wanted).sum(2)
        return (cross_entropy * used).sum() / count, (distance * positive).sum() / count

    def predict(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The best detections on the canvas. Unused slots have a score below 0."""
        levels = self.pyramid(self.backbone(batch["image"]))
        sheet = self.align.sheet(levels)
        boxes, labels, scores = self._candidates(sheet, *self.rpn.propose(self.rpn(levels)))
        scores, order = best_per_class(boxes, labels, scores, _NMS_IOU, self.detections)
        boxes, labels = take(boxes, order), take(labels, order)
        masks = ops.sigmoid(self.mask_head(self.align(sheet, boxes, MASK_POOL), labels))
        unused = ops.logical_or(scores <= self.min_score, area(boxes) <= 0)
        return {
            "box": boxes,
            "label": labels,
            "score": ops.masked_fill(scores, unused, -1.0),
            "mask": masks.reshape((*scores.shape, MASK_SIZE, MASK_SIZE)),
        }

    def _candidates(self, sheet: Tensor, rois: Tensor, real: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The best pairs of a roi and a class, best first: refined boxes, labels and scores."""
        batch, count = real.shape
        logits, deltas = self.box_head(self.align(sheet, rois, BOX_POOL))
        kinds = logits.shape[1] - 1
        scores = ops.softmax(logits, -1)[:, 1:] * real.astype(ms.float32).reshape(-1, 1)
        scores, pair = ops.topk(scores.reshape(batch, -1), count)
        deltas = take(deltas[:, 1:].reshape(batch, -1, 4), pair) / self.delta_scale
        boxes = decode(deltas, take(rois, pair // kinds), self.height, self.width)
        return boxes, pair % kinds + 1, scores
