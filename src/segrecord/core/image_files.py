"""Opening picture files of any format with Pillow, within the stated limit."""

from __future__ import annotations

import io
import warnings

import numpy as np
from PIL import Image

from segrecord.core.limits import MAX_PIXELS

_FORMATS = ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM"]

# Pillow's own guard stops at 179 megapixels. Ours, in `open_picture`, takes over from it.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class TooLarge(ValueError):
    """A picture has more pixels than the limit."""


def open_picture(data: bytes | memoryview, load: bool = True) -> Image.Image:
    """The picture in a file's bytes; only its header unless `load`. Raises ValueError with the cause."""
    if not len(data):
        raise ValueError("the file is empty")
    try:
        picture = Image.open(io.BytesIO(data), formats=_FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if load:
            picture.load()
    except Image.DecompressionBombError:
        raise TooLarge(f"it has more pixels than the limit of {MAX_PIXELS:,}") from None
    except Image.UnidentifiedImageError:
        raise ValueError("it is not a JPEG, PNG, BMP, TIFF or WebP picture") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise ValueError(f"it is damaged or truncated ({error})") from error
    return picture


def to_rgb(picture: Image.Image) -> np.ndarray:
    """uint8 [H, W, 3]. Alpha is dropped, and 16-bit values keep their high byte."""
    if picture.mode.startswith("I"):
        grey = (np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8)
        return np.repeat(grey[..., None], 3, axis=2)
    if picture.mode == "P":
        picture = picture.convert("RGBA")  # Straight to RGB, Pillow warns of palette transparency.
    return np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))


def orient(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """The pixels turned as an EXIF orientation code says."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
