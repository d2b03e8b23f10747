"""Opening image files of any format with Pillow, within the stated limit."""

from __future__ import annotations

import io
import warnings

import numpy as np
from PIL import Image

from segrecord.core.limits import MAX_PIXELS

_FORMATS = ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM"]

# Pillow's own guard stops at 179 megapixels. Ours, in `open_image`, takes over from it.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class TooLarge(ValueError):
    """An image has more pixels than the limit."""


def open_image(data: bytes | memoryview, load: bool = True) -> Image.Image:
    """The image in a file's bytes; only its header unless `load`. Raises ValueError with the cause."""
    if not len(data):
        raise ValueError("the file is empty")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if load:
            image.load()
    except Image.DecompressionBombError:
        raise TooLarge(f"it has more pixels than the limit of {MAX_PIXELS:,}") from None
    except Image.UnidentifiedImageError:
        raise ValueError("it is not a JPEG, PNG, BMP, TIFF or WebP image") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise ValueError(f"it is damaged or truncated ({error})") from error
    return image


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
