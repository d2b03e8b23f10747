"""Small gray pictures of stored images, at little more than the cost of decoding them."""

from __future__ import annotations

import numpy as np
import simplejpeg
from PIL import Image

from segrecord.core.bands import RGB
from segrecord.core.record import Record
from segrecord.formats import images
from segrecord.inspection.preview.stretch import Stretch
from segrecord.store import codecs

_OVERSAMPLING = 1.5  # A JPEG's reduced pixels are plain means, which would alias at the thumbnail's own size.


def thumbnail(record: Record, side: int) -> np.ndarray:
    """uint8 [side, side]: the whole image, whatever its shape. A resized copy gives nearly the same."""
    if record.image.codec == codecs.JPEG and record.bands == RGB:
        return images.orient(_of_jpeg(record, side), record.orientation)
    stretch = Stretch((0,)) if record.bands == (1, "uint8") else Stretch.of_one(record)
    gray = Image.fromarray(stretch.stored_picture(record)).convert("L")
    return np.asarray(gray.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=3))


def _of_jpeg(record: Record, side: int) -> np.ndarray:
    height, width = (record.height, record.width)[:: -1 if record.orientation >= 5 else 1]
    most = min(height, width) / max(_OVERSAMPLING * side, 8)
    divisor = next((factor for factor in (8, 4, 2) if factor <= most), 1)
    least = {"min_height": -(-height // divisor), "min_width": -(-width // divisor)} if divisor > 1 else {}
    gray = simplejpeg.decode_jpeg(codecs.file_bytes(record), "gray", strict=False, **least)[..., 0]
    box = 0, 0, width / divisor, height / divisor  # The last row and column are only partly the image's.
    return np.asarray(Image.fromarray(gray).resize((side, side), Image.Resampling.BILINEAR, box))
