"""Painting images that are not 8-bit RGB: any bands, of any type.

Only the chosen bands are decoded. A crop that is at most mirrored and padded goes straight from its stored
type into the batch. Anything else is composed as float32, in the stored units. Pixels with no data become
their band's mean as they are decoded, so no later arithmetic meets a NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from segrecord.config.output import OutputOptions
from segrecord.core.record import Record
from segrecord.pipeline import frames, geometry
from segrecord.pipeline.geometry import Rect
from segrecord.pipeline.plan import Drawable, Fill, Filter, Layer, Plan
from segrecord.pipeline.render import filters, pixel_kernels, warp_kernels
from segrecord.pipeline.render.canvas import Draw, Painter, cropped_to, first_read, is_only_moved, pads_around
from segrecord.store.codecs import ImagePart

_STRIPE_VALUES = 2**23  # that are decoded at a time, where a large scene is resized
_UNMIRRORED = False, False


class BandPainter(Painter):
    def __init__(self, output: OutputOptions, chosen: Sequence[int] | None = None) -> None:
        """It paints the output's bands, unless others are `chosen`."""
        self._output, self._chosen = output, np.array(output.chosen if chosen is None else chosen)
        self.planes, self.dtype = len(self._chosen), np.dtype("float32")
        # For `place_bands`, each plane's mean, gain, value for no data, and what takes that value's place.
        self._as_stored = np.tile(np.array([0, 1, np.nan, 0], np.float32), (self.planes, 1))
        self._as_stored[:, 3] = output.band_levels()[0][self._chosen]
        self._normalised = self._as_stored.copy()
        if chosen is None and output.dtype != "uint8":
            mean, std = output.levels()
            self._normalised[:, 0], self._normalised[:, 1] = mean, 1 / std

    def prepare(self, plan: Plan, frame: int) -> list[Draw]:
        layer = plan.layers[0]
        is_alone = len(plan.layers) == 1 and layer.warp is None
        if not (is_alone and isinstance(layer, Layer) and is_only_moved(layer) and not layer.recolors):
            return [partial(self._draw_composed, plan, frame)]
        calls: list[Draw] = [partial(self._place, layer, frame, self._normalised)]
        for inner, outer, fill in pads_around(layer, plan):
            calls.append(partial(self._surround, inner, outer, self.color(fill)))
        return calls

    def pixels(self, plan: Plan, frame: int) -> np.ndarray:
        stored = self._output.stored_bands
        planes = BandPainter(self._output, range(stored.number)).composed(plan, frame)
        return as_type(planes.transpose(1, 2, 0), stored.dtype)

    def color(self, fill: Fill) -> np.ndarray:
        pixel = np.array(fill.color, np.float32)[self._chosen]
        self.recolor(fill, pixel)
        return pixel

    def recolor(self, part: Drawable, planes: np.ndarray) -> None:
        gains: Any
        for gains in part.recolors:  # Only `BandGains` gets past a recipe for these records.
            gains.of(self._chosen)(planes.reshape(self.planes, -1))

    def filter(self, function: Filter, planes: np.ndarray) -> None:
        for plane in planes:
            plane[:] = function(plane[..., None])[..., 0]

    def draw_upright(self, layer: Layer, frame: int, canvas: np.ndarray) -> None:
        rect = x0, y0, x1, y1 = layer.rect()
        if layer.recolors and canvas.shape[1:] != (y1 - y0, x1 - x0):
            planes = self.empty(y1 - y0, x1 - x0)
            self.draw_upright(cropped_to(layer, rect), frame, planes)
            canvas[:, y0:y1, x0:x1] = planes
            return
        if is_only_moved(layer):
            self._place(layer, frame, self._as_stored, canvas)
        else:
            self._resample(layer, layer.frames[frame].record, canvas)
        self.recolor(layer, canvas)

    def draw_warped(self, layer: Layer, frame: int, runs: np.ndarray, canvas: np.ndarray) -> None:
        record, forms = layer.frames[frame].record, geometry.canvas_forms(layer.x, layer.y, layer.warp)[:2]
        planes, left, top = self._floats(
            record, warp_kernels.source_window(forms, runs, record.width, record.height)
        )
        forms[:, 2] -= left, top
        warp_kernels.bilinear_planes(planes, forms, runs, canvas)

    def _draw_composed(self, plan: Plan, frame: int, out: np.ndarray) -> None:
        whole = 0, 0, plan.width, plan.height
        pixel_kernels.place_bands(self.composed(plan, frame), _UNMIRRORED, whole, self._normalised, out)

    def _place(self, layer: Layer, frame: int, levels: np.ndarray, out: np.ndarray) -> None:
        rect = x0, y0, x1, y1 = layer.rect()
        if not geometry.is_empty(rect):
            record, left, top = (
                layer.frames[frame].record,
                first_read(layer.x, x0, x1),
                first_read(layer.y, y0, y1),
            )
            planes = frames.band_part(record, (left, top, left + x1 - x0, top + y1 - y0), self._chosen).pixels
            mirrored = layer.x.scale < 0, layer.y.scale < 0
            pixel_kernels.place_bands(planes, mirrored, rect, self._with_no_data(levels, record), out)

    def _surround(self, inner: Rect, outer: Rect, color: np.ndarray, out: np.ndarray) -> None:
        values = np.empty((self.planes, 1, 1), out.dtype)
        pixel_kernels.place_bands(
            color.reshape(-1, 1, 1), _UNMIRRORED, (0, 0, 1, 1), self._normalised, values
        )
        pixel_kernels.surround(inner, outer, values.ravel(), out)

    def _resample(self, layer: Layer, record: Record, canvas: np.ndarray) -> None:
        x0, y0, _, _ = layer.rect()
        (columns, across), (rows, down) = filters.float_taps(record, layer.x, layer.y, layer.interpolation)
        left, right = int(columns.min()), int(columns.max()) + 1
        stripes = -(-self.planes * (right - left) * int(np.ptp(rows) + 1) // _STRIPE_VALUES)
        for first in range(0, len(rows), step := -(-len(rows) // stripes)):
            own, weights = rows[first : first + step], down[first : first + step]
            planes, _, top = self._floats(record, (left, int(own.min()), right, int(own.max()) + 1))
            filters.resample_planes(
                planes, (columns - left, across), (own - top, weights), (x0, y0 + first), canvas
            )

    def _floats(self, record: Record, rect: Rect) -> ImagePart:
        stored, left, top = frames.band_part(record, rect, self._chosen)
        planes, levels = self.empty(*stored.shape[1:]), self._with_no_data(self._as_stored, record)
        pixel_kernels.place_bands(
            stored, _UNMIRRORED, (0, 0, planes.shape[2], planes.shape[1]), levels, planes
        )
        return ImagePart(planes, left, top)

    def _with_no_data(self, levels: np.ndarray, record: Record) -> np.ndarray:
        if record.no_data:
            levels = levels.copy()
            levels[:, 2] = np.clip(record.no_data, -3e38, 3e38)[self._chosen]
        return levels


def as_type(values: np.ndarray, dtype: str) -> np.ndarray:
    """A contiguous copy, rounded and clipped where the type holds whole numbers."""
    if np.dtype(dtype).kind != "f":
        values = np.rint(values, dtype=np.float64).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, order="C")
