"""The two random transforms, on whole BGR arrays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

Array = np.ndarray


class PhotoMetricDistortion:
    """Brightness, contrast, saturation, hue and the order of channels: each changes half of the time."""

    def __init__(
        self,
        brightness_delta: float = 32,
        contrast_range: Sequence[float] = (0.5, 1.5),
        saturation_range: Sequence[float] = (0.5, 1.5),
        hue_delta: float = 18,
    ) -> None:
        self.brightness_delta, self.hue_delta = brightness_delta, hue_delta
        self.contrast_lower, self.contrast_upper = contrast_range
        self.saturation_lower, self.saturation_upper = saturation_range

    def __call__(
        self, img: Array, boxes: Array, labels: Array, *, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Array]:
        """The image comes back as float32, not clipped."""
        import mmcv

        random = np.random.default_rng(rng)

        def half_the_time(low: float, high: float, otherwise: float) -> float:
            return random.uniform(low, high) if random.random() < 0.5 else otherwise

        brightness = half_the_time(-self.brightness_delta, self.brightness_delta, 0)
        contrast = half_the_time(self.contrast_lower, self.contrast_upper, 1)
        before, after = (contrast, 1.0) if random.random() < 0.5 else (1.0, contrast)
        hsv = mmcv.bgr2hsv((img.astype(np.float32) + brightness) * before)
        hsv[..., 1] *= half_the_time(self.saturation_lower, self.saturation_upper, 1)
        hsv[..., 0] = (hsv[..., 0] + half_the_time(-self.hue_delta, self.hue_delta, 0)) % 360
        img = mmcv.hsv2bgr(hsv) * after
        return img[..., random.permutation(3)] if random.random() < 0.5 else img, boxes, labels


class Expand:
    """Half of the time, puts the image at a random place on a larger canvas of the color `mean`."""

    def __init__(
        self, mean: Sequence[float] = (0, 0, 0), to_rgb: bool = True, ratio_range: Sequence[float] = (1, 4)
    ) -> None:
        self.mean = mean[::-1] if to_rgb else mean
        self.min_ratio, self.max_ratio = ratio_range

    def __call__(
        self, img: Array, boxes: Array, labels: Array, mask: Array, *, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Array, Array]:
        img, boxes, mask = expand(self, 0.5, np.random.default_rng(rng), img, boxes, mask)
        return img, boxes, labels, mask


def expand(
    options: Expand, prob: float, rng: np.random.Generator, img: Array, boxes: Array, masks: Array
) -> tuple[Array, Array, Array]:
    """Draws what the fast path's step draws, so that one generator gives both the same sample."""
    chance, size, across, down = rng.random(4)
    if chance >= prob:
        return img, boxes, masks
    height, width, channels = img.shape
    ratio = options.min_ratio + size * (options.max_ratio - options.min_ratio)
    below, beside = int(height * ratio) - height, int(width * ratio) - width
    top, left = int(down * (below + 1)), int(across * (beside + 1))
    canvas = np.full((height + below, width + beside, channels), options.mean, img.dtype)
    canvas[top : top + height, left : left + width] = img
    masks = np.pad(masks, ((0, 0), (top, below - top), (left, beside - left)))
    return canvas, boxes + np.array([left, top, left, top], boxes.dtype), masks
