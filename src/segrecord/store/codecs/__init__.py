"""How images and label maps are held in a row. No codec loses anything."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import simplejpeg

from segrecord.core import image_files
from segrecord.core.record import Encoded, Record
from segrecord.store.codecs import zstd

JPEG = "jpeg"  # the source file, untouched
FILE = "file"  # the source file, untouched, in any other format that Pillow reads
STRIPS = "strips"  # see `strips`
RAW = "raw"  # bare pixels, or a bare int32 label map: in memory only

_LABEL_TYPES: dict[str, np.dtype] = {"zstd-uint8": np.dtype("u1"), "zstd-int32": np.dtype("<i4")}


class Part(NamedTuple):
    """A contiguous piece of an image or a label map, and where its first pixel lies in the whole."""

    pixels: np.ndarray
    left: int
    top: int


def image_part(record: Record, rect: tuple[int, int, int, int], scratch: np.ndarray | None = None) -> Part:
    """uint8 RGB pixels that cover at least (x0, y0, x1, y1). Those outside it may hold anything.

    They may lie in `scratch`, a flat uint8 array, if that is large enough.
    """
    fits = scratch is not None and scratch.size >= 3 * record.height * record.width
    return Part(decode_image(record, rect, scratch if fits else None), 0, 0)


def label_map_part(record: Record, rect: tuple[int, int, int, int]) -> Part | None:
    """The same of the label map, in uint8 or int32; None if the record has none."""
    values = decode_label_map(record)
    return None if values is None else Part(values, 0, 0)


def decode_image(
    record: Record, window: tuple[int, int, int, int] | None = None, scratch: np.ndarray | None = None
) -> np.ndarray:
    """uint8 [H, W, 3], RGB. Given a window (x0, y0, x1, y1), pixels outside it may hold anything.

    The result may lie in `scratch`, if that is given: as many bytes as the image has.
    """
    codec, data = record.image
    if codec == RAW:
        return np.frombuffer(data, np.uint8).reshape(record.height, record.width, 3)
    if codec == JPEG:
        pixels = simplejpeg.decode_jpeg(data, buffer=scratch, strict=False)
    elif codec == STRIPS:
        from segrecord.store.codecs import strips  # Numba takes a moment to load.

        height, width = record.height, record.width
        stored = (width, height) if record.orientation >= 5 else (height, width)
        pixels = strips.decode(data, *stored, window if record.orientation == 1 else None)
    else:
        pixels = image_files.to_rgb(image_files.open_image(data))
    return image_files.orient(pixels, record.orientation)


def decode_reduced(record: Record, shrink: float) -> tuple[np.ndarray, int]:
    """A JPEG image at 1/2, 1/4 or 1/8 of its size, no smaller than 1/`shrink`; and that divisor."""
    divisor = next((each for each in (8, 4, 2) if each <= shrink), 1)
    if divisor == 1 or record.image.codec != JPEG or record.orientation != 1:
        return decode_image(record), 1
    height, width = -(-record.height // divisor), -(-record.width // divisor)
    pixels = simplejpeg.decode_jpeg(record.image.data, min_height=height, min_width=width, strict=False)
    if pixels.shape[:2] != (height, width) or min(height, width) < 8:  # Tiny sizes fit several divisors.
        return decode_image(record), 1
    return pixels, divisor


def encode_label_map(label_map: np.ndarray) -> Encoded:
    """From integers that fit int32."""
    small = label_map.dtype == np.uint8 or (label_map.min() >= 0 and label_map.max() <= 255)
    codec = "zstd-uint8" if small else "zstd-int32"
    return Encoded(codec, zstd.compress(label_map.astype(_LABEL_TYPES[codec], copy=False)))


def decode_label_map(record: Record) -> np.ndarray | None:
    """uint8 or int32 [H, W], read-only; None if the record has no label map."""
    if record.label_map is None:
        return None
    codec, data = record.label_map
    if codec == RAW:
        return np.frombuffer(data, np.int32).reshape(record.height, record.width)
    dtype = _LABEL_TYPES[codec]
    values = zstd.decompress(data, record.height * record.width * dtype.itemsize)
    return values.view(dtype).reshape(record.height, record.width)
