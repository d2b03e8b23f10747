"""Stored images as files again. Nothing is encoded lossily."""

from __future__ import annotations

import io
from pathlib import PurePosixPath

import numpy as np
from PIL import Image

from segrecord.core.bands import RGB
from segrecord.core.record import Record
from segrecord.formats import geotiff, images
from segrecord.store import codecs

_LOSSLESS = {".bmp": "BMP", ".tif": "TIFF", ".tiff": "TIFF", ".ppm": "PPM"}
_ENDINGS: dict[str | None, tuple[str, ...]] = {
    "JPEG": (".jpg", ".jpeg"),
    "MPO": (".jpg", ".jpeg"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
}


def encode(pixels: np.ndarray, kind: str = "PNG") -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, compress_level=1)
    return buffer.getvalue()


def as_in_source(record: Record) -> bytes:
    """The source's own file where it was kept, and otherwise its pixels in the format that it had."""
    if record.image.codec in (codecs.JPEG, codecs.FILE):
        return bytes(record.image.data)
    return encode(codecs.decode_image(record), _LOSSLESS.get(_ending(record), "PNG"))


def is_misnamed(record: Record) -> bool:
    """Whether `as_in_source` gives a PNG for an image whose name promises another format."""
    kept = record.image.codec in (codecs.JPEG, codecs.FILE)
    return not kept and _ending(record) not in ("", ".png", *_LOSSLESS)


def upright(record: Record) -> tuple[bytes, str]:
    """A file that shows the labelled image whether or not its reader follows EXIF, and its ending."""
    if record.bands != RGB or (record.georeference and record.image.codec != codecs.FILE):
        return geotiff.encode(codecs.decode_image(record), record.georeference, record.no_data), ".tif"
    if record.image.codec in (codecs.JPEG, codecs.FILE) and record.orientation == 1:
        header = images.open_image(record.image.data, load=False)
        if header.format in _ENDINGS and images.exif_code(header) == 1:
            endings, own = _ENDINGS[header.format], PurePosixPath(record.file_name).suffix
            return bytes(record.image.data), own if own.lower() in endings else endings[0]
    return encode(codecs.decode_image(record)), ".png"


def is_plain_jpeg(record: Record) -> bool:
    """Whether a reader that ignores EXIF, as TensorFlow does, sees the labelled image in its bytes."""
    return record.image.codec == codecs.JPEG and record.orientation == 1


def jpeg_or_png(record: Record) -> bytes:
    """For a reader that ignores EXIF."""
    return bytes(record.image.data) if is_plain_jpeg(record) else as_png(record)


def as_png(record: Record) -> bytes:
    """An upright RGB PNG: the source's own file if it is one."""
    if record.image.codec == codecs.FILE and record.orientation == 1:
        header = images.open_image(record.image.data, load=False)
        if (header.format, header.mode) == ("PNG", "RGB"):
            return bytes(record.image.data)
    return encode(codecs.decode_image(record))


def _ending(record: Record) -> str:
    return PurePosixPath(record.file_name).suffix.lower()
