"""Checking a picture, and choosing how to store it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from segrecord import pictures
from segrecord.config.conversion import ConvertOptions
from segrecord.limits import MAX_ROW_BYTES
from segrecord.problems import BadItem, Kind, Report
from segrecord.record import Encoded
from segrecord.sources.base import Item
from segrecord.store import codecs

_ORIENTATION_TAG = 0x0112
_WORTH_RECODING = 1.15  # A file that strips would outgrow by more than this is kept as it is.
_LOST_PIXELS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")


@dataclass(frozen=True)
class Picture:
    image: Encoded
    height: int
    width: int
    orientation: int
    source_bytes: int


def file_of(item: Item) -> Path:
    return item.image if isinstance(item.image, Path) else item.image.container


def read_picture(item: Item, options: ConvertOptions, report: Report) -> Picture:
    """An item's picture, proven to decode and turned to fit its labels. Raises `BadItem`."""
    try:
        data = _read_bytes(item)
        header = pictures.open_picture(data, load=False)
        orientation = _orientation(header, item, options, report)
        image = _encode(data, header, options)
    except OSError as error:
        raise BadItem(Kind.MISSING_FILE, f"the image is missing or unreadable: {error.strerror}") from None
    except pictures.TooLarge as error:
        raise BadItem(Kind.OVER_LIMIT, str(error)) from None
    except ValueError as error:
        raise BadItem(Kind.BAD_IMAGE, str(error)) from None
    return Picture(image, *_turned(header, orientation), orientation, len(data))


def _read_bytes(item: Item) -> bytes:
    if not isinstance(item.image, Path):
        return item.image.read_bytes()
    size = item.image.stat().st_size
    if size > MAX_ROW_BYTES:
        raise BadItem(Kind.OVER_LIMIT, f"the file has {size:,} bytes, and the limit is {MAX_ROW_BYTES:,}")
    return item.image.read_bytes()


def _turned(header: Image.Image, orientation: int) -> tuple[int, int]:
    return (header.width, header.height) if orientation >= 5 else (header.height, header.width)


def _orientation(header: Image.Image, item: Item, options: ConvertOptions, report: Report) -> int:
    """The EXIF code to apply: the one under which the picture has the size that its labels have."""
    code = _exif_code(header)
    size = item.size or (_label_size(item, header) if code >= 5 else None)
    fitting = [each for each in {code, 1} if size in (None, _turned(header, each))]
    if size and not fitting:
        stated = "the video's first frame is" if item.video else "its annotations say"
        cause = f"the image is {header.width}x{header.height}, but {stated} {size[1]}x{size[0]}"
        raise BadItem(Kind.WRONG_SIZE, cause)
    if len(fitting) == 1:
        return fitting[0]
    report.add(
        Kind.EXIF_GUESS, f"its size fits with and without EXIF rotation {code}; taken as {options.exif}"
    )
    return code if options.exif == "upright" else 1


def _label_size(item: Item, header: Image.Image) -> tuple[int, int] | None:
    """Where no size is stated, a label map's own size says which way up it was drawn."""
    try:
        label_map = item.labels.read(header.height, header.width, Report()).label_map if item.labels else None
    except BadItem:
        return None
    return None if label_map is None else (label_map.shape[0], label_map.shape[1])


def _exif_code(header: Image.Image) -> int:
    # Pillow turns a TIFF upright by itself, and would decode a whole PNG to look for a late tag.
    if "exif" not in header.info or header.format == "TIFF":
        return 1
    try:
        code = header.getexif().get(_ORIENTATION_TAG)
    except Exception:  # Viewers ignore a broken EXIF block too, and Pillow raises many types for one.
        return 1
    return code if isinstance(code, int) and 1 <= code <= 8 else 1


def _encode(data: bytes, header: Image.Image, options: ConvertOptions) -> Encoded:
    if header.format in ("JPEG", "MPO") and header.mode != "CMYK" and _jpeg_decodes(data):
        return Encoded(codecs.JPEG, data)
    # Pillow opens 16-bit colour as "RGB" too, and only its raw mode tells.
    plain_rgb = header.mode == "RGB" and "16" not in str([tile[3] for tile in header.tile[:1]])
    picture = pictures.open_picture(data)
    if plain_rgb and header.format in ("PNG", "BMP", "TIFF", "PPM") and not options.keep_bytes:
        from segrecord.store import strips  # Numba takes a moment to load.

        packed = strips.encode(np.asarray(picture))
        if len(packed) <= min(len(data) * _WORTH_RECODING, MAX_ROW_BYTES):
            return Encoded(codecs.STRIPS, packed)
    return Encoded(codecs.FILE, data)


def _jpeg_decodes(data: bytes) -> bool:
    """Whether the fast decoder takes the file. At 1/8 size it still reads every bit of it."""
    for strict in (True, False):
        try:
            simplejpeg.decode_jpeg(data, min_height=1, min_width=1, strict=strict)
        except ValueError as error:
            if any(sign in str(error).lower() for sign in _LOST_PIXELS):
                raise ValueError(f"it is damaged or truncated ({error})") from None
        else:
            if not strict:  # A harmless flaw ended the strict pass early, so look for a cut another way.
                pictures.open_picture(data)
            return True
    return False
