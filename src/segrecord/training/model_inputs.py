"""From the pipeline's batches to what a model is given."""

from __future__ import annotations

from collections.abc import Iterable

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from segrecord.config import Config
from segrecord.models.maskrcnn.model import MaskRCNN
from segrecord.pipeline.columns import Batch

_NOISE_STREAM = 0x6E6F6973  # keeps the model's random numbers apart from the pipeline's


class ModelInputs:
    """Turns batches into tensors, with the image as normalised float32."""

    def __init__(self, config: Config, model: nn.Cell) -> None:
        self._output, self._seed = config.output, config.seed
        self._noise_size = getattr(model, "noise_size", 0)
        self._needs_rois = isinstance(model, MaskRCNN) and config.output.masks != "roi"
        self._mean, self._std = (
            Tensor(np.reshape(values, (3, 1, 1)), ms.float32)
            for values in (config.output.mean, config.output.std)
        )

    def __call__(self, batch: Batch, epoch: int = 0, positions: Iterable[int] = ()) -> dict[str, Tensor]:
        """`positions` are the samples' places in a training epoch, from which their noise is drawn."""
        arrays = dict(batch)
        if self._needs_rois:
            arrays["mask"] = roi_masks(batch, self._output.roi_size, self._output.masks == "packed")
        if self._noise_size and positions:
            generators = (np.random.default_rng([_NOISE_STREAM, self._seed, epoch, at]) for at in positions)
            arrays["noise"] = np.stack([each.random(self._noise_size, np.float32) for each in generators])
        tensors = {name: Tensor.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}
        tensors["image"] = tensors["image"].astype(ms.float32)
        if self._output.dtype == "uint8":
            tensors["image"] = (tensors["image"] - self._mean) / self._std
        return tensors


def roi_masks(batch: Batch, size: int, packed: bool) -> np.ndarray:
    """Dense or packed masks, sampled at the centres of a grid over each object's box."""
    height, width = batch["image"].shape[-2:]
    rois = np.zeros((*batch["label"].shape, size, size), bool)
    centres = (np.arange(size) + 0.5) / size
    for place in zip(*np.nonzero(batch["label"] >= 0)):
        left, top, right, bottom = batch["box"][place]
        rows = (top + centres * (bottom - top)).astype(int).clip(0, height - 1)
        columns = (left + centres * (right - left)).astype(int).clip(0, width - 1)
        lines = batch["mask"][place][rows]
        rois[place] = (np.unpackbits(lines, axis=1) if packed else lines)[:, columns]
    return rois
