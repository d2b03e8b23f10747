"""Making 8-bit RGB of images that hold more: more bits to a value, or more bands than three."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from PIL import Image

from segrecord.config.conversion import ConvertOptions
from segrecord.core.limits import MAX_PIXELS
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats import images

INSTALL_CODECS = "Run: pip install imagecodecs"

_INVERTED, _GRAY, _RGB, _CMYK = 0, 1, 2, 5  # TIFF's photometric interpretations
_SEPARATE, _UNCOMPRESSED = 2, 1  # its planar configuration and its compression
_MOST_BYTES = 8 * MAX_PIXELS  # of all the bands of one image
_DIM = 2**14  # A 16-bit image that stays below this shows at under a quarter of its brightness.
_STRAY = 0.001  # the share of values that may be hot pixels
_BLACK = 4  # of 255
_BLOCK_ROWS = 256


def read_tiff(data: bytes, options: ConvertOptions, report: Report) -> tuple[np.ndarray, int] | None:
    """Three bands of a TIFF, upright, as uint8 [H, W, 3]; and its EXIF code.

    None for a file that is not a TIFF, or that Pillow reads rightly. Raises `BadItem` or ValueError.
    """
    if not data.startswith(images.TIFF_STARTS):
        return None
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            if not file.pages:
                raise ValueError("it has no image")
            first: Any = file.pages[0]
            stacked = first.samplesperpixel == 1 and first.photometric == _GRAY
            pages = [page for page in file.pages if page.shape == first.shape] if stacked else [first]
            bands = _choose(first, len(pages), options, report)
            if not bands and _defeats_pillow(first, file.byteorder, options):
                bands = (1, 2, 3) if first.photometric == _RGB else (1, 1, 1)
            if not bands:
                return None
            values, code = _read_bands(pages, bands)
    except (BadItem, MemoryError, images.TooLarge):
        raise
    except Exception as error:  # tifffile raises many types on damaged files.
        if "imagecodecs" in str(error) or isinstance(error, ImportError):
            cause = f"its compression needs a further package ({error})"
            raise BadItem(Kind.BAD_IMAGE, cause, remedy=INSTALL_CODECS) from None
        raise ValueError(f"it is damaged or truncated ({error})") from error
    pixels = to_bytes(values, options.white_level, report)
    return ~pixels if first.photometric == _INVERTED else pixels, code


def _defeats_pillow(page: Any, byte_order: str, options: ConvertOptions) -> bool:
    """Whether Pillow or OpenCV would refuse or scramble these values. They keep the files that they read
    rightly, because they know LZW and tifffile alone does not."""
    kind = page.dtype.str[1:] if page.dtype else "u1"
    if kind in ("u1", "b1") or page.photometric not in (_INVERTED, _GRAY, _RGB):
        return False
    if page.photometric == _RGB:
        scrambled = page.compression == _UNCOMPRESSED or options.white_level is not None
        return kind != "u2" or (page.planarconfig == _SEPARATE and scrambled)
    known = ("u2", "i2", "i4", "u4", "f4") if byte_order == "<" else ("u2",)
    return page.photometric == _INVERTED or page.samplesperpixel > 1 or kind not in known


def _choose(page: Any, pages: int, options: ConvertOptions, report: Report) -> tuple[int, ...] | None:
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


def _read_bands(pages: list[Any], bands: tuple[int, ...]) -> tuple[np.ndarray, int]:
    first = pages[0]
    if first.imagelength * first.imagewidth > MAX_PIXELS or first.nbytes > _MOST_BYTES:
        raise images.TooLarge
    if first.samplesperpixel == 1:
        read = {band: pages[band - 1].asarray(maxworkers=1) for band in set(bands)}
        planes = [read[band] for band in bands]
    else:
        values = first.asarray(maxworkers=1)
        planes = [values.take(band - 1, first.axes.index("S")) for band in bands]
    if planes[0].ndim != 2 or not planes[0].size:
        raise ValueError(f"its bands have the shape {planes[0].shape}")
    code = int(first.tags.valueof("Orientation", 1))
    code = code if 1 <= code <= 8 else 1
    return images.orient(np.dstack(planes), code), code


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
    if values.itemsize == 1:
        return
    # Neither a few hot pixels nor an area of 65,535, which stands for no data, makes an image bright.
    dim = values < _DIM
    bright = values.size - np.count_nonzero(dim) - np.count_nonzero(values == 65535)
    if bright <= _STRAY * values.size and (brightest := int(values.max(initial=0, where=dim))):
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
