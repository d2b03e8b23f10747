"""Reading a window of an array's values from a file: from bare rows, or from a TIFF's strips or tiles.

A `Reader` takes (x0, y0, x1, y1), and gives [bands, h, w]. It raises whatever its decoder does.
"""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np

from segrecord.formats import geotiff

Rect = tuple[int, int, int, int]
Reader = Callable[[Rect], np.ndarray]

_LERC = 34887  # TIFF's number for this compression


def rows_reader(file: BinaryIO, start: int, shape: Sequence[int], dtype: np.dtype, planar: bool) -> Reader:
    """For values that lie in a file as they are. `shape` is the number of bands, the height and the width."""
    count, height, width = shape

    def read(rect: Rect) -> np.ndarray:
        (x0, y0, x1, y1), line = rect, width * dtype.itemsize
        if not planar:
            rows = array_at(file, start + y0 * line * count, (y1 - y0, width, count), dtype)
            return rows[:, x0:x1].transpose(2, 0, 1)
        starts = (start + (band * height + y0) * line for band in range(count))
        planes = [array_at(file, at, (y1 - y0, width), dtype)[:, x0:x1] for at in starts]
        return np.stack(planes) if count > 1 else planes[0][None]

    return read


def array_at(file: BinaryIO, start: int, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    file.seek(0, io.SEEK_END)
    if file.tell() < start + size:
        raise ValueError("its values end early")
    file.seek(start)
    return np.frombuffer(file.read(size), dtype).reshape(shape)


def page_reader(page: Any) -> Reader:
    """For one of tifffile's pages. It keeps the strips or tiles that the next window may need too."""
    (planes, _, height, width, samples), file = page.shaped, page.parent.filehandle
    if page.is_final:
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        return rows_reader(file, page.dataoffsets[0], (planes * samples, height, width), dtype, samples == 1)
    rows, columns = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
    down, across = -(-height // rows), -(-width // columns)
    held: dict[int, np.ndarray] = {}

    def segment(index: int) -> np.ndarray:
        """[samples, h, w]. GDAL leaves out a segment that holds nothing but no data."""
        if not page.databytecounts[index]:
            return np.full((samples, rows, columns), _blank(page), page.dtype)
        data = array_at(file, page.dataoffsets[index], [page.databytecounts[index]], np.dtype("u1")).tobytes()
        if page.compression == _LERC and page.dtype.kind == "f":
            return _lerc_floats(data, samples)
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


def _lerc_floats(data: bytes, samples: int) -> np.ndarray:
    """LERC keeps NaN in a mask of its own, which tifffile passes over."""
    import imagecodecs

    values, valid = imagecodecs.lerc_decode(data, masks=True)
    planes = values.transpose(2, 0, 1) if samples > 1 else values[None]
    return planes if valid is None else np.where(valid, planes, np.nan).astype(values.dtype)
