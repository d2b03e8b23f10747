"""Each class's color, and the see-through layer that shows a frame's regions."""

from __future__ import annotations

from functools import cache

import numpy as np
from PIL import Image

from segrecord.inspection.preview.regions import IGNORE, NOTHING, Picture

Rgb = tuple[int, int, int]

_COLORS = 256  # After this many labels, they repeat.
_DARKEST = 0.62  # the least lightness, so that black text can be read on any color
_CHROMA = 0.1, 0.25  # neither gray, which stands for ignore, nor glaring
_WEIGHTS = 0.5, 1, 1  # Lightness counts for less, since the image shows through.
# From linear RGB to Oklab, in which distances are close to what the eye sees. A cube root lies between them.
_TO_CONES = ((0.4122, 0.2119, 0.0883), (0.5363, 0.6807, 0.2817), (0.0514, 0.1074, 0.6300))
_TO_OKLAB = ((0.2105, 1.9780, 0.0259), (0.7936, -2.4286, 0.7828), (-0.0041, 0.4506, -0.8087))
_GRAY = (205, 208, 214)
_FILL, _STRIPE, _GAP, _OUTLINE = 105, 170, 35, 255  # opacities
_STRIPE_WIDTH = 5


def color_of(label: int) -> Rgb:
    return _GRAY if label == IGNORE else _palette()[label % _COLORS]


@cache
def _palette() -> list[Rgb]:
    """Each color is the one that differs most from all before it."""
    colors = np.indices((16, 16, 16)).reshape(3, -1).T * 17
    lab = np.cbrt((colors / 255) ** 2.2 @ _TO_CONES) @ _TO_OKLAB
    chroma = np.hypot(lab[:, 1], lab[:, 2])
    usable = (lab[:, 0] >= _DARKEST) & (_CHROMA[0] <= chroma) & (chroma <= _CHROMA[1])
    distances = usable * (1 + chroma)  # The most vivid comes first.
    palette = []
    for _ in range(_COLORS):
        best = distances.argmax()
        palette.append(tuple(colors[best].tolist()))
        distances = np.minimum(distances, np.linalg.norm((lab - lab[best]) * _WEIGHTS, axis=1))
    return palette


def overlay(frame: Picture) -> Image.Image:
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
