"""The losses of the models that predict a label map."""

from __future__ import annotations

from collections.abc import Mapping

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from segrecord.core.labels import LabelSpace


def class_weights(labels: LabelSpace, class_pixels: Mapping[int, int]) -> np.ndarray:
    """1 / ln(1.02 + a class's share of the pixels), as ENet's paper has it."""
    pixels = np.array([class_pixels.get(label, 0) for label in range(len(labels.names))], np.float64)
    return 1 / np.log(1.02 + pixels / max(pixels.sum(), 1))


def by_pixel(logits: Tensor, label_map: Tensor) -> tuple[Tensor, Tensor]:
    """[pixels, classes] of the logits [B, classes, H, W], and each pixel's label: `classes` if ignored."""
    classes, labels = logits.shape[1], label_map.reshape(-1)
    known = ops.logical_and(labels >= 0, labels < classes).astype(ms.int32)
    return logits.transpose(0, 2, 3, 1).reshape(-1, classes), labels * known + (1 - known) * classes


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean over the pixels of `by_pixel` that are not ignored."""
    own = ops.gather(ops.concat((weights, ops.zeros((1,), ms.float32))), labels, 0)
    errors = ops.SoftmaxCrossEntropyWithLogits()(logits, _one_hot(labels, logits.shape[1]))[0]
    return (errors * own).sum() / ops.maximum(own.sum(), 1.0)


def dice(logits: Tensor, labels: Tensor) -> Tensor:
    """1 - the soft Dice coefficient, as a mean over the batch's classes. A rare class counts as any other."""
    wanted, chances = _one_hot(labels, logits.shape[1]), ops.softmax(logits, -1)
    known = (labels < logits.shape[1]).astype(ms.float32).reshape(-1, 1)
    shared, true, predicted = (chances * wanted).sum(0), wanted.sum(0), (chances * known).sum(0)
    present = (true > 0).astype(ms.float32)
    return ((1 - 2 * shared / (true + predicted + 1)) * present).sum() / ops.maximum(present.sum(), 1.0)


def _one_hot(labels: Tensor, classes: int) -> Tensor:
    return ops.gather(ops.eye(classes + 1, classes, dtype=ms.float32), labels, 0)
