"""Checking an image, and choosing how to store it."""

from __future__ import annotations

import re
import stat
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion.bands import Bands, Loss, Reduced, reduce
from segrecord.conversion.orientation import Turns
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
WITH_ALPHA = ("RGBA", "LA")  # Pillow's modes
_PREMULTIPLIED = 1  # TIFF's kind of alpha

_SURVEYED, _SURVEYED_BYTES = 8, 2**26  # of the files of each form, at most so many are decoded in advance

_LOST_PIXELS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")  # libjpeg's words
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(d[0-79])")  # within or after the pixels
_ZEROS = bytes(32)
_ZEROS_AMID_DATA = re.compile(_ZEROS + rb"[^\0\xff]")
_SCAN, _CODES, _PROGRESSIVE = b"\xda", 0xC4, 0xC2  # JPEG's markers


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


@dataclass(frozen=True)
class Pixels:
    """An `Embedded` image that is decoded already."""

    container: Path
    values: np.ndarray  # [H, W] or [H, W, bands]
    alpha: bool = False  # The last band is known to be alpha.

    @property
    def size(self) -> int:
        return self.values.nbytes

    def read_bytes(self) -> bytes:
        """What stands for a file in the image's hash."""
        return f"{self.values.dtype.str}{np.atleast_3d(self.values).shape}".encode() + self.values.tobytes()


class _Opened(NamedTuple):
    """A file that decodes."""

    probe: images.Probe
    codec: str  # the codec that stores the file's own bytes, or "" if those would read as other pixels
    pixels: np.ndarray | None = None  # uint8 RGB, if the image may be stored in tiles
    loss: Loss | None = None


def read_image(
    item: Item, options: ConvertOptions, report: Report, turns: Turns | None = None, may_stop: bool = False
) -> CheckedImage:
    """An item's image, proven to decode and turned to fit its labels. `turns` counts it. Raises `BadItem`.

    With `may_stop`, an image that would lose bands or bits raises a `DataError`, which ends the run. The
    drop-ins have no flags to answer that with, and get the picture that OpenCV would give their programs.
    """
    data, opened = _open_item(item, options, report)
    if loss := opened.loss:
        if may_stop:
            raise loss.error(item.image_file, f"image {item.key}")
        kind = Kind.EXTRA_BANDS if loss.bands else Kind.DIM_IMAGE
        if not loss.has_usual_reading:
            raise BadItem(Kind.BAD_IMAGE, loss.cause, remedy=kind.remedy)
        if loss.bands or loss.white != 65535:
            report.add(kind, loss.cause)
    size = item.size or (_label_size(item, *opened.probe.size) if opened.probe.orientation >= 5 else None)
    orientation = (turns or Turns()).choose(opened.probe, item, size, options.exif)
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


def refuse_losses(items: Sequence[Item], options: ConvertOptions) -> None:
    """Stop before any work where images would lose bands or bits, even if only the last of many would.

    It reads the header of each file that is not named as a JPEG, and decodes a few files of each form.
    `read_image` stops for any that this overlooks.
    """
    forms: dict[Hashable, list[Item]] = {}
    for item in items:
        if isinstance(item.image, Path) and item.image.suffix.lower() not in (".jpg", ".jpeg"):
            with suppress(OSError, ValueError):  # The item's task reports the file.
                forms.setdefault(_form(item.image), []).append(item)
    forms.pop(None, None)
    found: list[tuple[Loss, Item, int]] = []
    for group in forms.values():
        budget = _SURVEYED_BYTES
        for item in group[:: -(-len(group) // _SURVEYED)]:
            with suppress(BadItem):
                opened = _open_item(item, options, Report())[1]
                found += [(opened.loss, item, len(group))] if opened.loss else []
                budget -= 3 * opened.probe.size[0] * opened.probe.size[1]
            if budget < 0:
                break
    if found:
        loss, item, count = max(found, key=lambda entry: (bool(entry[0].bands), entry[0].white or 0))
        loss.white = max((other.white for other, _, _ in found if other.white), default=None)
        others = f". Of the {len(items):,} images, {count:,} {'is' if count == 1 else 'are'} of this form"
        raise loss.error(item.image_file, f"image {item.key}", others if count < len(items) else "")


def _form(path: Path) -> Hashable:
    """Equal for files of one depth and one set of bands. None for 8-bit gray or RGB, and for rare formats."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(26)
        if head.startswith(b"\x89PNG"):
            depth, color_type = head[24:]
            return (depth, color_type) if depth > 8 or color_type & 4 else None
        if not images.is_tiff(head):
            return None
        file.seek(0)
        with images.open_tiff(file) as pages:
            form = pages[0].bitspersample, pages[0].samplesperpixel, len(pages) > 1
            return None if form in ((8, 1, False), (8, 3, False)) else (*form, pages[0].dtype)


def _open_item(item: Item, options: ConvertOptions, report: Report) -> tuple[bytes, _Opened]:
    try:
        data = read_bytes(item)
        if isinstance(item.image, Pixels):
            pixels, loss, _ = reduce(Bands.of_array(item.image.values, item.image.alpha), options, report)
            return data, _Opened(images.Probe((pixels.shape[0], pixels.shape[1])), "", pixels, loss)
        return data, _open(data, options, report)
    except OSError as error:
        raise BadItem(Kind.MISSING_FILE, f"the image is missing or unreadable: {error.strerror}") from None
    except images.TooLarge as error:
        raise BadItem(Kind.OVER_LIMIT, str(error)) from None
    except ValueError as error:
        raise BadItem(Kind.BAD_IMAGE, str(error)) from None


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
    if images.is_tiff(data) and (opened := _open_tiff(data, options, report)):
        return opened
    header = images.open_image(data, load=False)
    deep = header.format != "TIFF" and images.is_deep(data, header)  # Deep TIFFs were checked above.
    recode = not options.keep_bytes and _suits_tiles(header, deep)
    if images.is_plain_jpeg(header) and _jpeg_decodes(data, report):
        pixels = simplejpeg.decode_jpeg(data) if recode else None
        return _Opened(images.probe(data, header), codecs.JPEG, pixels)
    loaded = images.open_image(data)
    probe, loss = images.probe(data, loaded), None
    images.to_rgb(loaded.crop((0, 0, 1, 1)))  # Some modes have no way to RGB.
    if (
        deep
        or loaded.mode in WITH_ALPHA
        or (options.bands and (header.format, header.mode) == ("TIFF", "RGB"))
    ):
        values = images.decode(data, loaded) if deep else array_of(loaded)
        if loaded.mode == "I":  # Pillow widens the 16 bits of a PGM, and in older versions of a PNG.
            values = values.astype(np.uint16)
        reduced = reduce(Bands.of_array(values, loaded.mode in WITH_ALPHA), options, report)
        if reduced.by_options:
            return _Opened(probe, "", reduced.pixels, reduced.loss)
        loss = reduced.loss
    return _Opened(probe, codecs.FILE, images.to_rgb(loaded) if recode else None, loss)


def array_of(image: Image.Image) -> np.ndarray:
    """The values of a Pillow image as gray or RGB, with alpha where the mode has a band for it."""
    is_plain = image.mode in ("L", "RGB", *WITH_ALPHA) or image.mode[0] in "IF"
    return np.asarray(image) if is_plain else images.to_rgb(image)


def _open_tiff(data: bytes, options: ConvertOptions, report: Report) -> _Opened | None:
    """None for a TIFF that is left to Pillow."""
    with images.open_tiff(data) as pages:
        bands = Bands.of_tiff(pages)
        if bands is None:
            return None
        reduced, probe = reduce(bands, options, report), images.probe_page(pages[0])
        premultiplied = bands.alpha and _PREMULTIPLIED in pages[0].extrasamples
    if not _reads_back_as(data, reduced, premultiplied):
        return _Opened(probe, "", reduced.pixels, reduced.loss)
    recode = not options.keep_bytes and not premultiplied and reduced.pixels[..., 0].size > HUGE_PIXELS
    return _Opened(probe, codecs.FILE, reduced.pixels if recode else None, reduced.loss)


def _reads_back_as(data: bytes, reduced: Reduced, premultiplied: bool) -> bool:
    """Whether the codec `file` gives these pixels. It uses Pillow, which scrambles some deep TIFFs.

    Pillow rightly divides premultiplied colors by alpha, as it does at 8 bits.
    """
    try:
        pixels = None if reduced.by_options else images.to_rgb(images.open_image(data))
    except ValueError:
        return False
    return pixels is not None and (premultiplied or np.array_equal(pixels, reduced.pixels))


def _suits_tiles(header: Image.Image, deep: bool) -> bool:
    pixels = header.height * header.width
    lossless = header.format in _LOSSLESS and not deep
    return pixels > HUGE_PIXELS or (lossless and (header.mode == "RGB" or pixels > _LARGE_PIXELS))


def _label_size(item: Item, height: int, width: int) -> tuple[int, int] | None:
    """Where no size is stated, a label map's own size says which way up it was drawn."""
    for size in ((height, width), (width, height)):
        with suppress(BadItem):
            label_map = item.labels.read(*size, Report()).label_map if item.labels else None
            return None if label_map is None else (label_map.shape[0], label_map.shape[1])
    return None


def _jpeg_decodes(data: bytes, report: Report) -> bool:
    """Whether the fast decoder takes the file without a complaint. Raises ValueError if pixels are wrong."""
    complaint = images.jpeg_complaint(data)
    if any(sign in complaint.lower() for sign in _LOST_PIXELS):
        raise ValueError(f"it is damaged or truncated ({complaint})")
    if _is_garbled(data, complaint):
        raise ValueError(f"it is damaged within its data ({complaint or 'a stretch of it is zeros'})")
    if "corrupt" in complaint.lower():
        report.add(Kind.ODD_JPEG, f"the decoder complains: {complaint}")
    return not complaint


def _is_garbled(data: bytes, complaint: str) -> bool:
    """A heuristic, since JPEG has no checksum. Damage that the decoder gets through shows in two ways:

    1. The picture is complete too early, and compressed data is left over. Cameras leave bytes over too, but
       only a few, or a filler that repeats.
    2. A stretch is zeros, in a file whose codes give those no natural meaning.

    It misses other changed bytes that decode to just as many blocks.
    """
    start, zeros_are_flat = _jpeg_scan(data)
    left_over = _LEFT_OVER.search(complaint)
    if not left_over and (zeros_are_flat or data.find(_ZEROS, start) < 0):
        return False
    end = data.find(b"\xff\xd9", start)
    if left_over and (count := int(left_over[1])) >= 8:
        tail = data[end - min(count, 128) : end]
        if left_over[2] != "d9" or 3 * len(set(tail)) > len(tail) + 4:
            return True
    return not zeros_are_flat and bool(_ZEROS_AMID_DATA.search(data, start, end))


def _jpeg_scan(data: bytes) -> tuple[int, bool]:
    """Where a JPEG's pixels start, and whether many zero bits in a row may stand for a flat area.

    Zero bits decode to a table's first symbol. In the luminance's AC table, 0 ends a block, and any other
    would fill block after block with one coefficient. A progressive file has new tables for each scan.
    """
    start, ends_block, progressive = 2, False, False
    while data[start + 1 : start + 2] not in (_SCAN, b""):
        is_segment = data[start] == 0xFF and data[start + 1] not in (0, 0xFF)
        end = start + (2 + int.from_bytes(data[start + 2 : start + 4], "big") if is_segment else 1)
        progressive |= is_segment and data[start + 1] == _PROGRESSIVE
        tables = data[start + 4 : end] if data[start + 1] == _CODES else b""
        while len(tables) > 17:  # Each has its number, 16 counts of codes, and their symbols.
            ends_block |= tables[0] == 0x10 and tables[17] == 0
            tables = tables[17 + sum(tables[1:17]) :]
        start = end
    return start, ends_block or progressive
