"""The column functions that bring a sample to the size of the canvas. `columns` describes the six columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from segrecord.dropins.maskrcnn import settings
from segrecord.dropins.maskrcnn.augmentations import Array
from segrecord.dropins.maskrcnn.settings import Preprocessing

Columns = tuple[Array, Any, Array, Array, Array, Array]


def rescale_with_tuple(img: Array, scale: Sequence[int]) -> tuple[Array, float]:
    """The image with its long and its short side within those of `scale`, and the factor to that size."""
    factor = min(max(scale) / max(img.shape[:2]), min(scale) / min(img.shape[:2]))
    return _resized(img, *_scaled_size(img, factor)), factor


def rescale_with_factor(img: Array, scale_factor: float) -> Array:
    """A mask [H, W] at a multiple of its size, sampled at the centres of the new pixels."""
    rows, columns = _centres(img.shape, _scaled_size(img, scale_factor))
    return img[rows][:, columns]


def rescale_column(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    config: Any = None,
) -> Columns:
    """Fit the canvas in the image's own proportions, and pad at the right and the bottom."""
    options = settings.read(Preprocessing, config)
    scaled = _fitted(img, options)
    boxes, masks = _resized_objects(gt_bboxes, gt_mask, img.shape, scaled.shape)
    below, beside = options.img_height - scaled.shape[0], options.img_width - scaled.shape[1]
    masks = np.pad(masks, ((0, 0), (0, below), (0, beside)))
    return _padded(scaled, options), _canvas_shape(options), boxes, gt_label, gt_num, masks


def rescale_column_test(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    config: Any = None,
) -> Columns:
    """As `rescale_column`, for the image alone. The scale is appended to the shape, for y and for x."""
    options = settings.read(Preprocessing, config)
    factor = options.fit(*img.shape[:2])
    shape = np.array([*img_shape, factor, factor], np.float32)
    return _padded(_fitted(img, options), options), shape, gt_bboxes, gt_label, gt_num, gt_mask


def resize_column(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    config: Any = None,
) -> Columns:
    """Stretch to the canvas."""
    options = settings.read(Preprocessing, config)
    scaled = _resized(img, options.img_height, options.img_width)
    boxes, masks = _resized_objects(gt_bboxes, gt_mask, img.shape, scaled.shape)
    return scaled, _canvas_shape(options), boxes, gt_label, gt_num, masks


def resize_column_test(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    config: Any = None,
) -> Columns:
    """As `resize_column`, for the image alone. The scale is appended to the shape, for y and for x."""
    options = settings.read(Preprocessing, config)
    height, width = options.img_height, options.img_width
    shape = np.array([*img_shape, height / img.shape[0], width / img.shape[1]], np.float32)
    return _resized(img, height, width), shape, gt_bboxes, gt_label, gt_num, gt_mask


def impad_to_multiple_column(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    config: Any = None,
) -> Columns:
    """Pad the image to the canvas, as float32."""
    img = _padded(img, settings.read(Preprocessing, config)).astype(np.float32)
    return img, img_shape, gt_bboxes, gt_label, gt_num, gt_mask


def _resized(img: Array, height: int, width: int) -> Array:
    import mmcv

    return mmcv.imresize(img, (width, height))


def _fitted(img: Array, options: Preprocessing) -> Array:
    return _resized(img, *_scaled_size(img, options.fit(*img.shape[:2])))


def _scaled_size(img: Array, factor: float) -> tuple[int, ...]:
    return tuple(max(int(side * float(factor) + 0.5), 1) for side in img.shape[:2])


def _centres(old: tuple[int, ...], new: tuple[int, ...]) -> list[Array]:
    """The old rows and columns in which the centres of the new pixels lie."""
    return [(2 * np.arange(new[axis]) + 1) * old[axis] // (2 * new[axis]) for axis in (0, 1)]


def _padded(img: Array, options: Preprocessing) -> Array:
    import mmcv

    return mmcv.impad(img, shape=(options.img_height, options.img_width))


def _resized_objects(
    boxes: Array, masks: Array, old: tuple[int, ...], new: tuple[int, ...]
) -> tuple[Array, Array]:
    """Boxes scale as the image does, and masks are sampled at the centres of its new pixels."""
    rows, columns = _centres(old, new)
    before, after = np.array([old[1], old[0]] * 2), np.array([new[1], new[0]] * 2)
    return np.clip(boxes * (after / before), 0, after), masks[:, rows][:, :, columns]


def _canvas_shape(options: Preprocessing) -> Array:
    return np.array([options.img_height, options.img_width, 1], np.float32)
