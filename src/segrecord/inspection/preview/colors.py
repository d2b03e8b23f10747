"""Each class's color, and the see-through layer that shows a frame's regions."""

from __future__ import annotations

import colorsys

import numpy as np
from PIL import Image

from segrecord.inspection.preview.regions import IGNORE, NOTHING, Frame

Color = tuple[int, int, int]

_GOLDEN = 0.618034  # Steps of this around the hue circle keep neighbouring labels far apart.
_HUES = 7  # After this many, hues come close to earlier ones, and the tone changes.
_TONES = ((0.58, 0.95), (0.8, 1.0), (0.55, 0.42), (0.42, 0.9))  # lightness and saturation
_DARKEST = 0.52
_GREY = (205, 208, 214)
_FILL, _STRIPE, _GAP, _OUTLINE = 105, 170, 35, 255  # opacities
_STRIPE_WIDTH = 5


def color_of(label: int) -> Color:
    """Light enough for black text."""
    if label == IGNORE:
        return _GREY
    shade = colorsys.hls_to_rgb((label * _GOLDEN + 0.92) % 1, *_TONES[label // _HUES % len(_TONES)])
    brightness = float(np.dot(shade, (0.299, 0.587, 0.114)))
    white = max(_DARKEST - brightness, 0) / (1 - brightness)
    red, green, blue = (round(255 * (each + (1 - each) * white)) for each in shade)
    return red, green, blue


def overlay(frame: Frame) -> Image.Image:
    """RGBA. Regions are tinted and outlined; crowds and ignore regions are striped."""
    owners = frame.owners
    colors = np.array([*(color_of(region.label) for region in frame.regions), (0, 0, 0)], np.uint8)
    striped = np.array([*(region.crowd or region.label == IGNORE for region in frame.regions), False])
    ys, xs = np.ogrid[: owners.shape[0], : owners.shape[1]]
    stripes = np.where((ys + xs) // _STRIPE_WIDTH % 3 == 0, _STRIPE, _GAP)
    opacity = np.where(striped[owners], stripes, _FILL)
    around = np.pad(owners, 2, "edge")
    for neighbours in (around[:-4, 2:-2], around[4:, 2:-2], around[2:-2, :-4], around[2:-2, 4:]):
        opacity[neighbours != owners] = _OUTLINE
    opacity[owners == NOTHING] = 0
    return Image.fromarray(np.dstack([colors[owners], opacity.astype(np.uint8)]))
