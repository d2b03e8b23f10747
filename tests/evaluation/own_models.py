"""Models that learn nothing, and whose predictions are known. They plug in as `module:NAME`."""

import numpy as np
from mindspore import Parameter, Tensor, nn


class _Idle(nn.Cell):
    def __init__(self, classes, size):
        super().__init__()
        self.weight = Parameter(Tensor(np.ones(1, np.float32)))

    def construct(self, batch):
        return (self.weight * batch["image"].mean()).sum()


class FirstFrame(_Idle):
    """Repeats the labels of a clip's first frame."""

    def predict(self, batch):
        return {"label_map": batch["label_map"][:, :1].broadcast_to(batch["label_map"].shape)}


class Overflowing(_Idle):
    """Finds every object, with a box that is not a number."""

    def predict(self, batch):
        score = batch["valid_num"].float() - 0.5
        return {"box": batch["box"] * np.nan, "label": batch["label"], "score": score, "mask": batch["mask"]}
