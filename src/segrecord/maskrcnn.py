"""A drop-in for the `src/dataset.py` of ModelZoo's Mask R-CNN. See docs/modelzoo.md.

Where that file reads its global config, these functions take `config=`: any object with the same attribute
names, read at each call. Where it draws from NumPy's global generator, they take `rng=`.
"""

from segrecord.dropins.maskrcnn.converter import data_to_mindrecord_byte_image
from segrecord.dropins.maskrcnn.dataset import create_maskrcnn_dataset
from segrecord.dropins.maskrcnn.reference import (
    Expand,
    PhotoMetricDistortion,
    annToMask,
    bbox_overlaps,
    create_coco_label,
    expand_column,
    flip_column,
    imnormalize_column,
    impad_to_multiple_column,
    pad_to_max,
    photo_crop_column,
    preprocess_fn,
    rescale_column,
    rescale_column_test,
    rescale_with_factor,
    rescale_with_tuple,
    resize_column,
    resize_column_test,
    transpose_column,
)
from segrecord.dropins.maskrcnn.settings import repair_config

__all__ = [
    "Expand",
    "PhotoMetricDistortion",
    "annToMask",
    "bbox_overlaps",
    "create_coco_label",
    "create_maskrcnn_dataset",
    "data_to_mindrecord_byte_image",
    "expand_column",
    "flip_column",
    "imnormalize_column",
    "impad_to_multiple_column",
    "pad_to_max",
    "photo_crop_column",
    "preprocess_fn",
    "repair_config",
    "rescale_column",
    "rescale_column_test",
    "rescale_with_factor",
    "rescale_with_tuple",
    "resize_column",
    "resize_column_test",
    "transpose_column",
]
