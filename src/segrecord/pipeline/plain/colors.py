"""The changes of color and the filters, on uint8 RGB [H, W, 3]."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import mmcv
import numpy as np

from segrecord.pipeline.plan import Filter, Recolor
from segrecord.pipeline.steps.blur import BoxBlur
from segrecord.pipeline.steps.hsv import HsvGains
from segrecord.pipeline.steps.photometric import Distortion
from segrecord.pipeline.steps.ssd_color import SsdChanges


def photometric_distortion(image: np.ndarray, distortion: Distortion) -> np.ndarray:
    changes = distortion.changes
    before, after = changes.contrasts()
    bgr = (mmcv.rgb2bgr(image).astype(np.float32) + changes.brightness) * before
    if changes.saturation != 1 or changes.hue:
        hsv = mmcv.bgr2hsv(bgr)
        hsv[..., 0] = (hsv[..., 0] + changes.hue) % 360
        hsv[..., 1] *= changes.saturation
        bgr = mmcv.hsv2bgr(hsv)
    return np.rint(mmcv.bgr2rgb(bgr * after)[..., distortion.order]).clip(0, 255).astype(np.uint8)


def ssd_color(image: np.ndarray, ssd: SsdChanges) -> np.ndarray:
    changes = ssd.changes
    before, after = changes.contrasts()
    image = _linear(_linear(image, 1, changes.brightness), before)
    if changes.saturation != 1 or round(changes.hue) % 180:
        hue, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
        image = _to_rgb(hue.astype(int) + round(changes.hue), _linear(saturation, changes.saturation), value)
    return _linear(image, after)


def hsv_gains(image: np.ndarray, gains: HsvGains) -> np.ndarray:
    hue, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    hue = np.floor(hue.astype(np.float32) * np.float32(gains.hue))
    return _to_rgb(hue, _linear(saturation, gains.saturation), _linear(value, gains.value))


_CHANGES: dict[type, Callable[[np.ndarray, Any], np.ndarray]] = {
    Distortion: photometric_distortion,
    SsdChanges: ssd_color,
    HsvGains: hsv_gains,
}


def recolor(image: np.ndarray, changes: Sequence[Recolor]) -> np.ndarray:
    for change in changes:
        image = _CHANGES[type(change)](np.ascontiguousarray(image), change)
    return image


def apply_filter(image: np.ndarray, function: Filter) -> np.ndarray:
    image = np.ascontiguousarray(image)
    return (
        cv2.blur(image, (function.size, function.size)) if isinstance(function, BoxBlur) else function(image)
    )


def _linear(values: np.ndarray, gain: float, bias: float = 0.0) -> np.ndarray:
    return (values.astype(np.float32) * np.float32(gain) + np.float32(bias)).clip(0, 255).astype(np.uint8)


def _to_rgb(hue: np.ndarray, saturation: np.ndarray, value: np.ndarray) -> np.ndarray:
    """From OpenCV's bytes. In floats, because with bytes it rounds some pixels and truncates the others."""
    hsv = np.dstack([hue % 180 * 2, saturation / 255, value]).astype(np.float32)
    return np.rint(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)).astype(np.uint8)
