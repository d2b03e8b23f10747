"""Drawing one layer whose map turns or shears it."""

from __future__ import annotations

import numpy as np

from segrecord.pipeline import geometry
from segrecord.pipeline.plan import Layer, Part
from segrecord.pipeline.render import canvas_kernels, parts, warp_kernels
from segrecord.pipeline.render.layers import BYTES, prepare_layer, within
from segrecord.store import codecs


def visible_area(part: Part) -> np.ndarray:
    """int32 [R, 4]: rectangles that make up the pixels in which a layer, a fill or a group shows."""
    if part.warp is None:
        return np.array([part.rect()], np.int32)
    return warp_kernels.visible_runs(geometry.canvas_forms(part.x, part.y, part.warp), part.rect())


def draw_transposed(layer: Layer, frame: int, reduced: bool, out: np.ndarray) -> None:
    """Into uint8 [3, H, W]. The pixels are those of the upright image, with its interpolation."""
    rect = x0, y0, x1, y1 = layer.rect()
    alone, upright = within(layer, rect), np.empty((3, x1 - x0, y1 - y0), np.uint8)
    prepare_layer(alone._replace(x=alone.y, y=alone.x, warp=None), frame, BYTES, reduced)(upright)
    canvas_kernels.transpose(upright, (x0, y0), out)


def draw_warped(layer: Layer, frame: int, reduced: bool, runs: np.ndarray, out: np.ndarray) -> None:
    """Fill some runs of uint8 [3, H, W], bilinearly and without the layer's color changes."""
    if not reduced:
        layer.frames[frame].decode_if_shared()
    record, forms = layer.frames[frame].record, geometry.canvas_forms(layer.x, layer.y, layer.warp)[:2]
    if reduced and record.image.codec == codecs.JPEG and (shrink := np.linalg.norm(forms[:, :2], -2)) >= 2:
        pixels, divisor = parts.reduced_image(record, float(shrink))
        forms /= divisor
    else:
        window = warp_kernels.source_window(forms, runs, record.width, record.height)
        pixels, left, top = parts.image_part(record, window)
        forms[:, 2] -= left, top
    flat = pixels.reshape(-1) if pixels.size >= 8 else np.resize(pixels, 8)
    words: np.ndarray = np.ndarray(len(flat) - 7, "<u8", flat, strides=(1,))
    words.flags.writeable = False  # so that the kernel is compiled once, whatever the source
    warp_kernels.bilinear(words, (pixels.shape[1], len(pixels)), forms, runs, out)
