"""YOLOv8-seg: a loss that reads every column, and predictions that are the ground truth."""

import cv2
import mindspore as ms
import numpy as np
from mindspore import nn, ops

from tests.dropins.stand_ins.truth import Truth

SLOTS = 16
TOTALS = ms.Parameter(ms.Tensor(np.zeros(4, np.float32)), "totals", requires_grad=False)


class Network(nn.Cell):
    def __init__(self, num_classes, **_):
        super().__init__()
        self.classes, self.totals = num_classes, TOTALS
        self.conv, self.norm = nn.Conv2d(3, 1, 1), nn.BatchNorm2d(1)  # a parameter for each of its groups

    def construct(self, images):
        return self.norm(self.conv(images))

    def __call__(self, images):
        if self.training:
            return super().__call__(images)
        size, truth = images.shape[2], Truth()
        outputs = np.zeros((len(images), SLOTS, 4 + self.classes + SLOTS), np.float32)
        prototypes = np.zeros((len(images), SLOTS, size, size), np.float32)

        def place(height, width):
            width, height = (int(side * (size / max(height, width))) for side in (width, height))
            return (size - width) // 2, (size - height) // 2, width, height

        for image, output, planes in zip(images.asnumpy(), outputs, prototypes):
            boxes, labels, masks, (x, y, width, height) = truth.find(image.transpose(1, 2, 0) * 255, place)
            boxes = boxes * ([width / masks.shape[2], height / masks.shape[1]] * 2) + [x, y, x, y]
            for slot, (box, label, mask) in enumerate(zip(boxes, labels, masks)):
                output[slot, :4] = *(box[:2] + box[2:]) / 2, *(box[2:] - box[:2])
                output[slot, [4 + label, 4 + self.classes + slot]] = 1
                planes[slot] = -5
                planes[slot, y : y + height, x : x + width] += 10 * cv2.resize(mask, (width, height))
        return ms.Tensor(outputs), (None, None, ms.Tensor(prototypes))


class Loss(nn.Cell):
    def __init__(self, **_):
        super().__init__()
        self.totals = TOTALS

    def construct(self, predictions, labels, masks):
        used = (labels[..., 1] >= 0).astype(ms.float32)
        strays = (masks.astype(ms.float32).max(axis=(1, 2)) > used.sum(axis=1)).astype(ms.float32)
        counts = ops.ones_like(strays).sum(), used.sum(), (masks > 0).astype(ms.float32).sum(), strays.sum()
        ops.assign_add(self.totals, ops.stack(counts))
        loss = (predictions - 1).square().mean()
        return loss, loss.reshape(1)
