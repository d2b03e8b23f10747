"""Making 8-bit RGB of images that hold more: more bits to a value, or more bands than three."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from PIL import Image

from segrecord.config.conversion import ConvertOptions
from segrecord.core import image_files
from segrecord.core.limits import MAX_PIXELS
from segrecord.core.problems import BadItem, Kind, Report

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GREY, _RGB, _CMYK = 1, 2, 5  # TIFF's photometric interpretations
_MOST_BYTES = 8 * MAX_PIXELS  # of all the bands of one image
_DIM = 2**14  # A 16-bit image that stays below this shows at under a quarter of its brightness.
_BLOCK_ROWS = 256


def chosen_bands(data: bytes, options: ConvertOptions, report: Report) -> tuple[np.ndarray, int] | None:
    """Three bands of a TIFF, upright, as [H, W, 3] of its own type; and its EXIF code.

    None for a file that is not a TIFF, or that needs no choice. Raises `BadItem` or ValueError.
    """
    if not data.startswith(_TIFF_STARTS):
        return None
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            first: Any = file.pages[0]
            stacked = first.samplesperpixel == 1 and first.photometric == _GREY
            pages = [page for page in file.pages if page.shape == first.shape] if stacked else [first]
            bands = _choose(first, len(pages), options, report)
            return _read_bands(pages, bands) if bands else None
    except (BadItem, MemoryError, image_files.TooLarge):
        raise
    except Exception as error:  # tifffile raises many types on damaged files.
        if "imagecodecs" in str(error) or isinstance(error, ImportError):
            remedy = "Run: pip install imagecodecs"
            raise BadItem(
                Kind.BAD_IMAGE, f"its compression needs a further package ({error})", "", remedy
            ) from None
        raise ValueError(f"it is damaged or truncated ({error})") from error


def _choose(page: Any, pages: int, options: ConvertOptions, report: Report) -> tuple[int, ...] | None:
    count = max(page.samplesperpixel, pages)
    if options.bands and count > 2:
        if max(options.bands) > count:
            cause = f"it has {count} bands, and no band {max(options.bands)}"
            raise BadItem(Kind.BAD_IMAGE, cause, remedy=f"Give --bands three numbers from 1 to {count}.")
        return options.bands
    if pages > 1:
        report.add(Kind.EXTRA_BANDS, f"it is a stack of {pages} pages, and only the first was taken")
        return None
    colors = count - sum(map(bool, page.extrasamples))  # The others are alpha.
    if page.photometric == _CMYK or count < 2 or (count == 2 and colors == 1):
        return None
    if page.photometric != _GREY:
        if count == 3 or (count == 4 and (colors == 3 or not page.extrasamples)):
            return None
        report.add(Kind.EXTRA_BANDS, f"it has {count} bands, and the three that it marks as RGB were taken")
    elif count != 3:
        cause = f"it has {count} bands, and which of them are red, green and blue is unknown"
        raise BadItem(Kind.BAD_IMAGE, cause, remedy=Kind.EXTRA_BANDS.remedy)
    return 1, 2, 3


def _read_bands(pages: list[Any], bands: tuple[int, ...]) -> tuple[np.ndarray, int]:
    first = pages[0]
    if first.imagelength * first.imagewidth > MAX_PIXELS or first.nbytes > _MOST_BYTES:
        raise image_files.TooLarge
    if len(pages) > 1:
        planes = [pages[band - 1].asarray(maxworkers=1) for band in bands]
    else:
        values = first.asarray(maxworkers=1)
        planes = [values.take(band - 1, first.axes.index("S")) for band in bands]
    if planes[0].ndim != 2 or not planes[0].size:
        raise ValueError(f"its bands have the shape {planes[0].shape}")
    code = int(first.tags.valueof("Orientation", 1))
    code = code if 1 <= code <= 8 else 1
    return image_files.orient(np.dstack(planes), code), code


def is_deep(header: Image.Image) -> bool:
    """Whether a file that has not been loaded has more than 8 bits to a value."""
    # Pillow opens 16-bit color as "RGB" too, and only its raw mode tells. In a BMP, that is 16 bits a pixel.
    raw_mode = "".join(str(tile[3]) for tile in getattr(header, "tile", [])[:1])
    return header.mode[0] in "IF" or (";16" in raw_mode and header.format != "BMP" and header.mode != "CMYK")


def deep_values(data: bytes, loaded: Image.Image) -> np.ndarray:
    """[H, W, 1 or 3]: the values of such a file, of which Pillow keeps only the high byte in color."""
    if loaded.mode[0] in "IF":
        values = np.asarray(loaded)[..., None]
        return (
            values if loaded.format == "TIFF" or loaded.mode == "F" else values.astype(np.uint16, copy=False)
        )
    import cv2

    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None or values.ndim != 3 or values.shape[:2] != (loaded.height, loaded.width):
        raise ValueError("it is damaged: its 16-bit values cannot be read")
    return values[..., 2::-1]


def check_range(values: np.ndarray, report: Report) -> None:
    """For values that have no white level: refuse those with no natural one, and tell of dim ones."""
    if values.dtype.kind != "u" or values.itemsize > 2:
        cause = "it holds signed, 32-bit or floating-point values, and which of them is white is unknown"
        raise BadItem(Kind.BAD_IMAGE, cause, remedy=Kind.DIM_IMAGE.remedy)
    if values.itemsize == 2 and 0 < (brightest := int(values.max())) < _DIM:
        report.add(
            Kind.DIM_IMAGE, f"its brightest value is {brightest:,} of 65,535, so it looks dark or black"
        )


def to_bytes(values: np.ndarray, white_level: float | None, report: Report) -> np.ndarray:
    """uint8 [H, W, 3], from [H, W, 1 or 3] of any type."""
    pixels = np.empty((*values.shape[:2], 3), np.uint8)
    if values.dtype == np.uint8 or white_level is None:
        check_range(values, report)
        pixels[:] = values if values.itemsize == 1 else values >> 8
        return pixels
    for top in range(0, len(values), _BLOCK_ROWS):
        block = np.nan_to_num(values[top : top + _BLOCK_ROWS].astype(np.float64)).clip(0, white_level)
        pixels[top : top + _BLOCK_ROWS] = np.rint(block * (255 / white_level))
    return pixels
