"""From the pipeline's batches to what a model is given."""

from __future__ import annotations

from collections.abc import Iterable

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from segrecord.config import Config
from segrecord.pipeline.columns import Batch

_NOISE_STREAM = 0x6E6F6973  # keeps the model's random numbers apart from the pipeline's


class ModelInputs:
    """Turns batches into tensors, with the image as normalised float32."""

    def __init__(self, config: Config, model: nn.Cell) -> None:
        self._seed, self._noise_size = config.seed, getattr(model, "noise_size", 0)
        self._mean, self._std = (
            Tensor(np.reshape(values, (3, 1, 1)), ms.float32)
            for values in (config.output.mean, config.output.std)
        )

    def __call__(self, batch: Batch, epoch: int = 0, positions: Iterable[int] = ()) -> dict[str, Tensor]:
        """`positions` are the samples' places in a training epoch, from which their noise is drawn."""
        arrays = dict(batch)
        if self._noise_size and positions:
            generators = (np.random.default_rng([_NOISE_STREAM, self._seed, epoch, at]) for at in positions)
            arrays["noise"] = np.stack([each.random(self._noise_size, np.float32) for each in generators])
        tensors = {name: Tensor.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}
        tensors["image"] = tensors["image"].astype(ms.float32)
        if batch["image"].dtype == np.uint8:
            tensors["image"] = (tensors["image"] - self._mean) / self._std
        return tensors
