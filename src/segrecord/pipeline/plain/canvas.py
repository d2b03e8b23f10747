"""Drawing a Plan's image and label map, layer by layer from the bottom up."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from segrecord.core import rle
from segrecord.core.stages import stage
from segrecord.pipeline import geometry
from segrecord.pipeline.plain import colors, transforms
from segrecord.pipeline.plan import Group, Layer, Part, Plan
from segrecord.store import codecs

_MOST_RESCALED = 2**27  # pixels. Of a larger result, only what shows is computed, and linearly.
_decode_reduced = stage("decode")(codecs.decode_reduced)
_decode_label_map = stage("decode")(codecs.decode_label_map)


class Sampling(NamedTuple):
    """Where a layer shows on the canvas, and the source point under the centre of each such pixel."""

    shows: np.ndarray  # bool [H, W]
    x: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, part: Part, size: tuple[int, int]) -> Sampling:
        x0, y0, x1, y1 = part.rect()
        rows, columns = np.ogrid[y0:y1, x0:x1]
        forms = geometry.canvas_forms(part.x, part.y, part.warp)
        x, y, *borders = (a * (columns + 0.5) + (b * (rows + 0.5) + c) for a, b, c in forms)
        shows = np.zeros(size[::-1], bool)
        shows[y0:y1, x0:x1] = np.all([border >= 0 for border in borders], axis=0)
        return cls(shows, x[shows[y0:y1, x0:x1]], y[shows[y0:y1, x0:x1]])

    def mask(self, layer: Layer, index: int) -> np.ndarray:
        """One object's dense mask on the canvas."""
        record = layer.frames[0].record
        source = rle.to_mask(record.objects.mask(index), record.height, record.width)
        inside = (self.x >= 0) & (self.x < record.width) & (self.y >= 0) & (self.y < record.height)
        mask = np.zeros_like(self.shows)
        mask[self.shows] = transforms.sample_nearest(source, self.x, self.y) & inside
        return mask


def draw_label_map(plan: Plan, frame: int, void: int) -> np.ndarray:
    label_map = np.full((plan.height, plan.width), void, np.int32)
    for layer in plan.image_layers():
        shows, x, y = Sampling.of(layer, (plan.width, plan.height))
        if shows.any() and (source := _decode_label_map(layer.frames[frame].record)) is not None:
            label_map[shows] = transforms.sample_nearest(source, x, y)
    return label_map


def draw_image(plan: Plan, frame: int, reduced: bool, beneath: np.ndarray | None = None) -> np.ndarray:
    size = plan.width, plan.height
    canvas = np.zeros((plan.height, plan.width, 3), np.uint8) if beneath is None else beneath.copy()
    for fill in reversed(plan.fills):
        pixel = colors.recolor(np.array([[fill.color]], np.uint8), fill.recolors)
        canvas[Sampling.of(fill, size).shows] = pixel[0, 0]
    for layer in plan.layers:
        sampling = Sampling.of(layer, size)
        shows = sampling.shows
        if isinstance(layer, Layer) and layer.chosen is not None:
            shows = np.any([sampling.mask(layer, index) for index in layer.chosen], axis=0)
        if not shows.any():
            continue
        if isinstance(layer, Group):
            image = _group(layer, frame, reduced, canvas)
        else:
            image = _layer(layer, frame, reduced, size)
        np.copyto(canvas, colors.recolor(image, layer.recolors), where=shows[..., None])
    return canvas


def _group(group: Group, frame: int, reduced: bool, beneath: np.ndarray) -> np.ndarray:
    image, *others = (draw_image(plan, frame, reduced, beneath) for plan in group.plans)
    if others:
        image = transforms.mix_up(image, others[0], group.share)
    if group.filter is not None:
        x0, y0, x1, y1 = group.rect()
        image[y0:y1, x0:x1] = colors.apply_filter(image[y0:y1, x0:x1], group.filter)
    return image


def _layer(layer: Layer, frame: int, reduced: bool, size: tuple[int, int]) -> np.ndarray:
    """A layer's image, moved onto a canvas of its own."""
    if geometry.only_transposes(layer.warp):
        upright = layer._replace(x=layer.y, y=layer.x, warp=None)
        return _layer(upright, frame, reduced, size[::-1]).transpose(1, 0, 2)
    forms = geometry.canvas_forms(layer.x, layer.y, layer.warp)
    shrink = float(np.linalg.norm(forms[:2, :2], -2)) if reduced else 1.0
    image, divisor = _decode_reduced(layer.frames[frame].record, shrink)
    x, y = layer.x, layer.y
    width, height = image.shape[1] * abs(x.scale) * divisor, len(image) * abs(y.scale) * divisor
    rescaled_size = max(round(width), 1), max(round(height), 1)
    whole_numbers = all(abs(each - round(each)) < 1e-6 for each in (width, height, x.offset, y.offset))
    interpolation = layer.interpolation if layer.warp is None else "linear"
    rescalable = layer.warp is None and interpolation != "nearest" and width * height <= _MOST_RESCALED

    if rescalable and whole_numbers:  # the usual case
        image = transforms.rescale(image, rescaled_size, interpolation)
        image = transforms.flip(image, x.scale < 0, y.scale < 0)
        left, top = x.offset - width * (x.scale < 0), y.offset - height * (y.scale < 0)
        return transforms.crop_and_pad(image, round(left), round(top), size)

    shows, columns, rows = Sampling.of(layer, size)
    columns, rows, moved = columns / divisor, rows / divisor, np.zeros((*shows.shape, 3), np.uint8)
    if rescalable and interpolation != "linear":  # Rescale to the nearest whole size, and pick from that.
        columns, rows = columns * rescaled_size[0] / image.shape[1], rows * rescaled_size[1] / len(image)
        image, interpolation = transforms.rescale(image, rescaled_size, interpolation), "nearest"
    sample = transforms.sample_nearest if interpolation == "nearest" else transforms.warp
    moved[shows] = sample(image, columns, rows)
    return moved
