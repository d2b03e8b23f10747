"""Reducing an image of more bands or bits to the 8-bit RGB that records hold, and telling what that loses."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segrecord.config.conversion import ConvertOptions
from segrecord.core.errors import DataError, Stop
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats import images

_INVERTED, _GRAY, _RGB, _CMYK = 0, 1, 2, 5  # TIFF's photometric interpretations
_MASK_PAGE = 4  # the flag of a page that only says which pixels have data
_MOST_PAGES = 4096  # that are looked at
_BLOCK_ROWS = 256  # that are scaled at a time, to bound memory
_MOST_SAMPLED = 2**20  # pixels that a heuristic looks at

_HOT_PIXELS = 0.001  # the share of values that may lie above a proposed white level
_NO_DATA, _ABSURD = (2**15 - 1, 2**16 - 1), 2**31 - 1  # Such values say nothing of how bright the rest is.
_BLACK, _OPAQUE = 4, 240  # of 255


@dataclass(frozen=True)
class Bands:
    """An image's values. A TIFF's pages are further bands."""

    count: int
    read: Callable[[int], np.ndarray]  # from a band's number, counted from 1, to its [H, W] values
    alpha: bool = False  # The bands are red, green, blue, and one that is marked as alpha.
    is_rgb: bool = False  # The first three are known to be red, green and blue.
    pages: int = 1
    inverted: bool = False  # Zero is white.

    @classmethod
    def of_array(cls, values: np.ndarray, alpha: bool) -> Bands:
        """From [H, W] or [H, W, bands]. Gray with alpha counts as RGBA."""
        values = np.atleast_3d(values)
        order = (0, 0, 0, 1) if alpha and values.shape[2] == 2 else range(values.shape[2])
        return cls(len(order), lambda band: values[..., order[band - 1]], alpha, len(order) in (3, 4))

    @classmethod
    def of_tiff(cls, all_pages: Sequence[Any]) -> Bands | None:
        """None for a file that is left to Pillow: one picture of 8 bits, in a palette or in CMYK."""
        first, samples = all_pages[0], all_pages[0].samplesperpixel
        looked_at = itertools.islice(all_pages, _MOST_PAGES)
        # Pages of another size are thumbnails and overviews.
        pages = [
            page for page in looked_at if page.shape == first.shape and not page.subfiletype & _MASK_PAGE
        ]
        pages = pages or [first]
        colors = {_INVERTED: 1, _GRAY: 1, _RGB: 3, _CMYK: 4}.get(first.photometric, min(samples, 3))
        alpha = len(pages) == 1 and samples == colors + 1 and any(first.extrasamples)
        is_picture = len(pages) == 1 and samples == colors + alpha
        fits_bytes = first.dtype is None or first.dtype in (np.uint8, bool)
        if is_picture and (fits_bytes or first.photometric not in (_INVERTED, _GRAY, _RGB)):
            return None
        order = (0, 0, 0, 1) if alpha and samples == 2 else range(samples * len(pages))
        values_of = functools.lru_cache(1)(lambda page: np.atleast_3d(images.page_values(pages[page])))

        def read(band: int) -> np.ndarray:
            page, sample = divmod(order[band - 1], samples)
            return values_of(page)[..., sample]

        return cls(len(order), read, alpha, colors == 3, len(pages), first.photometric == _INVERTED)


@dataclass
class Loss:
    """What 8-bit RGB cannot hold of an image, where no option has said how to reduce it."""

    causes: list[str] = field(default_factory=list)
    bands: Mapping[str, str] = field(default_factory=dict)  # each value to offer for --bands, and its meaning
    white: float | None = None  # the value to offer for --white-level
    negative: bool = False  # Many values are below zero, so no white level suits them.
    has_usual_reading: bool = True  # Image viewers and OpenCV agree on a picture.

    @property
    def cause(self) -> str:
        return f"{', and '.join(self.causes)}, but records hold 8-bit RGB"

    @property
    def readings(self) -> dict[str, str]:
        """Each reading has all the flags that it needs."""
        choices = {f"--bands {bands}": meaning for bands, meaning in self.bands.items()}
        if self.white is None:
            return choices
        level, scale = f"--white-level {self.white:.12g}", f"0 to {self.white:.12g} become 0 to 255"
        both = {f"{flag} {level}": f"{meaning}, and {scale}" for flag, meaning in choices.items()}
        return both or {level: scale}

    def error(self, file: Path, item: str, others: str = "") -> DataError:
        """`others` is a remark on the rest of the set."""
        if self.negative:
            return DataError(
                f"{self.cause}. Many values are below zero, and any --white-level would make those black",
                "Scale the images to 8 bits yourself. segrecord.write takes arrays.",
                file=file,
                item=item,
            )
        return Stop(f"{self.cause}{others}", self.readings, file=file, item=item)


class Reduced(NamedTuple):
    pixels: np.ndarray  # uint8 [H, W, 3]; despite a loss, the first bands and the high byte
    loss: Loss | None
    by_options: bool  # Bands were chosen or a white level applied, which reading the file would not do.


def reduce(bands: Bands, options: ConvertOptions, report: Report) -> Reduced:
    """Raises `BadItem` for a chosen band that the image lacks."""
    loss, chosen = Loss(), options.bands if bands.count > 1 else None
    if chosen and max(chosen) > bands.count:
        cause = f"it has {bands.count} bands, and no band {max(chosen)}"
        raise BadItem(Kind.BAD_IMAGE, cause, remedy=f"Give --bands three numbers from 1 to {bands.count}.")
    numbers = chosen or _usual_bands(bands, loss)
    values = np.dstack([bands.read(number) for number in numbers])
    values = values * np.uint8(255) if values.dtype == bool else values
    scaled = values.dtype != np.uint8 and options.white_level is not None
    pixels = np.empty((*values.shape[:2], 3), np.uint8)
    if values.dtype == np.uint8:
        pixels[:] = values
    elif options.white_level:
        _scale(values, options.white_level, pixels, report)
    else:
        _keep_high_bytes(values, pixels, loss)
    if loss.white is not None and loss.bands:  # The level must suit whichever bands are then chosen.
        offered = {int(number) for flag in loss.bands for number in flag.split(",")}
        loss.white = _white_level(np.dstack([_sample(bands.read(number)) for number in sorted(offered)]))
    by_options = scaled or (chosen is not None and not (bands.is_rgb and chosen == (1, 2, 3)))
    return Reduced(~pixels if bands.inverted else pixels, loss if loss.causes else None, by_options)


def _usual_bands(bands: Bands, loss: Loss) -> tuple[int, ...]:
    """The bands that a viewer shows. It notes in `loss` if the others hold anything."""
    if bands.count == 1 or (bands.count == 3 and bands.pages == 1):
        return tuple(range(1, bands.count + 1))
    if bands.alpha:
        if _holds_a_picture(bands):
            loss.causes.append("its alpha band holds a picture and not transparency")
            loss.bands = {"1,2,3": "alpha is left out", "4,4,4": "alpha alone is the image"}
        return 1, 2, 3
    if bands.is_rgb and bands.count == 4 and (fourth := bands.read(4)).min() == fourth.max():
        return 1, 2, 3  # Some programs write an opaque alpha, and do not mark it.
    loss.causes.append(f"it has {bands.pages} pages" if bands.pages > 1 else f"it has {bands.count} bands")
    loss.has_usual_reading = bands.is_rgb or bands.pages > 1
    if bands.count == 2:
        loss.bands = {"1,1,1": "band 1 is gray", "1,2,2": "band 1 is red, and band 2 green and blue"}
    else:
        loss.bands = {"1,2,3": f"these of its {bands.count} bands, or any others, are red, green and blue"}
    return (1, 2, 3) if bands.is_rgb else (1,)


def _holds_a_picture(bands: Bands) -> bool:
    """A heuristic. Alpha is a picture, such as depth or infrared, and not transparency, if:

    1. most pixels are neither clear nor opaque, and they have many levels; or
    2. it varies, while the colors do not.

    It takes a photograph that fades out from one side to the other for such a picture too.
    """
    alpha = _sample(bands.read(4))
    if alpha.min() == alpha.max():
        return False
    opaque = np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else max(alpha.max(), 1)
    between = alpha[(alpha > 0) & (alpha < opaque * _OPAQUE / 255)]
    if 2 * between.size > alpha.size and len(np.unique(between)) > 8:
        return True
    return all(color.min() == color.max() for color in map(bands.read, (1, 2, 3)))


def _sample(values: np.ndarray) -> np.ndarray:
    step = math.ceil(math.sqrt(values.shape[0] * values.shape[1] / _MOST_SAMPLED))
    return values[::step, ::step]


def _keep_high_bytes(values: np.ndarray, pixels: np.ndarray, loss: Loss) -> None:
    """Nothing is lost where each 16-bit value is one byte twice, as in an 8-bit image that was widened."""
    if values.dtype.kind == "u" and values.itemsize == 2:
        pixels[:] = values >> 8
        if (values.astype(np.uint8) == pixels).all():
            return
        loss.causes.append("its values have 16 bits")
    else:
        kind = {"f": "floating-point", "i": "signed"}.get(values.dtype.kind, "unsigned")
        loss.causes.append(f"its values are {8 * values.itemsize}-bit {kind} numbers")
        loss.has_usual_reading = False
    sample = _sample(values)
    loss.white = _white_level(sample)
    below = sample[sample < 0]  # One value over a large area stands for no data.
    loss.negative = 5 * below.size > sample.size and len(np.unique(below)) > 8


def _white_level(values: np.ndarray) -> float:
    """The top of the usual range that holds the values, outliers aside: 1, or that of 8, 10, 12... bits."""
    counted = values.astype(np.float64).ravel()
    counted = counted[(np.abs(counted) < _ABSURD) & ~np.isin(counted, _NO_DATA)]
    top = float(np.quantile(counted, 1 - _HOT_PIXELS)) if counted.size else max(_NO_DATA)
    if values.dtype.kind == "f" and top <= 1:
        return 1
    if top < 64 and values.dtype.kind == "f":  # 255 would leave these nearly black.
        return math.ceil(top)
    bits = max(math.ceil(top).bit_length(), 8)
    return min(
        2 ** (bits + bits % 2) - 1, np.iinfo(values.dtype).max if values.dtype.kind != "f" else math.inf
    )


def _scale(values: np.ndarray, white_level: float, pixels: np.ndarray, report: Report) -> None:
    brightest, clipped = 0.0, 0
    for top in range(0, len(values), _BLOCK_ROWS):
        block = np.nan_to_num(values[top : top + _BLOCK_ROWS].astype(np.float64))
        brightest, clipped = max(brightest, block.max()), clipped + np.count_nonzero(block > white_level)
        pixels[top : top + _BLOCK_ROWS] = np.rint(block.clip(0, white_level) * (255 / white_level))
    if 0 < brightest < _BLACK * white_level / 255 or 2 * clipped > values.size:
        looks = "mostly white" if clipped else "black"
        report.add(Kind.DIM_IMAGE, f"its values reach {brightest:g}, so at this white level it looks {looks}")
