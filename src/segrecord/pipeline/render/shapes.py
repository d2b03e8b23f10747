"""One layer's objects on the canvas: their shapes (see `mask_kernels`), boxes and roi masks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from segrecord.pipeline import geometry
from segrecord.pipeline.plan import Layer
from segrecord.pipeline.render import mask_kernels, warp_kernels


class Shapes(NamedTuple):
    layer: Layer
    axes: np.ndarray  # float64 [10]: the layer's two `Axis`
    sources: np.ndarray  # for each shape, the object's index in the record
    rects: np.ndarray
    offsets: np.ndarray
    cut: np.ndarray  # for each shape, whether its box must come from its pixels
    covers: tuple[tuple[np.ndarray, int], ...] = ()  # see `under`

    def under(self, cover: np.ndarray, level: int) -> Shapes:
        """Less the pixels at which uint8 [H, W] is above `level`."""
        rects, offsets, lost = mask_kernels.uncover(self.rects, self.offsets, cover, level)
        covers = (*self.covers, (cover, level))
        return Shapes(self.layer, self.axes, self.sources, rects, offsets, self.cut | lost, covers)

    def boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """The shapes that are still there and have a label, and their float64 [N, 4] xyxy boxes."""
        layer, axes, sources, rects, offsets, cut, _ = self
        record = layer.frames[0].record
        boxes, size = record.objects.boxes, (record.width, record.height)
        if layer.warp is not None:  # It only transposes, or else every shape counts as cut.
            boxes, size = np.ascontiguousarray(boxes[:, [1, 0, 3, 2]]), (record.height, record.width)
        kept, fitted = mask_kernels.fit_boxes(boxes, sources, size, axes, rects, offsets, cut)
        if layer.dropped:
            dropped = set(layer.dropped)
            labelled = np.array([source not in dropped for source in sources[kept].tolist()], bool)
            return kept[labelled], fitted[labelled]
        return kept, fitted

    def paint_rois(self, sources: np.ndarray, boxes: np.ndarray, out: np.ndarray) -> None:
        """From the source's runs and not the canvas, so that a shrunken object keeps its detail."""
        layer, record = self.layer, self.layer.frames[0].record
        masks = record.objects.edges, record.objects.starts, sources, record.width
        if layer.warp is None:
            mask_kernels.paint_rois(*masks, self.axes, boxes, out)
        else:
            forms = geometry.canvas_forms(layer.x._replace(nudge=0), layer.y._replace(nudge=0), layer.warp)
            whole, nudges = (0, 0, record.width, record.height), (layer.x.nudge, layer.y.nudge)
            warp_kernels.paint_rois(*masks, whole, forms, nudges, boxes, out)
        for cover, level in self.covers:
            mask_kernels.uncover_rois(boxes, cover, level, out)


def project(layer: Layer) -> Shapes:
    """The shapes of all the layer's objects, or of a pasted layer's chosen ones."""
    record = layer.frames[0].record
    objects, axes = record.objects, np.array(layer.x + layer.y, np.float64)
    sources = np.arange(len(objects.labels)) if layer.chosen is None else layer.chosen
    masks, tight = (objects.edges, objects.starts, sources, record.width), layer.tight
    if layer.warp is None:
        rects, offsets = mask_kernels.project(*masks, axes)
    else:
        forms, rect = geometry.canvas_forms(layer.x, layer.y, layer.warp), layer.rect()
        runs, window = warp_kernels.visible_runs(forms, rect), (0, 0, 0, 0)
        if len(runs):
            window = warp_kernels.source_window(forms, runs, record.width, record.height)
        rects, offsets = warp_kernels.project(*masks, window, forms, rect)
        tight = tight or not geometry.only_transposes(layer.warp)
    cut = np.empty(len(sources), bool)
    cut.fill(tight)
    return Shapes(layer, axes, sources, rects, offsets, cut)


def boxes_on_canvas(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """A layer's labelled objects that have a pixel on the canvas, whatever covers them, and their boxes."""
    shapes = project(layer)
    kept, boxes = shapes.boxes()
    if not layer.tight:  # An object that is whole keeps its box, even if it has shrunk to no pixel.
        seen = shapes.offsets[kept + 1] > shapes.offsets[kept]
        kept, boxes = kept[seen], boxes[seen]
    return shapes.sources[kept], boxes
