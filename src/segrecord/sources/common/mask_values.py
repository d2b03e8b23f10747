"""Which values a whole set of masks holds, where their meaning depends on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from segrecord.core.regions import Regions
from segrecord.sources.common.label_files import WHITES, has_colors, is_jpeg, label_pixels, open_mask, scan

BLACK_AND_WHITE = frozenset({0, *WHITES})
DARKEST_VISIBLE = 32

_EXAMPLES = 5


@dataclass
class MaskValues:
    """What some masks hold. A JPEG counts as black and white, and is checked when it is converted."""

    values: set[int] = field(default_factory=set)
    solid: set[int] = field(default_factory=set)  # those that fill an area, and not only an edge
    colored: bool = False
    jpeg: bool = False
    one_bit: bool = False  # Its values count as 0 and 255.
    white_files: list[Path] = field(default_factory=list)  # the first few that hold only black and white
    white_count: int = 0

    def add(self, path: Path, other: MaskValues) -> None:
        self.values |= other.values
        self.solid |= other.solid
        self.colored |= other.colored
        self.jpeg |= other.jpeg
        self.one_bit |= other.one_bit
        if other.is_black_and_white and not other.one_bit:
            self.white_count += 1
            self.white_files = [*self.white_files, path][:_EXAMPLES]

    @property
    def is_black_and_white(self) -> bool:
        """Whether white is the only label, so that it must be the object and not "ignore"."""
        return not self.exceed() and bool(self.values & WHITES)

    def exceed(self, values: AbstractSet[int] = BLACK_AND_WHITE) -> bool:
        """Whether there is anything but these values."""
        return self.colored or not self.values <= values

    @property
    def is_smoothed(self) -> bool:
        """Whether most grays lie only along edges, or many lie close to white."""
        grays = self.values - BLACK_AND_WHITE
        thin = grays - self.solid
        if self.solid and len(thin) > max(1, len(grays) / 2) and max(thin) >= DARKEST_VISIBLE:
            return True
        return max(self.values, default=0) == 255 and len(grays.intersection(range(240, 255))) > 3


def survey(
    paths: Sequence[Path], by_color: bool, enough: Callable[[MaskValues], bool] = lambda found: False
) -> MaskValues:
    """The values of all these files, or of as many as are `enough`."""
    found = MaskValues()
    for path, values in scan(partial(_values, by_color), paths):
        found.add(path, values)
        if enough(found):
            break
    return found


def flat_areas(pixels: np.ndarray, side: int = 3, tolerance: int = 0) -> np.ndarray:
    """Where the square around a pixel holds one value."""
    import cv2  # It takes a moment to load, and few conversions need it.

    if min(pixels.shape) < side:
        return np.zeros(pixels.shape, bool)
    numbers = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
    square = np.ones((side, side), np.uint8)
    return cv2.morphologyEx(np.ascontiguousarray(numbers), cv2.MORPH_GRADIENT, square) <= tolerance


def _values(by_color: bool, path: Path) -> MaskValues:
    if is_jpeg(open_mask(path, load=False)):
        return MaskValues({0, 255}, {0, 255}, jpeg=True)
    pixels = label_pixels(open_mask(path), path, by_color)
    if has_colors(pixels):
        return MaskValues(colored=True)
    pixels = pixels[..., 0] if pixels.ndim == 3 else pixels
    values = set(Regions(pixels * np.uint8(255) if pixels.dtype == bool else pixels).ids)
    if max(values - WHITES, default=0) < DARKEST_VISIBLE:
        return MaskValues(values, values, one_bit=pixels.dtype == bool)
    inner = pixels[flat_areas(pixels)]
    return MaskValues(values, set(Regions(inner).ids) if inner.size else set())
