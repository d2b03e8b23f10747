"""Checking an image, and choosing how to store it."""

from __future__ import annotations

import stat
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion import channels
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
_LOST_PIXELS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")


@dataclass(frozen=True)
class CheckedImage:
    image: Encoded
    height: int
    width: int
    orientation: int
    source_bytes: int
    source_hash: str
    from_jpeg: bool


class _Opened(NamedTuple):
    """A file that decodes."""

    size: tuple[int, int]  # the height and width that it decodes to
    code: int  # its EXIF orientation
    upright: bool  # whether decoding applies that, as it does in a TIFF
    codec: str = ""  # which reads the file as it is; none if it does not give the right pixels
    pixels: np.ndarray | None = None  # where they may be stored in tiles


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
    orientation = _orientation(opened, item, options, report)
    height, width = _turned(opened.size, orientation)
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
    if tiff := channels.read_tiff(data, options, report):
        pixels, code = tiff
        return _Opened((pixels.shape[0], pixels.shape[1]), code, upright=True, pixels=pixels)
    header = images.open_image(data, load=False)
    code, deep = images.exif_code(header), channels.is_deep(header)
    recode = not options.keep_bytes and _suits_tiles(header, deep)
    if images.is_plain_jpeg(header) and _jpeg_decodes(data, report):
        opened = _Opened((header.height, header.width), code, False, codecs.JPEG)
        return opened._replace(pixels=simplejpeg.decode_jpeg(data)) if recode else opened
    loaded = images.open_image(data)
    code = max(code, images.exif_code(loaded))
    opened = _Opened((loaded.height, loaded.width), code, loaded.format == "TIFF", codecs.FILE)
    if deep:
        values = channels.deep_values(data, loaded)
        if options.white_level:
            return opened._replace(codec="", pixels=channels.to_bytes(values, options.white_level, report))
        channels.check_range(values, report)
    images.to_rgb(loaded.crop((0, 0, 1, 1)))  # Some modes have no way to RGB.
    return opened._replace(pixels=images.to_rgb(loaded)) if recode else opened


def _suits_tiles(header: Image.Image, deep: bool) -> bool:
    pixels = header.height * header.width
    lossless = header.format in _LOSSLESS and not deep
    return pixels > HUGE_PIXELS or (lossless and (header.mode == "RGB" or pixels > _LARGE_PIXELS))


def _turned(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation >= 5 else size


def _orientation(opened: _Opened, item: Item, options: ConvertOptions, report: Report) -> int:
    """The EXIF code to apply: the one under which the image has the size that its labels have."""
    code, (height, width) = opened.code, opened.size
    upright, stored = (1, images.UNDONE_BY.get(code, code)) if opened.upright else (code, 1)
    size = item.size or (_label_size(item, height, width) if code >= 5 else None)
    fitting = [each for each in {upright, stored} if size in (None, _turned(opened.size, each))]
    if size and not fitting:
        stated = "the video's first frame is" if item.video else "its annotations say"
        raise BadItem(Kind.WRONG_SIZE, f"the image is {width}x{height}, but {stated} {size[1]}x{size[0]}")
    if len(fitting) == 1:
        return fitting[0]
    report.add(
        Kind.EXIF_GUESS, f"its size fits with and without EXIF rotation {code}; taken as {options.exif}"
    )
    return upright if options.exif == "upright" else stored


def _label_size(item: Item, height: int, width: int) -> tuple[int, int] | None:
    """Where no size is stated, a label map's own size says which way up it was drawn."""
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
