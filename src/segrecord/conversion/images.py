"""Checking an image, reducing it to 8-bit RGB where it holds more, and choosing how to store it."""

from __future__ import annotations

import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import simplejpeg
from PIL import Image

from segrecord.config.conversion import ConvertOptions
from segrecord.core.limits import MAX_ROW_BYTES
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import Encoded
from segrecord.formats import images
from segrecord.sources.base import Item
from segrecord.store import codecs
from segrecord.store.records import image_hash

HUGE_PIXELS = 32_000_000  # An image with more is stored in tiles whatever that costs, even a JPEG.

_LARGE_PIXELS = 4_000_000  # With more, a gray, palette or alpha image is worth tiles as an RGB one is.
_WORTH_RECODING = 1.15  # A file that tiles would outgrow by more than this is kept as it is.
_MOST_TILE_BYTES = MAX_ROW_BYTES - 2**24  # The labels need room too.
_LOSSLESS = ("PNG", "BMP", "TIFF", "PPM")
_LOST_PIXELS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")  # libjpeg's words

_INVERTED, _GRAY, _RGB, _CMYK = 0, 1, 2, 5  # TIFF's photometric interpretations
_INTERLEAVED, _PREMULTIPLIED = 1, 1  # its planar configuration, and its kind of alpha
_BLOCK_ROWS = 256  # that are scaled at a time, to bound memory

# Heuristics for the warning `dim-image`. They change no pixel.
_DIM = 2**14  # A 16-bit image that stays below this shows at under a quarter of its brightness.
_HOT_PIXELS = 0.001  # the share of values that may be brighter in a dim image
_BLACK = 4  # An image that stays below this, of 255, looks black.


@dataclass(frozen=True)
class CheckedImage:
    """An image as it will be stored. Its height and width are those after `orientation` is applied."""

    image: Encoded
    height: int
    width: int
    orientation: int
    source_bytes: int
    source_hash: str
    from_jpeg: bool


class _Opened(NamedTuple):
    """A file that decodes."""

    probe: images.Probe
    codec: str  # the codec that stores the file's own bytes, or "" if those would read as other pixels
    pixels: np.ndarray | None = None  # uint8 RGB, if the image may be stored in tiles


@runtime_checkable
class _SizedLabels(Protocol):
    """A label reader that knows the height and width of its mask without reading the labels."""

    def mask_size(self) -> tuple[int, int] | None: ...


def read_image(item: Item, options: ConvertOptions, report: Report) -> CheckedImage:
    """An item's image, proven to decode and turned to fit its labels. Raises `BadItem`."""
    try:
        data = read_bytes(item)
        opened = _open(data, options, report)
    except OSError as error:
        raise BadItem(Kind.MISSING_FILE, f"the image is missing or unreadable: {error.strerror}") from None
    except images.TooLarge as error:
        raise BadItem(Kind.OVER_LIMIT, str(error)) from None
    except ValueError as error:
        raise BadItem(Kind.BAD_IMAGE, str(error)) from None
    orientation = _orientation(opened.probe, item, options, report)
    height, width = images.turned_size(opened.probe.size, orientation)
    image = Encoded(opened.codec, data)
    if opened.pixels is not None:
        tiled = codecs.encode_image(images.orient(opened.pixels, orientation))
        most = _MOST_TILE_BYTES if height * width > HUGE_PIXELS else len(data) * _WORTH_RECODING
        if not opened.codec or len(tiled.data) <= min(most, _MOST_TILE_BYTES):
            image, orientation = tiled, 1
    return CheckedImage(
        image, height, width, orientation, len(data), image_hash(data), opened.codec == codecs.JPEG
    )


def read_bytes(item: Item) -> bytes:
    """Raises OSError, ValueError or `BadItem`."""
    if not isinstance(item.image, Path):
        return item.image.read_bytes()
    status = item.image.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a file")
    if status.st_size > MAX_ROW_BYTES:
        cause = f"the file has {status.st_size:,} bytes, and the limit is {MAX_ROW_BYTES:,}"
        raise BadItem(Kind.OVER_LIMIT, cause)
    return item.image.read_bytes()


def _open(data: bytes, options: ConvertOptions, report: Report) -> _Opened:
    if images.is_tiff(data) and (tiff := reduce_tiff(data, options, report)):
        if not (tiff.high_bytes_only and _reads_back_as(data, tiff.pixels)):
            return _Opened(tiff.probe, "", tiff.pixels)
        recode = not options.keep_bytes and tiff.pixels[..., 0].size > HUGE_PIXELS
        return _Opened(tiff.probe, codecs.FILE, tiff.pixels if recode else None)
    header = images.open_image(data, load=False)
    deep = header.format != "TIFF" and images.is_deep(data, header)  # Deep TIFFs were checked above.
    recode = not options.keep_bytes and _suits_tiles(header, deep)
    if images.is_plain_jpeg(header) and _jpeg_decodes(data, report):
        pixels = simplejpeg.decode_jpeg(data) if recode else None
        return _Opened(images.probe(data, header), codecs.JPEG, pixels)
    loaded = images.open_image(data)
    probe = images.probe(data, loaded)
    if deep:
        values = np.atleast_3d(images.decode(data, loaded))[..., :3]
        if loaded.mode == "I":  # Pillow widens the 16 bits of a PGM, and in older versions of a PNG.
            values = values.astype(np.uint16)
        if options.white_level:
            return _Opened(probe, "", to_bytes(values, options.white_level, report))
        check_range(values, report)
    images.to_rgb(loaded.crop((0, 0, 1, 1)))  # Some modes have no way to RGB.
    return _Opened(probe, codecs.FILE, images.to_rgb(loaded) if recode else None)


def _reads_back_as(data: bytes, pixels: np.ndarray) -> bool:
    """Whether the codec `file` gives these pixels. It uses Pillow, which scrambles some deep TIFFs."""
    try:
        return np.array_equal(images.to_rgb(images.open_image(data)), pixels)
    except ValueError:
        return False


def _suits_tiles(header: Image.Image, deep: bool) -> bool:
    pixels = header.height * header.width
    lossless = header.format in _LOSSLESS and not deep
    return pixels > HUGE_PIXELS or (lossless and (header.mode == "RGB" or pixels > _LARGE_PIXELS))


def _orientation(probe: images.Probe, item: Item, options: ConvertOptions, report: Report) -> int:
    """The EXIF code to apply: the one under which the image has the size that its labels have."""
    height, width = probe.size
    size = item.size or (_label_size(item, height, width) if probe.orientation >= 5 else None)
    codes = {probe.to_upright, probe.to_stored}
    fitting = [code for code in codes if size in (None, images.turned_size(probe.size, code))]
    if size and not fitting:
        stated = "the video's first frame is" if item.video else "its annotations say"
        raise BadItem(Kind.WRONG_SIZE, f"the image is {width}x{height}, but {stated} {size[1]}x{size[0]}")
    if len(fitting) == 1:
        return fitting[0]
    cause = f"its size fits with and without EXIF rotation {probe.orientation}; taken as {options.exif}"
    report.add(Kind.EXIF_GUESS, cause)
    return probe.to_stored if (item.exif or options.exif) == "stored" else probe.to_upright


def _label_size(item: Item, height: int, width: int) -> tuple[int, int] | None:
    """Where no size is stated, a label map's own size says which way up it was drawn."""
    if isinstance(item.labels, _SizedLabels):
        return item.labels.mask_size()
    try:
        label_map = item.labels.read(height, width, Report()).label_map if item.labels else None
    except BadItem:
        return None
    return None if label_map is None else (label_map.shape[0], label_map.shape[1])


def _jpeg_decodes(data: bytes, report: Report) -> bool:
    """Whether the fast decoder takes the file without a complaint."""
    complaint = images.jpeg_complaint(data)
    if any(sign in complaint.lower() for sign in _LOST_PIXELS):
        raise ValueError(f"it is damaged or truncated ({complaint})")
    if "corrupt" in complaint.lower():  # Cameras pad files so, but a damaged stretch can look the same.
        report.add(Kind.ODD_JPEG, f"the decoder complains: {complaint}")
    return not complaint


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
