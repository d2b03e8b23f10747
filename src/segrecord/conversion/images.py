"""Checking an image, and choosing how to store it."""

from __future__ import annotations

import stat
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from segrecord.config.conversion import ConvertOptions
from segrecord.core import image_files
from segrecord.core.limits import MAX_ROW_BYTES
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import Encoded
from segrecord.sources.base import Item
from segrecord.store import codecs

_ORIENTATION_TAG = 0x0112
_UNDONE_BY = {6: 8, 8: 6}  # Every other EXIF rotation undoes itself.
_WORTH_RECODING = 1.15  # A file that strips would outgrow by more than this is kept as it is.
_LOST_PIXELS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")


@dataclass(frozen=True)
class CheckedImage:
    image: Encoded
    height: int
    width: int
    orientation: int
    source_bytes: int


def file_of(item: Item) -> Path:
    return item.image if isinstance(item.image, Path) else item.image.container


def read_image(item: Item, options: ConvertOptions, report: Report) -> CheckedImage:
    """An item's image, proven to decode and turned to fit its labels. Raises `BadItem`."""
    try:
        data = _read_bytes(item)
        opened = image_files.open_image(data, load=False)
        fast = opened.format in ("JPEG", "MPO") and opened.mode != "CMYK" and _jpeg_decodes(data, report)
        image = Encoded(codecs.JPEG, data)
        code = _exif_code(opened)  # Decoding a TIFF removes its tag, and decoding a PNG may find one.
        if not fast:
            recodable = _is_recodable(opened) and not options.keep_bytes
            opened = _decoded(data)
            image = (recodable and _as_strips(opened, len(data))) or Encoded(codecs.FILE, data)
        orientation = _orientation(opened, max(code, _exif_code(opened)), item, options, report)
    except OSError as error:
        raise BadItem(Kind.MISSING_FILE, f"the image is missing or unreadable: {error.strerror}") from None
    except image_files.TooLarge as error:
        raise BadItem(Kind.OVER_LIMIT, str(error)) from None
    except ValueError as error:
        raise BadItem(Kind.BAD_IMAGE, str(error)) from None
    return CheckedImage(image, *_turned(opened, orientation), orientation, len(data))


def _read_bytes(item: Item) -> bytes:
    if not isinstance(item.image, Path):
        return item.image.read_bytes()
    status = item.image.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a file")
    if status.st_size > MAX_ROW_BYTES:
        cause = f"the file has {status.st_size:,} bytes, and the limit is {MAX_ROW_BYTES:,}"
        raise BadItem(Kind.OVER_LIMIT, cause)
    return item.image.read_bytes()


def _turned(header: Image.Image, orientation: int) -> tuple[int, int]:
    return (header.width, header.height) if orientation >= 5 else (header.height, header.width)


def _orientation(header: Image.Image, code: int, item: Item, options: ConvertOptions, report: Report) -> int:
    """The EXIF code to apply: the one under which the image has the size that its labels have."""
    # Pillow has turned a TIFF upright already.
    upright, stored = (1, _UNDONE_BY.get(code, code)) if header.format == "TIFF" else (code, 1)
    size = item.size or (_label_size(item, header) if code >= 5 else None)
    fitting = [each for each in {upright, stored} if size in (None, _turned(header, each))]
    if size and not fitting:
        stated = "the video's first frame is" if item.video else "its annotations say"
        cause = f"the image is {header.width}x{header.height}, but {stated} {size[1]}x{size[0]}"
        raise BadItem(Kind.WRONG_SIZE, cause)
    if len(fitting) == 1:
        return fitting[0]
    report.add(
        Kind.EXIF_GUESS, f"its size fits with and without EXIF rotation {code}; taken as {options.exif}"
    )
    return upright if options.exif == "upright" else stored


def _label_size(item: Item, header: Image.Image) -> tuple[int, int] | None:
    """Where no size is stated, a label map's own size says which way up it was drawn."""
    try:
        label_map = item.labels.read(header.height, header.width, Report()).label_map if item.labels else None
    except BadItem:
        return None
    return None if label_map is None else (label_map.shape[0], label_map.shape[1])


def _exif_code(header: Image.Image) -> int:
    if "exif" not in header.info and header.format != "TIFF":
        return 1
    try:
        code = header.getexif().get(_ORIENTATION_TAG)
    except Exception:  # Viewers ignore a broken EXIF block too, and Pillow raises many types for one.
        return 1
    return code if isinstance(code, int) and 1 <= code <= 8 else 1


def _is_recodable(header: Image.Image) -> bool:
    # Pillow opens 16-bit color as "RGB" too, and only its raw mode tells.
    deep = any(";16" in str(tile[3]) for tile in getattr(header, "tile", [])[:1])
    return header.mode == "RGB" and not deep and header.format in ("PNG", "BMP", "TIFF", "PPM")


def _decoded(data: bytes) -> Image.Image:
    opened = image_files.open_image(data)
    if opened.mode == "F" or (opened.mode == "I" and opened.format == "TIFF"):
        cause = "it holds signed, 32-bit or floating-point values, and which of them is white is unknown"
        raise BadItem(Kind.BAD_IMAGE, cause, remedy="Save it with 8 or 16 bits per channel.")
    image_files.to_rgb(opened.crop((0, 0, 1, 1)))  # Some modes have no way to RGB.
    return opened


def _as_strips(opened: Image.Image, file_bytes: int) -> Encoded | None:
    from segrecord.store.codecs import strips  # Numba takes a moment to load.

    packed = strips.encode(np.asarray(opened))
    worth_it = len(packed) <= min(file_bytes * _WORTH_RECODING, MAX_ROW_BYTES)
    return Encoded(codecs.STRIPS, packed) if worth_it else None


def _jpeg_decodes(data: bytes, report: Report) -> bool:
    """Whether the fast decoder takes the file without a complaint. Small and grey, it reads every bit."""
    try:
        simplejpeg.decode_jpeg(data, colorspace="GRAY", min_height=1, min_width=1)
    except ValueError as error:
        complaint = str(error)
    else:
        return True
    if any(sign in complaint.lower() for sign in _LOST_PIXELS):
        raise ValueError(f"it is damaged or truncated ({complaint})")
    if "corrupt" in complaint.lower():  # Cameras pad files so, but a damaged stretch can look the same.
        report.add(Kind.ODD_JPEG, f"the decoder complains: {complaint}")
    return False
