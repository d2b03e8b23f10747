"""The box head and the mask head, which read pooled features."""

from __future__ import annotations

import mindspore as ms
from mindspore import Tensor, nn, ops
from mindspore.common.initializer import Normal

from segrecord.models.layers import conv, dense
from segrecord.models.maskrcnn.boxes import take

BOX_POOL, MASK_POOL, MASK_SIZE = 7, 14, 28


class BoxHead(nn.Cell):
    """Gives each roi's class logits [R, K], and its deltas for every class [R, K, 4]."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        hidden = 4 * channels
        self.fc1, self.fc2 = dense(channels * BOX_POOL**2, hidden), dense(hidden, hidden)
        self.classify = dense(hidden, classes, std=0.01)
        self.regress = dense(hidden, classes * 4, std=0.001)

    def construct(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        count = pooled.shape[0]
        x = ops.relu(self.fc2(ops.relu(self.fc1(pooled.reshape(count, -1)))))
        deltas = self.regress(x).astype(ms.float32).reshape(count, -1, 4)
        return self.classify(x).astype(ms.float32), deltas


class MaskHead(nn.Cell):
    """Gives each roi's mask logits for one class, [R, 28, 28]."""

    def __init__(self, channels: int, classes: int, convs: int) -> None:
        super().__init__()
        self.convs = nn.CellList([conv(channels, channels, 3, bias=True) for _ in range(convs)])
        self.up = nn.Conv2dTranspose(
            channels,
            channels,
            2,
            2,
            has_bias=True,
            weight_init=Normal((2 / channels) ** 0.5),
            bias_init="zeros",
        )
        self.out = conv(channels, classes, 1, bias=True, std=0.001)

    def construct(self, pooled: Tensor, labels: Tensor) -> Tensor:
        x = pooled.transpose(0, 3, 1, 2)
        for layer in self.convs:
            x = ops.relu(layer(x))
        logits = self.out(ops.relu(self.up(x))).astype(ms.float32)
        return take(logits, labels.reshape(-1, 1)).squeeze(1)
