"""Mask R-CNN and PointRend: a loss that reads every column, and predictions that are the ground truth."""

import cv2
import mindspore as ms
import numpy as np
from mindspore import nn, ops

from tests.dropins.stand_ins.truth import Truth

MEAN, STD = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
SIDE, SLOTS = 224, 20


class MaskRcnn(nn.Cell):
    def __init__(self, config):
        super().__init__()
        layer = config.roi_layer if isinstance(config.roi_layer, dict) else vars(config.roi_layer)
        assert (layer["out_size"], tuple(config.mask_shape)) == (
            7,
            (28, 28),
        )  # as the real networks read them
        assert [tuple(each) for each in config.feature_shapes][:2] == [(192, 320), (96, 160)]
        self.size, self.test_batch_size = (config.img_height, config.img_width), config.test_batch_size
        # PointRend's train.py freezes all that comes before the parameter of this name.
        name = "mask_coarse_head.reduce_spatial_dim_conv.weight"
        self.weight = ms.Parameter(ms.Tensor(np.ones(1, np.float32)), name)
        self.totals = ms.Parameter(ms.Tensor(np.zeros(4, np.float32)), "totals", requires_grad=False)

    def construct(self, image, image_shape, box, label, valid_num, mask):
        valid = valid_num.astype(ms.float32)
        drawn = mask.astype(ms.float32).max(axis=(2, 3)) * (box[..., 2] > box[..., 0]).astype(ms.float32)
        counts = (image_shape[:, 2].sum(), valid.sum(), (valid * drawn).sum(), (valid * label).sum())
        ops.assign_add(self.totals, ops.stop_gradient(ops.stack(counts)))
        loss = self.weight * image.abs().mean()
        return loss, loss, loss, loss, loss, loss, loss

    def __call__(self, *columns):
        if self.training:
            return super().__call__(*columns)
        images = columns[0].asnumpy().transpose(0, 2, 3, 1) * STD + MEAN
        assert len(images) == self.test_batch_size  # The real networks take no other.
        truth = Truth()
        samples = [self.predict(*truth.find(image, self.place)) for image in images]
        return tuple(ms.Tensor(np.stack(column)) for column in zip(*samples))

    def place(self, height, width):
        scale = min(self.size[0] / height, self.size[1] / width)
        return 0, 0, round(width * scale), round(height * scale)

    def predict(self, boxes, labels, masks, place):
        """In the source's pixels. util.py pastes a mask into its box's whole pixels, and one more."""
        scored, classes = np.ones((SLOTS, 5), np.float32), np.zeros((SLOTS, 1), np.int32)
        scored[: len(boxes), :4], classes[: len(boxes), 0] = boxes, labels
        rois = np.zeros((SLOTS, SIDE, SIDE), np.float32)
        for roi, mask, (x0, y0, x1, y1) in zip(rois, masks, boxes.astype(int)):
            roi[:] = cv2.resize(mask[y0 : y1 + 1, x0 : x1 + 1], (SIDE, SIDE))
        return scored, classes, np.arange(SLOTS)[:, None] < len(boxes), rois


class PointRend(MaskRcnn):
    def __call__(self, *columns):
        outputs = super().__call__(*columns)
        return outputs if self.training else (outputs if outputs[0].asnumpy().any() else ())

    def predict(self, boxes, labels, masks, place):
        """In the canvas's pixels. Boxes of no area fill up the slots, and eval.py leaves them out."""
        scored, classes, valid, rois = super().predict(boxes, labels, masks, place)
        for roi, mask, (x0, y0, x1, y1) in zip(rois, masks, boxes):
            sx, sy = (x1 - x0) / SIDE, (y1 - y0) / SIDE
            matrix = np.array([[sx, 0, x0 + sx / 2 - 0.5], [0, sy, y0 + sy / 2 - 0.5]])
            roi[:] = cv2.warpAffine(mask, matrix, (SIDE, SIDE), flags=cv2.WARP_INVERSE_MAP)
        scale = min(self.size[0] / masks.shape[1], self.size[1] / masks.shape[2])
        return scored[:, :4] * valid * np.float32(scale), classes[:, 0], scored[:, 4], rois[:, None]
