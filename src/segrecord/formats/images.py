"""Opening image files of any format with Pillow, within the stated limit."""

from __future__ import annotations

import io
import struct
from contextlib import suppress

import numpy as np
import simplejpeg
from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from segrecord.core.limits import MAX_PIXELS

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
UNDONE_BY = {6: 8, 8: 6}  # Every other EXIF rotation undoes itself.

_READERS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    TiffImagePlugin.TiffImageFile,
    WebPImagePlugin.WebPImageFile,
    GifImagePlugin.GifImageFile,
    PpmImagePlugin.PpmImageFile,
)
_ORIENTATION_TAG = 0x0112


class TooLarge(ValueError):
    """An image has more pixels than the limit."""

    def __init__(self) -> None:
        super().__init__(f"it has more pixels than the limit of {MAX_PIXELS:,}")


def open_image(data: bytes | memoryview, load: bool = True) -> Image.Image:
    """The image in a file's bytes; only its header unless `load`. Raises ValueError with the cause."""
    if not len(data):
        raise ValueError("the file is empty")
    try:
        image = _open(data)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if load:
            if image.format == "TIFF":  # Pillow would apply its own limit in making room for the pixels.
                image.im = Image.new(image.mode, getattr(image, "_tile_size", image.size)).im
            image.load()
    except Image.DecompressionBombError:
        raise TooLarge from None
    except Image.UnidentifiedImageError:
        raise ValueError("it is not a JPEG, PNG, BMP, TIFF or WebP image") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise ValueError(f"it is damaged or truncated ({error})") from error
    return image


def _open(data: bytes | memoryview) -> Image.Image:
    """As `Image.open`, but without its limit on pixels, which can be lifted only for the whole process."""
    for reader in _READERS:
        accepts = Image.OPEN.get(str(reader.format), (None, None))[1]
        if accepts and accepts(bytes(data[:16])) is True:
            with suppress(SyntaxError, IndexError, TypeError, struct.error):
                return reader(io.BytesIO(data))
    raise Image.UnidentifiedImageError


def is_plain_jpeg(header: Image.Image) -> bool:
    """Whether a file is of the kind that the fast decoder reads."""
    return header.format == "JPEG" and header.mode != "CMYK"


def jpeg_complaint(data: bytes | memoryview) -> str:
    """What the fast decoder has against a file, or nothing. Decoding it small and grey reads every bit."""
    try:
        simplejpeg.decode_jpeg(data, colorspace="GRAY", min_height=1, min_width=1)
    except ValueError as error:
        return str(error) or "it cannot be decoded"
    return ""


def exif_code(header: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. Loading a TIFF applies and removes it; a PNG's may show only then."""
    if "exif" not in header.info and header.format != "TIFF":
        return 1
    try:
        code = header.getexif().get(_ORIENTATION_TAG)
    except Exception:  # Viewers ignore a broken EXIF block too, and Pillow raises many types for one.
        return 1
    return code if isinstance(code, int) and 1 <= code <= 8 else 1


def to_rgb(image: Image.Image) -> np.ndarray:
    """uint8 [H, W, 3]. Alpha is dropped, and 16-bit values keep their high byte."""
    if image.mode.startswith("I"):
        grey = (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
        return np.repeat(grey[..., None], 3, axis=2)
    if image.mode == "P":
        image = image.convert("RGBA")  # Straight to RGB, Pillow warns of palette transparency.
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def orient(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """The pixels turned as an EXIF orientation code says."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
