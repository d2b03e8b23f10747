"""DeepLabv3: one convolution, under the client's own loss."""

import mindspore as ms
import numpy as np
from mindspore import nn, ops


class DeepLabV3(nn.Cell):
    def __init__(self, phase, num_classes, output_stride, freeze_bn):
        super().__init__()
        self.conv = nn.Conv2d(3, num_classes, 1, has_bias=True)
        self.totals = ms.Parameter(ms.Tensor(np.zeros(1, np.float32)), "totals", requires_grad=False)

    def construct(self, images):
        ops.assign_add(self.totals, ops.ones(1) * images.shape[0])
        return self.conv(images)
