"""The preprocessing of one sample in plain NumPy and mmcv: slow, readable, and the fast path's oracle.

Each `*_column` function takes and returns six columns: the BGR image [H, W, 3], its shape, boxes [N, 4]
as xyxy, labels [N], crowd flags [N] and masks [N, H, W]. None changes its arguments.
"""

from __future__ import annotations

import functools
import logging
from typing import Any

import numpy as np

from segrecord.config.experiment import OutputOptions
from segrecord.core.errors import DataError
from segrecord.dropins.maskrcnn import resizing, settings
from segrecord.dropins.maskrcnn.augmentations import Array, Expand, PhotoMetricDistortion, expand
from segrecord.dropins.maskrcnn.resizing import Columns
from segrecord.dropins.maskrcnn.settings import Preprocessing
from segrecord.formats.modelzoo import PLACEHOLDER

_log = logging.getLogger("segrecord")


def imnormalize_column(
    img: Array, img_shape: Any, gt_bboxes: Array, gt_label: Array, gt_num: Array, gt_mask: Array
) -> Columns:
    """From BGR to float32 RGB, normalised by ImageNet's mean and deviation."""
    import mmcv

    img = mmcv.imnormalize(img, np.array(OutputOptions.mean), np.array(OutputOptions.std), to_rgb=True)
    return img, img_shape, gt_bboxes, gt_label, gt_num, gt_mask


def flip_column(
    img: Array, img_shape: Any, gt_bboxes: Array, gt_label: Array, gt_num: Array, gt_mask: Array
) -> Columns:
    """Mirror from left to right."""
    boxes = gt_bboxes.copy()
    boxes[..., [0, 2]] = img.shape[1] - gt_bboxes[..., [2, 0]]
    return img[:, ::-1], img_shape, boxes, gt_label, gt_num, gt_mask[:, :, ::-1]


def transpose_column(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    config: Any = None,
) -> Columns:
    """Channels first, and every column in the type that the network takes."""
    dtype = settings.read(Preprocessing, config).dtype
    _warn_of_rounding_once(int(img_shape[0]), int(img_shape[1]), dtype)
    return (
        img.transpose(2, 0, 1).astype(dtype, order="C"),
        np.array(img_shape, dtype),
        gt_bboxes.astype(np.float32).astype(dtype),
        gt_label.astype(np.int32),
        gt_num.astype(bool),
        gt_mask.astype(bool, order="C"),
    )


def photo_crop_column(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    rng: np.random.Generator | None = None,
) -> Columns:
    """`PhotoMetricDistortion` with its defaults. Despite the name, nothing is cropped."""
    img, gt_bboxes, gt_label = PhotoMetricDistortion()(img, gt_bboxes, gt_label, rng=rng)
    return img, img_shape, gt_bboxes, gt_label, gt_num, gt_mask


def expand_column(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    rng: np.random.Generator | None = None,
) -> Columns:
    """`Expand` with its defaults."""
    img, gt_bboxes, gt_label, gt_mask = Expand()(img, gt_bboxes, gt_label, gt_mask, rng=rng)
    return img, img_shape, gt_bboxes, gt_label, gt_num, gt_mask


def pad_to_max(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    instance_count: int,
    *,
    config: Any = None,
) -> Columns:
    """Bring the objects to `max_instance_count`. The crowd flags become flags of what is valid."""
    most = settings.read(Preprocessing, config).max_instance_count
    crowd = gt_num[:instance_count].astype(bool)
    kept = np.sort(np.argsort(crowd, kind="stable")[:most])
    if len(crowd) > most:
        _log.warning(
            "dropped %d objects, crowds first, to fit max_instance_count=%d. Raise it to keep them.",
            len(crowd) - most,
            most,
        )

    def padded(column: Array, value: int) -> Array:
        result = np.full((most, *column.shape[1:]), value, column.dtype)
        result[: len(kept)] = column[kept]
        return result

    labels = padded(gt_label, -1)
    if not len(kept):
        labels[0] = 0
    return img, img_shape, padded(gt_bboxes, 0), labels, padded(~crowd, False), padded(gt_mask, 0)


def preprocess_fn(
    image: Array,
    box: Array,
    mask: Array | bytes,
    mask_shape: Array,
    is_training: bool,
    *,
    config: Any = None,
    rng: np.random.Generator | None = None,
) -> Columns:
    """From an RGB image, its annotations [N, 6] and its masks' bytes to the network's six columns."""
    options, rng = settings.read(Preprocessing, config), np.random.default_rng(rng)
    box, masks = _objects(box, mask, mask_shape)
    img, boxes = np.ascontiguousarray(image[..., ::-1]), box[:, :4]
    if is_training:
        img, boxes, masks = expand(Expand(), options.expand_prob, rng, img, boxes, masks)
        scale = resizing.rescale_column if options.keep_ratio else resizing.resize_column
    else:
        scale = resizing.rescale_column_test if options.keep_ratio else resizing.resize_column_test
    columns = scale(img, image.shape[:2], boxes, box[:, 4], box[:, 5], masks, config=options)
    columns = imnormalize_column(*columns)
    if is_training and rng.random() < options.flip_ratio:
        columns = flip_column(*columns)
    return transpose_column(*pad_to_max(*columns, len(box), config=options), config=options)


def _objects(box: Array, mask: Array | bytes, mask_shape: Array) -> tuple[Array, Array]:
    """The annotations and masks of a stored row, less the placeholder."""
    box = np.reshape(box, (-1, 6))
    flat = np.frombuffer(mask if isinstance(mask, bytes) else mask.tobytes(), np.uint8)
    shape = tuple(map(int, mask_shape))
    if len(shape) != 3 or shape[0] != len(box) or np.prod(shape) != flat.size:
        raise DataError(
            f"{len(box)} annotations and {flat.size:,} bytes of masks do not fit mask_shape {list(shape)}",
            "Give one mask for each annotation, with a byte for each pixel.",
        )
    count = 0 if box.tolist() == [list(PLACEHOLDER)] else len(box)
    return box[:count], flat.reshape(shape)[:count]


@functools.lru_cache(maxsize=4096)
def _warn_of_rounding_once(height: int, width: int, dtype: str) -> None:
    settings.warn_of_rounding([(height, width)], dtype)
