"""Images of any bands and any type, read a window at a time: TIFF, `.npy` and arrays.

    with open_raster(path) as raster:
        planes = raster.read((0, 0, 256, 256))   # [bands, 256, 256]

Opening reads only headers. Everything here raises ValueError with the cause, or OSError.
"""

from __future__ import annotations

import functools
import io
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from segrecord.core.limits import MAX_BANDS, MAX_DECODED_BYTES, MAX_PIXELS
from segrecord.formats import geotiff, images

Rect = tuple[int, int, int, int]  # x0, y0, x1, y1
Reader = Callable[[Rect], np.ndarray]

WITH_ALPHA = ("RGBA", "LA")  # Pillow's modes
_INVERTED, _GRAY, _RGB, _CMYK = 0, 1, 2, 5  # TIFF's photometric interpretations
_MASK_PAGE = 4  # the flag of a page that only says which pixels have data
_LONG_AXIS = 32
_MOST_PAGES = 2**15  # that are looked at


@dataclass(frozen=True)
class Raster:
    """An image whose values are read when they are asked for. A TIFF's pages are further bands."""

    probe: images.Probe
    count: int  # of bands
    dtype: np.dtype
    read: Reader  # [count, h, w], not to be written to
    chunk: tuple[int, int] = (1, 1)  # The file decodes at least this height and width at a time.
    no_data: tuple[float | None, ...] = ()  # as the file declares it for each band, if it does
    georeference: str = ""  # see `geotiff`
    alpha: bool = False  # The last band is marked as alpha.
    is_rgb: bool = False  # The first three bands are known to be red, green and blue.
    inverted: bool = False  # Zero is white.
    paged: bool = False  # A viewer shows only the first of its pages.
    is_picture: bool = False  # One gray or color picture of 8 bits, which Pillow reads from the file's bytes.

    def __post_init__(self) -> None:
        if self.size[0] * self.size[1] > MAX_PIXELS:
            raise images.TooLarge
        if self.count > MAX_BANDS:
            raise images.TooLarge(f"it has {self.count:,} bands, and the limit is {MAX_BANDS:,}")
        if self.dtype.kind not in "iuf" or self.dtype.itemsize > 8 or not self.count * min(self.size):
            raise images.Unreadable(f"it holds {self.dtype} in the shape {(*self.size, self.count)}")

    @property
    def size(self) -> tuple[int, int]:
        return self.probe.size

    @property
    def nbytes(self) -> int:
        return self.size[0] * self.size[1] * self.count * self.dtype.itemsize

    def whole(self) -> np.ndarray:
        """[H, W, count]."""
        if self.nbytes > MAX_DECODED_BYTES:
            raise _too_large_a_piece(self.nbytes)
        return self.read((0, 0, self.size[1], self.size[0])).transpose(1, 2, 0)

    def windows(self, step: int, most_bytes: int) -> Iterator[Rect]:
        """Windows that cover the image and suit its file, with edges at multiples of `step`."""
        (height, width), depth = self.size, self.count * self.dtype.itemsize
        rows, least_columns = (
            -(-min(chunk, side) // step) * step for chunk, side in zip(self.chunk, self.size)
        )
        rows = step if self.chunk[1] >= width else rows  # A decoded strip serves several windows.
        rows *= max(most_bytes // (depth * rows * width), 1)
        columns = max(most_bytes // (depth * rows) // least_columns, 1) * least_columns
        for top, left in itertools.product(range(0, height, rows), range(0, width, columns)):
            yield left, top, min(left + columns, width), min(top + rows, height)

    def oriented(self, orientation: int) -> Raster:
        """Turned as an EXIF code says. Few files need that, so the image is then held whole."""
        if orientation == 1:
            return self
        probe = self.probe._replace(size=images.turned_size(self.size, orientation))
        read = _from_whole(lambda: images.orient(self.whole(), orientation))
        return replace(self, probe=probe, read=read, chunk=(1, 1), georeference="")


class Hint(NamedTuple):
    """What is known of an image from elsewhere. It tells which axis of a bare array holds the bands."""

    size: tuple[int, int] | None = None
    bands: int | None = None

    def bands_first(self, shape: Sequence[int]) -> bool:
        """Whether the first axis holds them, and not the last. It is the first of these that tells:

        1. The one that leaves the known size, or else has the known number of bands, or else leaves a square.
        2. The shorter, unless both are long enough for a side of an image, and nothing else is known.
        """
        size = (tuple(shape[1:]) == self.size) - (tuple(shape[:2]) == self.size)
        count = (shape[0] == self.bands) - (shape[2] == self.bands)
        told = size or count or (shape[1] == shape[2]) - (shape[0] == shape[1])
        if not (told or self.size) and min(shape[0], shape[2]) > _LONG_AXIS and len(set(shape)) > 1:
            raise images.Unreadable(
                f"its array has the shape {tuple(shape)}, and nothing tells which axis holds the bands",
                "Save it as a TIFF, with planarconfig='contig' if they are last and 'separate' if first.",
            )
        return (told or shape[2] - shape[0]) > 0


_NO_HINT = Hint()


def of_array(values: np.ndarray, alpha: bool = False) -> Raster:
    """From [H, W] or [H, W, bands]."""
    values = np.atleast_3d(values)
    return _raster(values.shape[:2], values.shape[2], values.dtype, _from_whole(lambda: values), alpha=alpha)


@contextmanager
def open_raster(source: Path | bytes, hint: Hint = _NO_HINT) -> Iterator[Raster]:
    """An image of any supported format."""
    with ExitStack() as stack:
        file: BinaryIO = (
            stack.enter_context(source.open("rb")) if isinstance(source, Path) else io.BytesIO(source)
        )
        head = file.read(8)
        file.seek(0)
        if images.is_tiff(head):
            with images.as_value_error():
                raster = _of_tiff(stack.enter_context(images.tiff_file(file)), file, hint)
        else:
            raster = _of_npy(file, hint) if images.is_npy(head) else _of_picture(file)
        yield raster


def probe_file(path: Path, size: tuple[int, int] | None = None) -> images.Probe:
    """The size and orientation of an image's file, however large. `size` is that of its labels, if known."""
    with open_raster(path, Hint(size)) as raster:
        return raster.probe


def array_of(image: Image.Image) -> np.ndarray:
    """The values of a Pillow image as gray or RGB, with alpha where the mode has a band for it."""
    is_plain = image.mode in ("1", "L", "RGB", *WITH_ALPHA) or image.mode[0] in "IF"
    values = np.asarray(image) if is_plain else images.to_rgb(image)
    return values.view(np.uint8) != 0 if values.dtype == bool else values  # Pillow's True is 255.


def _raster(size: Sequence[int], count: int, dtype: np.dtype, read: Reader, **fields: Any) -> Raster:
    """With the values in this machine's byte order, bits as 0 and 255, and float16 as float32."""
    kind = np.dtype("u1" if dtype.kind == "b" else "f4" if dtype.str[1:] == "f2" else dtype.newbyteorder("="))

    def checked(rect: Rect) -> np.ndarray:
        with images.as_value_error():
            values = read(rect)
        return values * np.uint8(255) if dtype.kind == "b" else values.astype(kind, copy=False)

    fields = {"probe": images.Probe((size[0], size[1])), "is_rgb": count in (3, 4), **fields}
    return Raster(count=count, dtype=kind, read=checked, **fields)


def _from_whole(decode: Callable[[], np.ndarray]) -> Reader:
    """For a file that decodes only whole, to [H, W] or [H, W, bands]."""
    whole = functools.cache(lambda: np.atleast_3d(decode()).transpose(2, 0, 1))
    return lambda rect: whole()[:, rect[1] : rect[3], rect[0] : rect[2]]


def _too_large_a_piece(size: int) -> ValueError:
    return images.TooLarge(
        f"it must be decoded {size:,} bytes at a time, and the limit is {MAX_DECODED_BYTES:,}",
        "Save it as a tiled TIFF, as with `gdal_translate -co TILED=YES`.",
    )


def _of_picture(file: BinaryIO) -> Raster:
    """Any format but TIFF that Pillow knows."""
    data = file.read()
    header = images.open_image(data, load=False)
    deep = images.is_deep(data, header)
    count = images.png_samples(data) if deep and header.format == "PNG" else _samples(header)

    def decode() -> np.ndarray:
        if images.is_plain_jpeg(header) and not images.jpeg_complaint(data):
            return images.decode_jpeg(data)[..., :count]
        if not deep:
            return array_of(images.open_image(data))
        values = np.atleast_3d(images.decode(data))
        return values[..., [0, 3]] if count == 2 else values[..., :count]

    # Pillow widens the 16 bits of a PGM, and in older versions of a PNG.
    dtype = np.dtype("f4" if header.mode == "F" else "u2" if deep else "?" if header.mode == "1" else "u1")
    probe = images.probe(data, header if header.format == "JPEG" else None)
    fields = {"probe": probe, "alpha": count in (2, 4), "is_picture": not deep}
    return _raster(probe.size, count, dtype, _from_whole(decode), **fields)


def _samples(header: Image.Image) -> int:
    """How many bands `array_of` gives."""
    return 1 if header.mode[0] in "1IF" else {"L": 1, "LA": 2, "RGBA": 4}.get(header.mode, 3)


def _of_npy(file: BinaryIO, hint: Hint) -> Raster:
    shape, fortran_order, dtype = images.npy_header(file)
    if len(shape) not in (2, 3):
        raise ValueError(f"its array has the shape {shape}, and not [H, W, bands] or [H, W]")
    first = len(shape) == 3 and hint.bands_first(shape)
    count, height, width = shape if first else (*shape[2:], 1)[:1] + shape[:2]
    start, planar = file.tell(), first or count == 1
    if file.seek(0, io.SEEK_END) < start + math.prod(shape) * dtype.itemsize:
        raise ValueError("it is damaged or truncated (its array ends early)")

    def whole() -> np.ndarray:
        values = _array_at(file, start, shape[::-1], dtype).T
        return values.transpose(1, 2, 0) if first else values

    read = _from_whole(whole) if fortran_order else _rows(file, start, (count, height, width), dtype, planar)
    return _raster((height, width), count, dtype, read, chunk=(1, width))


def _rows(file: BinaryIO, start: int, shape: tuple[int, int, int], dtype: np.dtype, planar: bool) -> Reader:
    """For values that lie in a file as they are. `shape` is the number of bands, the height and the width."""
    count, height, width = shape

    def read(rect: Rect) -> np.ndarray:
        (x0, y0, x1, y1), line = rect, width * dtype.itemsize
        if not planar:
            return _array_at(file, start + y0 * line * count, (y1 - y0, width, count), dtype)[
                :, x0:x1
            ].transpose(2, 0, 1)
        starts = (start + (band * height + y0) * line for band in range(count))
        return np.stack([_array_at(file, at, (y1 - y0, width), dtype)[:, x0:x1] for at in starts])

    return read


def _array_at(file: BinaryIO, start: int, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    if (size := math.prod(shape) * dtype.itemsize) > MAX_DECODED_BYTES:
        raise _too_large_a_piece(size)
    file.seek(start)
    if len(data := file.read(size)) < size:
        raise ValueError("its values end early")
    return np.frombuffer(data, dtype).reshape(shape)


def _of_tiff(tiff: Any, file: BinaryIO, hint: Hint) -> Raster:
    first, samples = tiff.pages[0], tiff.pages[0].samplesperpixel
    probe, stored = images.probe_page(first), (first.imagelength, first.imagewidth)
    # Pages of another size are thumbnails and overviews.
    looked_at = itertools.islice(tiff.pages, _MOST_PAGES)
    pages = [page for page in looked_at if page.shape == first.shape and not page.subfiletype & _MASK_PAGE]
    pages = pages or [first]
    colors = {_INVERTED: 1, _GRAY: 1, _RGB: 3, _CMYK: 4}.get(first.photometric, min(samples, 3))
    alpha = len(pages) == 1 and samples == colors + 1 and any(first.extrasamples)
    is_one = len(pages) == 1 and samples == colors + alpha
    fits_bytes = first.dtype is None or (first.dtype in (np.uint8, bool) and first.bitspersample <= 8)
    fields: dict[str, Any] = {
        "probe": probe,
        "alpha": alpha,
        "georeference": geotiff.georeference(first) * (probe.orientation == 1),
    }
    if is_one and (
        first.photometric not in (_INVERTED, _GRAY, _RGB) or (fits_bytes and first.bitspersample != 8)
    ):
        file.seek(0)  # Only Pillow knows how to show a palette, CMYK or packed bits.
        return replace(_of_picture(file), georeference=fields["georeference"])
    if first.dtype is None or first.imagedepth > 1:
        raise ValueError(f"its values have the shape {first.shape} and {first.bitspersample} bits")
    dtype, count = np.result_type(*{page.dtype for page in pages}), samples * len(pages)
    shape = _array_shape(tiff, pages)
    if shape and not hint.bands_first(shape):  # tifffile saves [H, W, bands] as H pages of W × bands.
        whole_page = 0, 0, shape[2], shape[1]

        def read_rows(rect: Rect) -> np.ndarray:
            rows = [
                _page_reader(page, file)(whole_page)[0, rect[0] : rect[2]]
                for page in pages[rect[1] : rect[3]]
            ]
            return np.stack(rows).transpose(2, 0, 1)

        return _raster(shape[:2], shape[2], dtype, read_rows, chunk=(1, shape[1]))
    readers = [_page_reader(page, file) for page in pages[: MAX_BANDS + 1]]
    if (tiff.imagej_metadata or {}).get("images", 1) > len(pages) and first.is_final and samples == 1:
        count = tiff.imagej_metadata["images"]  # Past 4 GB, ImageJ lists only the first page.
        kind = dtype.newbyteorder(tiff.byteorder)
        readers = [_rows(file, first.dataoffsets[0], (count, *stored), kind, True)]
    chunk = (first.tilelength, first.tilewidth) if first.is_tiled else (first.rowsperstrip, stored[1])
    if not first.is_final and (piece := math.prod(chunk) * count * dtype.itemsize) > MAX_DECODED_BYTES:
        raise _too_large_a_piece(piece)
    raster = _raster(
        stored,
        count,
        dtype,
        lambda rect: np.concatenate([read(rect) for read in readers]) if readers[1:] else readers[0](rect),
        chunk=chunk,
        no_data=(geotiff.no_data(first),) * count,
        is_rgb=colors == 3,
        inverted=first.photometric == _INVERTED,
        paged=len(pages) > 1,
        is_picture=is_one and fits_bytes,
    )
    return replace(raster.oriented(probe.orientation), **fields)


def _array_shape(tiff: Any, pages: Sequence[Any]) -> tuple[int, ...] | None:
    """The shape of a bare three-dimensional array that tifffile has saved as pages, naming no axes."""
    described = (tiff.shaped_metadata or [{}])[0] if len(pages) > 1 and tiff.is_shaped else {}
    shape = tuple(described.get("shape", ()))
    is_bare = len(shape) == 3 and shape == (len(pages), *pages[0].shape) and "axes" not in described
    return shape if is_bare else None


def _page_reader(page: Any, file: BinaryIO) -> Reader:
    """Reads the strips or the tiles under a window, and keeps those that the next window may need too."""
    planes, _, height, width, samples = page.shaped
    if page.is_final:
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        return _rows(file, page.dataoffsets[0], (planes * samples, height, width), dtype, samples == 1)
    rows, columns = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
    down, across = -(-height // rows), -(-width // columns)
    held: dict[int, np.ndarray] = {}

    def segment(index: int) -> np.ndarray:
        """[samples, h, w]. GDAL leaves out a segment that holds nothing but no data."""
        if not page.databytecounts[index]:
            return np.full((samples, rows, columns), _blank(page), page.dtype)
        data = _array_at(
            file, page.dataoffsets[index], [page.databytecounts[index]], np.dtype("u1")
        ).tobytes()
        return page.decode(data, index, jpegtables=page.jpegtables)[0][0].transpose(2, 0, 1)

    def read(rect: Rect) -> np.ndarray:
        x0, y0, x1, y1 = rect
        out, earlier = np.empty((planes, samples, y1 - y0, x1 - x0), page.dtype), dict(held)
        held.clear()
        tops, lefts = range(y0 - y0 % rows, y1, rows), range(x0 - x0 % columns, x1, columns)
        for plane, top, left in itertools.product(range(planes), tops, lefts):
            index = (plane * down + top // rows) * across + left // columns
            values = earlier.pop(index) if index in earlier else segment(index)
            bottom, right = min(top + rows, height), min(left + columns, width)
            if bottom > y1 or right > x1:
                held[index] = values
            x, y, x_end, y_end = max(left, x0), max(top, y0), min(right, x1), min(bottom, y1)
            part = values[:, y - top : y_end - top, x - left : x_end - left]
            out[plane, :, y - y0 : y_end - y0, x - x0 : x_end - x0] = part
        return out.reshape(-1, y1 - y0, x1 - x0)

    return read


def _blank(page: Any) -> float:
    value = geotiff.no_data(page) or 0
    return 0 if math.isnan(value) and page.dtype.kind != "f" else value
