"""What an image's pixels are made of: how many bands, of which type, and which values they take."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

if TYPE_CHECKING:  # A config has `Bands`, and `--help` must not wait for NumPy.
    import numpy as np

# No measurement is this large, and programs write such values for no data: GDAL -3.4e38, netCDF 9.97e36.
LARGEST_VALUE = 1e30


class Bands(NamedTuple):
    """The bands of every image of a split. Three of uint8 are taken for red, green and blue."""

    number: int
    dtype: str  # NumPy's name

    @classmethod
    def of(cls, pixels: np.ndarray) -> Bands:
        """From [H, W, bands]."""
        return cls(pixels.shape[2], pixels.dtype.name)

    @property
    def pixel_bytes(self) -> int:
        return self.number * int(self.dtype.lstrip(string.ascii_lowercase)) // 8

    @property
    def largest(self) -> int:
        """Of the values of a type of whole numbers."""
        return 2 ** (8 * self.pixel_bytes // self.number - self.dtype.startswith("int")) - 1

    def __str__(self) -> str:
        return "8-bit RGB" if self == RGB else f"{self.number} band{'s' * (self.number > 1)} of {self.dtype}"


RGB = Bands(3, "uint8")


def has_data(values: np.ndarray, no_data: float = math.nan) -> np.ndarray:
    """False where one band's values are NaN, past `LARGEST_VALUE`, or the band's own value for no data."""
    usable = abs(values) <= LARGEST_VALUE if values.dtype.kind == "f" else values == values
    return usable if math.isnan(no_data) else usable & (values != no_data)


class BandStatistics(msgspec.Struct, frozen=True):
    """Of the pixels of one band that have data. Statistics add up: `a + b` is that of the pixels of both."""

    pixels: int = 0
    mean: float = 0.0
    std: float = 0.0
    min: float = 0.0
    max: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray) -> BandStatistics:
        if not values.size:
            return cls()
        spread = values.astype("float64")
        mean = float(spread.mean())
        spread -= mean
        spread *= spread
        std = math.sqrt(spread.mean())
        return cls(values.size, mean, std, float(values.min()), float(values.max()))

    def __add__(self, other: BandStatistics) -> BandStatistics:
        """By Chan's formula, which stays exact where the mean is far larger than the std."""
        if not (self.pixels and other.pixels):
            return self if self.pixels else other
        pixels, gap = self.pixels + other.pixels, other.mean - self.mean
        share = other.pixels / pixels
        variance = (1 - share) * self.std**2 + share * other.std**2 + share * (1 - share) * gap**2
        extremes = min(self.min, other.min), max(self.max, other.max)
        return BandStatistics(pixels, self.mean + share * gap, math.sqrt(variance), *extremes)


def added(one: Sequence[BandStatistics], other: Sequence[BandStatistics]) -> list[BandStatistics]:
    """Band by band. An empty list stands for no images."""
    return [a + b for a, b in zip(one, other)] if one and other else list(one or other)


class BandSource(msgspec.Struct, frozen=True):
    """How files became the stored bands. Other splits, and loose images for a model, must be read alike."""

    options: dict[str, Any] = {}  # see `ConvertOptions.for_pixels`
    stack: list[Bands] = []  # of each file of an image, if it has several
    places: list[str] = []  # the pattern or the folder's name of each of those

    def difference(self, other: BandSource) -> str:
        """A phrase such as "--bands 3,2,1, and not --bands 1,2,3", or nothing if the bands are alike."""
        for name in sorted({*self.options, *other.options}):
            ours, theirs = (_flag(name, source.options.get(name)) for source in (self, other))
            if ours != theirs:
                return f"{ours}, and not {theirs}"
        if self.stack and other.stack and self.stack != other.stack:
            ours, theirs = (" + ".join(map(str, source.stack)) for source in (self, other))
            return f"a stack of {ours}, and not of {theirs}"
        if self.places != other.places and sorted(self.places) == sorted(other.places):
            return f"the --images in the order {', '.join(self.places)}"
        return ""


def _flag(name: str, value: Any) -> str:
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, (list, tuple)):
        return f"{flag} {','.join(map(str, value))}"
    if value in (None, "none"):
        return f"{flag} none" if value else f"the default of {flag}"
    return f"{flag} {float(value):.12g}"
