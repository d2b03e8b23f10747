"""A loader's batches as MindYOLO's columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from segrecord.dropins.mindyolo.transforms import Form
from segrecord.pipeline.columns import Batch


def output_keys(form: Form, labels: bool, masks: bool) -> dict[str, Any]:
    """The `output` of a config whose batches the functions below take."""
    keys: dict[str, Any] = {"channels": "rgb" if form.rgb else "bgr", "dtype": "uint8"}
    if form.divisor is not None:
        keys.update(dtype="float32", mean=[0] * 3, std=[form.divisor] * 3)
    keys["max_instances"] = form.slots if labels else 1
    if not masks:
        return {**keys, "masks": "roi", "roi_size": 1}
    if form.overlap:
        return {**keys, "masks": "index", "mask_stride": form.mask_ratio}
    return {**keys, "masks": "packed"}


def training_batch(batch: Batch, form: Form, masks: bool, single_class: bool) -> Batch:
    """A row of `labels` is the sample's place in the batch, its class from 0, and its box in fractions."""
    height, width = batch["image"].shape[2:]
    boxes, used = batch["box"] / np.array([width, height] * 2, np.float32), batch["label"] >= 0
    if form.centred_boxes:
        starts, ends = boxes[..., :2], boxes[..., 2:]
        boxes = np.concatenate([(starts + ends) / 2, ends - starts], axis=2)
    labels = np.empty((*used.shape, 6), np.float32)
    labels[..., 1], labels[..., 2:] = 0 if single_class else batch["label"] - 1, boxes
    labels[~used] = form.padding
    labels[..., 0] = np.arange(len(labels))[:, None]
    columns = {"images": _images(batch, form), "labels": labels}
    if masks:
        columns["masks"] = (
            batch["mask"] if form.overlap else _separate_masks(batch["mask"], used, width, form)
        )
    return columns


def evaluation_batch(batch: Batch, form: Form, files: Sequence[str]) -> Batch:
    """`pad` is half of what is left of the canvas. So it may end in .5, which test.py relies on."""
    sizes, scales = batch["image_shape"][:, :2].astype(np.int64), batch["image_shape"][:, 2:4]
    resized = np.round(sizes * np.abs(scales))
    return {
        "images": _images(batch, form),
        "img_files": np.array([files[row] for row in batch["index"].tolist()]),
        "hw_ori": sizes,
        "hw_scale": resized / sizes,
        "pad": (np.array(batch["image"].shape[2:]) - resized) / 2,
    }


def _images(batch: Batch, form: Form) -> np.ndarray:
    images = batch["image"]
    return images if form.channels_first else np.ascontiguousarray(images.transpose(0, 2, 3, 1))


def _separate_masks(packed: np.ndarray, used: np.ndarray, width: int, form: Form) -> np.ndarray:
    """Sampled at the centres of cells, as the one map of all slots is."""
    ratio = form.mask_ratio or 1
    rows, columns = (np.arange(side // ratio) * ratio + ratio // 2 for side in (packed.shape[2], width))
    masks = np.full((*used.shape, len(rows), len(columns)), form.padding, np.float32)
    for sample, slot in np.argwhere(used).tolist():
        masks[sample, slot] = np.unpackbits(packed[sample, slot, rows], axis=1)[:, columns]
    return masks
