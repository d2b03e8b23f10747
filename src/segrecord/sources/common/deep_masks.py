"""Masks whose values Pillow loses: it keeps only the high byte in color, and misreads some TIFFs."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from PIL import Image

from segrecord.core.image_files import TIFF_STARTS, TooLarge
from segrecord.core.limits import MAX_PIXELS

_BITS, _SOFTWARE, _LZW = 258, 305, 5  # two of TIFF's tags, and a compression that tifffile alone lacks
_STRETCH = 257  # An editor makes 16 bits of 8 by multiplying with this.


def is_misread(data: bytes, header: Image.Image) -> bool:
    """Whether Pillow, which has opened this file, may give other values than it holds."""
    if header.format == "PNG":
        return data[24] == 16 and header.mode[0] != "I"
    if header.format != "TIFF":
        return False
    tags = getattr(header, "tag_v2", {})
    if header.mode == "1":  # tifffile marks an array of booleans so that True shows as black.
        return str(tags.get(_SOFTWARE)).startswith("tifffile")
    if header.mode in ("I", "F"):
        return data.startswith(b"MM")
    return header.mode in ("RGB", "RGBA") and max(tags.get(_BITS, (8,))) > 8


def exact_image(data: bytes) -> Image.Image:
    """The values of a PNG or TIFF file, in a mode that holds them. Raises ValueError with the cause."""
    values = _tiff_values(data) if data.startswith(TIFF_STARTS) else _opencv_values(data)
    if values.ndim == 3 and values.shape[2] in (3, 4) and values.dtype.kind in "iu":
        return _color_image(values)
    if values.ndim != 2:
        raise ValueError(
            f"it holds {values.dtype} values in the shape {values.shape}, not one for each pixel"
        )
    return Image.fromarray(values) if values.dtype == bool else _number_image(values)


def _number_image(values: np.ndarray) -> Image.Image:
    with np.errstate(invalid="ignore"):
        numbers = values.astype(np.int32)
    if (numbers != values).any():
        raise ValueError("its values are not whole numbers of at most 32 bits")
    return Image.fromarray(numbers)


def _color_image(values: np.ndarray) -> Image.Image:
    paint, alpha = values[..., :3], values[..., 3:]
    if alpha.max(initial=0) > 255:
        alpha = alpha >> 8
    if paint.min() < 0 or paint.max() > 255:
        if (paint % _STRETCH).any() and (paint == paint[..., :1]).all():
            return _number_image(paint[..., 0] * (alpha[..., 0] > 0) if alpha.any() else paint[..., 0])
        paint = paint >> 8
    return Image.fromarray(np.dstack((paint, alpha)).astype(np.uint8))


def _opencv_values(data: bytes) -> np.ndarray:
    import cv2

    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("it is damaged, or its values are of a type that cannot be read")
    return np.dstack((values[..., 2::-1], values[..., 3:])) if values.ndim == 3 else values


def _tiff_values(data: bytes) -> np.ndarray:
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            page: Any = file.pages[0]
            if page.imagelength * page.imagewidth > MAX_PIXELS or page.nbytes > 8 * MAX_PIXELS:
                raise TooLarge
            if any(other.shape == page.shape for other in file.pages[1:2]):
                raise ValueError("it has several pages")
            if page.tags.valueof("Orientation", 1) != 1:
                raise ValueError(
                    "it has a rotation tag, which is followed only in TIFFs of 8 bits or plain gray"
                )
            if page.compression == _LZW:
                return _opencv_values(data)
            values = page.asarray(maxworkers=1)
            return np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # tifffile raises many types on damaged files.
        raise ValueError(f"it is damaged or truncated ({error})") from error
