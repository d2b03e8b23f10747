"""Layers that the built-in models share."""

from __future__ import annotations

from mindspore import nn
from mindspore.common.initializer import HeNormal, Normal


def conv(
    inputs: int,
    outputs: int,
    kernel: int,
    stride: int = 1,
    bias: bool = False,
    std: float | None = None,
) -> nn.Conv2d:
    """A convolution padded as PyTorch pads it. Weights are He-normal unless `std` is given."""
    return nn.Conv2d(
        inputs,
        outputs,
        kernel,
        stride,
        pad_mode="pad",
        padding=kernel // 2,
        has_bias=bias,
        weight_init=HeNormal(nonlinearity="relu") if std is None else Normal(std),
        bias_init="zeros" if bias else None,
    )


def dense(inputs: int, outputs: int, std: float | None = None) -> nn.Dense:
    """A fully connected layer. Weights are He-normal unless `std` is given."""
    weights = Normal(inputs**-0.5 if std is None else std)
    return nn.Dense(inputs, outputs, weight_init=weights, bias_init="zeros")
