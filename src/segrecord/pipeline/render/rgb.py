"""Painting 8-bit RGB.

One upright image within its pads goes straight into the batch. Anything else is first composed in bytes.
"""

from __future__ import annotations

from functools import lru_cache, partial

import numpy as np

from segrecord.config.output import OutputOptions
from segrecord.core.record import Encoded, Record
from segrecord.pipeline import frames, geometry
from segrecord.pipeline.geometry import Rect
from segrecord.pipeline.plan import Drawable, Fill, Filter, Layer, Plan
from segrecord.pipeline.render import filters, pixel_kernels, warp_kernels
from segrecord.pipeline.render.canvas import Draw, Painter, cropped_to, first_read, is_only_moved, pads_around
from segrecord.store import codecs


class Normalization:
    """How a byte of each channel becomes an output value."""

    def __init__(self, output: OutputOptions) -> None:
        mean, std = output.levels()
        self.channels, self._dtype = output.chosen, output.dtype
        self.levels = np.column_stack([mean, 1 / std]).astype(np.float32)  # each plane's mean, and 1 / std

    @lru_cache(maxsize=16)  # noqa: B019
    def of_color(self, color: tuple[int, ...]) -> np.ndarray:
        """A value for each plane, as the kernels write it."""
        values = np.array(color, np.float32)[list(self.channels)]
        if self._dtype != "uint8":
            values = (values - self.levels[:, 0]) * self.levels[:, 1]
        return values.astype(self._dtype).view("uint16" if self._dtype == "float16" else self._dtype)


BYTES = Normalization(OutputOptions(dtype="uint8"))


class RgbPainter(Painter):
    planes, dtype = 3, np.dtype("uint8")

    def __init__(self, output: OutputOptions) -> None:
        self._normalization, self._reduced = Normalization(output), output.reduced_decode
        self.shares_decoding = not self._reduced

    def prepare(self, plan: Plan, frame: int) -> list[Draw]:
        layer, normalization = plan.layers[0], self._normalization
        if len(plan.layers) > 1 or not isinstance(layer, Layer) or layer.warp is not None:
            return [partial(self._draw_composed, plan, frame)]
        # One upright image within its pads: each output value is written once.
        calls = [self._prepare_layer(layer, frame, normalization)]
        for inner, outer, fill in pads_around(layer, plan):
            color = tuple(self.color(fill).tolist()) if fill.recolors else fill.color
            calls.append(partial(pixel_kernels.surround, inner, outer, normalization.of_color(color)))
        return calls

    def pixels(self, plan: Plan, frame: int) -> np.ndarray:
        planes = self.empty(plan.height, plan.width)
        for draw in _IN_BYTES.prepare(plan, frame):
            draw(planes)
        return np.dstack(list(planes))

    def color(self, fill: Fill) -> np.ndarray:
        pixel = np.array(fill.color, np.uint8)
        self.recolor(fill, pixel)
        return pixel

    def recolor(self, part: Drawable, planes: np.ndarray) -> None:
        for recolor in part.recolors:
            recolor(planes.reshape(3, -1))

    def filter(self, function: Filter, planes: np.ndarray) -> None:
        planes[:] = function(np.stack(list(planes), axis=-1)).transpose(2, 0, 1)

    def draw_upright(self, layer: Layer, frame: int, canvas: np.ndarray) -> None:
        self._prepare_layer(layer, frame, BYTES)(canvas)

    def draw_warped(self, layer: Layer, frame: int, runs: np.ndarray, canvas: np.ndarray) -> None:
        record, forms = layer.frames[frame].record, geometry.canvas_forms(layer.x, layer.y, layer.warp)[:2]
        if (
            self._reduced
            and record.image.codec == codecs.JPEG
            and (shrink := np.linalg.norm(forms[:, :2], -2)) >= 2
        ):
            pixels, divisor = frames.reduced_image(record, float(shrink))
            forms /= divisor
        else:
            window = warp_kernels.source_window(forms, runs, record.width, record.height)
            pixels, left, top = frames.image_part(record, window)
            forms[:, 2] -= left, top
        flat = pixels.reshape(-1) if pixels.size >= 8 else np.resize(pixels, 8)
        words: np.ndarray = np.ndarray(len(flat) - 7, "<u8", flat, strides=(1,))
        words.flags.writeable = False  # so that the kernel is compiled once, whatever the source
        warp_kernels.bilinear(words, (pixels.shape[1], len(pixels)), forms, runs, canvas)

    def _draw_composed(self, plan: Plan, frame: int, out: np.ndarray) -> None:
        _place_planes(self.composed(plan, frame), (0, 0, plan.width, plan.height), self._normalization, out)

    def _prepare_layer(self, layer: Layer, frame: int, normalization: Normalization) -> Draw:
        """Works out the geometry, and gives the function that decodes the layer and draws it."""
        rect = x0, y0, x1, y1 = layer.rect()
        if x0 == x1 or y0 == y1:
            return lambda out: None
        record = layer.frames[frame].record
        if not layer.recolors:
            return _resampling(record, layer, rect, normalization, self._reduced)
        alone = cropped_to(layer, rect)
        resample = _resampling(record, alone, alone.rect(), BYTES, self._reduced)

        def draw(out: np.ndarray) -> None:
            planes = np.empty((3, y1 - y0, x1 - x0), np.uint8)
            resample(planes)
            self.recolor(layer, planes)
            _place_planes(planes, rect, normalization, out)

        return draw


_IN_BYTES = RgbPainter(OutputOptions(dtype="uint8"))


def _place_planes(planes: np.ndarray, rect: Rect, normalization: Normalization, out: np.ndarray) -> None:
    pixel_kernels.place_planes(planes, rect, normalization.channels, normalization.levels, out)


def _resampling(
    record: Record, layer: Layer, rect: Rect, normalization: Normalization, reduced: bool
) -> Draw:
    x, y, channels, levels = layer.x, layer.y, normalization.channels, normalization.levels
    if reduced and (shrink := 1 / max(abs(x.scale), abs(y.scale))) >= 2 and record.image.codec == codecs.JPEG:
        return partial(_draw_reduced, record, layer, shrink, rect, normalization)
    is_resized = not is_only_moved(layer)  # One more pixel on each side may cost a ring of stored tiles.
    (x0, x1), (y0, y1) = x.source_range(record.width, is_resized), y.source_range(record.height, is_resized)

    def place(out: np.ndarray) -> None:
        pixels, left, top = frames.image_part(record, (x0, y0, x1, y1))
        corner = first_read(x, rect[0], rect[2]) - left, first_read(y, rect[1], rect[3]) - top
        pixel_kernels.place(pixels, corner, (x.scale < 0, y.scale < 0), rect, channels, levels, out)

    def bilinear(taps: np.ndarray, out: np.ndarray) -> None:
        pixels, left, top = frames.image_part(record, (x0, y0, x1, y1))
        pixel_kernels.resample(pixels, (left, top), taps, rect, channels, levels, out)

    def filtered(out: np.ndarray) -> None:
        pixels = filters.visible_pixels(record, x, y, layer.interpolation)
        pixel_kernels.place(pixels, (0, 0), (False, False), rect, channels, levels, out)

    if not is_resized or layer.interpolation != "linear":
        return filtered if is_resized else place
    maps = (x.scale, x.offset, record.width - 1.0), (y.scale, y.offset, record.height - 1.0)
    return partial(bilinear, pixel_kernels.linear_taps(maps, rect))


def _draw_reduced(
    record: Record, layer: Layer, shrink: float, rect: Rect, normalization: Normalization, out: np.ndarray
) -> None:
    pixels, divisor = frames.reduced_image(record, shrink)
    x, y = (axis._replace(scale=axis.scale * divisor) for axis in (layer.x, layer.y))
    smaller = Record(record.key, len(pixels), pixels.shape[1], Encoded(codecs.RAW, pixels.data))
    _resampling(smaller, layer._replace(x=x, y=y), rect, normalization, False)(out)
