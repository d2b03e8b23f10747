"""Checkpoints of format version 1 stay readable. Never write the golden file again."""

import numpy as np
from mindspore import Parameter, Tensor

from segrecord.inference.checkpoint import read_checkpoint
from tests.conftest import ROOT

GOLDEN = ROOT / "tests/training/golden-1.safetensors"


def test_a_checkpoint_of_version_1_restores():
    names = ("weight", "optimizer.moments.weight")
    parameters = {name: Parameter(Tensor(np.zeros(2, np.float32)), name) for name in names}
    saved = read_checkpoint(GOLDEN)
    saved.fill(parameters)
    header = saved.header
    assert (header.classes, header.task) == (["background", "猫"], None)
    assert [parameters[name].asnumpy().tolist() for name in names] == [[1.5, -2.0], [0.25, 4.0]]
    assert (header.progress.epoch, header.progress.consumed, header.progress.step) == (3, 8, 20)
    assert (header.loss_scale, header.epoch_length, header.config) == ((512.0, 7), 24, {"seed": 1})
