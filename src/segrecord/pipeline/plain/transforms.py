"""The operations on whole arrays. Images are uint8 RGB [H, W, 3], and a size is (width, height)."""

from __future__ import annotations

from collections.abc import Sequence

import mmcv
import numpy as np

from segrecord.pipeline.plan import Interpolation

_MMCV_NAMES = {"linear": "bilinear", "cubic": "bicubic", "area": "area"}


def rescale(image: np.ndarray, size: tuple[int, int], interpolation: Interpolation) -> np.ndarray:
    return mmcv.imresize(image, size, interpolation=_MMCV_NAMES[interpolation], backend="cv2")


def flip(image: np.ndarray, horizontally: bool, vertically: bool) -> np.ndarray:
    image = mmcv.imflip(image, "horizontal") if horizontally else image
    return mmcv.imflip(image, "vertical") if vertically else image


def crop_and_pad(image: np.ndarray, left: int, top: int, size: tuple[int, int]) -> np.ndarray:
    """The image with its corner at (left, top) of a black canvas, which it must overlap."""
    (width, height), x0, y0 = size, max(left, 0), max(top, 0)
    image = np.ascontiguousarray(image[y0 - top : height - top, x0 - left : width - left])
    return mmcv.impad(image, padding=(x0, y0, width - x0 - image.shape[1], height - y0 - len(image)))


def warp(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The image's colors at some points, mixed from the four pixels around each.

    `cv2.warpAffine` would round the points to 1/32 of a pixel, which changes a sharp edge by several levels.
    """
    height, width = image.shape[:2]
    x, y = np.clip(x - 0.5, 0, width - 1), np.clip(y - 0.5, 0, height - 1)
    left, top = x.astype(int), y.astype(int)
    right, bottom = np.minimum(left + 1, width - 1), np.minimum(top + 1, height - 1)
    across, down = (x - left)[..., None], (y - top)[..., None]
    upper = image[top, left] * (1 - across) + image[top, right] * across
    lower = image[bottom, left] * (1 - across) + image[bottom, right] * across
    return np.rint(upper * (1 - down) + lower * down).astype(np.uint8)


def sample_nearest(array: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The pixels of an image, a mask or a label map in which some points lie."""
    height, width = array.shape[:2]
    return array[np.clip(y, 0, height - 1).astype(int), np.clip(x, 0, width - 1).astype(int)]


def mix_up(image: np.ndarray, other: np.ndarray, share: float) -> np.ndarray:
    return np.rint(image * share + other * (1 - share)).astype(np.uint8)


def normalize(image: np.ndarray, mean: Sequence[float], std: Sequence[float]) -> np.ndarray:
    return (image - np.array(mean, np.float32)) * (1 / np.array(std)).astype(np.float32)


def transpose(image: np.ndarray, dtype: str) -> np.ndarray:
    """From [H, W, 3] to [3, H, W], in float16 or another type."""
    return image.transpose(2, 0, 1).astype(dtype)


def pad_to_max_instances(values: np.ndarray, max_instances: int, filler: int = 0) -> np.ndarray:
    margins = [(0, max_instances - len(values))] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values, margins, constant_values=filler)
