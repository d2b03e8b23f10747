"""Models that plug in as `tests.training.own_models:NAME`. They are tiny, so that runs take no time."""

import os
import signal
import time
from pathlib import Path

import numpy as np
from mindspore import Parameter, Tensor, nn, ops


class Tiny(nn.Cell):
    """A semantic model with all that must survive a restart: batch norm, noise and an optimiser's state."""

    noise_size = 4

    def __init__(self, classes, size):
        super().__init__()
        self.features = nn.SequentialCell(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.classify = nn.Conv2d(4, len(classes), 1, has_bias=True)

    def construct(self, batch):
        features = self.features(batch["image"]) * batch["noise"].reshape(-1, 4, 1, 1)
        return ops.cross_entropy(self.classify(features).float(), batch["label_map"], ignore_index=255)

    def predict(self, batch):
        return {"label_map": self.classify(self.features(batch["image"])).argmax(1)}


class Watched(Tiny):
    """Logs every step's rows and weights, and misbehaves as a file `<log>/<fault>-<rank>-<step>` asks."""

    def __init__(self, classes, size, log):
        super().__init__(classes, size)
        self.log, self.calls = Path(log), 0

    def construct(self, batch):
        rank, self.calls = os.environ.get("RANK_ID", "0"), self.calls + 1
        weights = b"".join(each.asnumpy().tobytes() for each in self.get_parameters()).hex()
        with (self.log / f"rank-{rank}").open("a") as file:
            file.write(f"{','.join(map(str, batch['index'].asnumpy()))} {weights}\n")
        faults = [path.name.split("-")[0] for path in self.log.glob(f"*-{rank}-{self.calls}")]
        if "kill" in faults:
            os.kill(os.getpid(), signal.SIGKILL)
        if "raise" in faults:
            raise ZeroDivisionError("the model's own fault")
        if "hang" in faults:
            time.sleep(600)
        return super().construct(batch)


class Linear(nn.Cell):
    """Its loss is `gain * weight * the batch's mean row number`, so its gradient is known."""

    loss_names = ("first", "second")

    def __init__(self, classes, size, gain=1.0):
        super().__init__()
        self.weight, self.gain = Parameter(Tensor(np.ones(1, np.float32))), gain

    def construct(self, batch):
        half = self.weight.sum() * batch["index"].float().mean() * self.gain / 2
        return half, half


def not_a_model(classes, size):
    return classes
