"""Making 8-bit RGB of images that hold more: more than 8 bits per sample, or more than three bands."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from segrecord.config.conversion import ConvertOptions
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats import images

INSTALL_CODECS = "Run: pip install imagecodecs"

_INVERTED, _GRAY, _RGB, _CMYK = 0, 1, 2, 5  # TIFF's photometric interpretations
_INTERLEAVED, _PREMULTIPLIED = 1, 1  # its planar configuration, and its kind of alpha
_BLOCK_ROWS = 256  # that are scaled at a time, to bound memory

# Heuristics for the warning `dim-image`. They change no pixel.
_DIM = 2**14  # A 16-bit image that stays below this shows at under a quarter of its brightness.
_HOT_PIXELS = 0.001  # the share of values that may be brighter in a dim image
_BLACK = 4  # An image that stays below this, of 255, looks black.


class ReducedTiff(NamedTuple):
    """A TIFF that held more than 8-bit RGB."""

    pixels: np.ndarray  # uint8 [H, W, 3], upright
    probe: images.Probe
    high_bytes_only: bool  # No bands were chosen and no white level applied, so reading could do the same.


def reduce_tiff(data: bytes, options: ConvertOptions, report: Report) -> ReducedTiff | None:
    """None for a TIFF that is left to Pillow, as is any of at most 8 bits with no bands to choose.

    Raises `BadItem` or ValueError.
    """
    with images.open_tiff(data) as all_pages:
        first = all_pages[0]
        stacked = first.samplesperpixel == 1 and first.photometric == _GRAY
        pages = [page for page in all_pages if page.shape == first.shape] if stacked else [first]
        chosen = _choose_bands(first, len(pages), options, report)
        fits_bytes = first.dtype is None or first.dtype in (np.uint8, bool)
        if not chosen and (fits_bytes or first.photometric not in (_INVERTED, _GRAY, _RGB)):
            return None
        bands = chosen or ((1, 2, 3) if first.photometric == _RGB else (1,))
        if first.samplesperpixel == 1:
            planes = {band: images.page_values(pages[band - 1]) for band in set(bands)}
            values = np.dstack([planes[band] for band in bands])
        else:
            values = images.page_values(first, [band - 1 for band in bands])
        probe = images.probe_page(first)
    pixels = to_bytes(values, options.white_level, report)
    high_bytes_only = not chosen and options.white_level is None
    if high_bytes_only and _is_premultiplied_rgba(first):
        return None  # Pillow divides the colors by alpha, as it does at 8 bits.
    if first.photometric == _INVERTED:
        pixels = ~pixels
    return ReducedTiff(pixels, probe, high_bytes_only)


def _is_premultiplied_rgba(page: Any) -> bool:
    return (
        page.photometric == _RGB and page.planarconfig == _INTERLEAVED and _PREMULTIPLIED in page.extrasamples
    )


def _choose_bands(page: Any, pages: int, options: ConvertOptions, report: Report) -> tuple[int, ...] | None:
    """The bands, from 1, for red, green and blue. None where the file is plain gray, RGB or CMYK."""
    count = max(page.samplesperpixel, pages)
    colors = count - sum(map(bool, page.extrasamples))  # The others are alpha.
    if options.bands and (count > 2 or colors == 2):
        if max(options.bands) > count:
            cause = f"it has {count} bands, and no band {max(options.bands)}"
            raise BadItem(Kind.BAD_IMAGE, cause, remedy=f"Give --bands three numbers from 1 to {count}.")
        return options.bands
    if pages > 1:
        report.add(Kind.EXTRA_BANDS, f"it is a stack of {pages} pages, and only the first was taken")
        return None
    if page.photometric == _CMYK or count < 2 or (count == 2 and colors == 1):
        return None
    if page.photometric != _GRAY:
        if count == 3 or (count == 4 and (colors == 3 or not page.extrasamples)):
            return None
        report.add(Kind.EXTRA_BANDS, f"it has {count} bands, and the three that it marks as RGB were taken")
    elif count != 3:
        cause = f"it has {count} bands, and which of them are red, green and blue is unknown"
        raise BadItem(Kind.BAD_IMAGE, cause, remedy=Kind.EXTRA_BANDS.remedy)
    return 1, 2, 3


def check_range(values: np.ndarray, report: Report) -> None:
    """Where no white level is given: refuse a type that has no natural one, and warn of a dim image."""
    if values.dtype.kind != "u" or values.itemsize > 2:
        cause = "it holds signed, 32-bit or floating-point values, and which of them is white is unknown"
        raise BadItem(Kind.BAD_IMAGE, cause, remedy=Kind.DIM_IMAGE.remedy)
    if values.itemsize == 1:
        return
    # Neither a few hot pixels nor an area of 65,535, which stands for no data, makes an image bright.
    dim = values < _DIM
    bright = values.size - np.count_nonzero(dim) - np.count_nonzero(values == 65535)
    if bright <= _HOT_PIXELS * values.size and (brightest := int(values.max(initial=0, where=dim))):
        cause = f"its brightest value, outliers aside, is {brightest:,} of 65,535, so it looks dark or black"
        report.add(Kind.DIM_IMAGE, cause)


def to_bytes(values: np.ndarray, white_level: float | None, report: Report) -> np.ndarray:
    """uint8 [H, W, 3], from [H, W, 1 or 3] of any type."""
    pixels = np.empty((*values.shape[:2], 3), np.uint8)
    if values.dtype == np.uint8 or white_level is None:
        check_range(values, report)
        pixels[:] = values if values.itemsize == 1 else values >> 8
        return pixels
    brightest, clipped = 0.0, 0
    for top in range(0, len(values), _BLOCK_ROWS):
        block = np.nan_to_num(values[top : top + _BLOCK_ROWS].astype(np.float64))
        brightest, clipped = max(brightest, block.max()), clipped + np.count_nonzero(block > white_level)
        pixels[top : top + _BLOCK_ROWS] = np.rint(block.clip(0, white_level) * (255 / white_level))
    if 0 < brightest < _BLACK * white_level / 255 or 2 * clipped > values.size:
        looks = "mostly white" if clipped else "black"
        report.add(Kind.DIM_IMAGE, f"its values reach {brightest:g}, so at this white level it looks {looks}")
    return pixels
