"""Rendering objects: which are left, their boxes, and their masks in each form.

A *shape* is an object's mask on the canvas, as rectangles. `mask_kernels` describes it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from segrecord.pipeline import geometry
from segrecord.pipeline.plan import Group, Layer, Plan
from segrecord.pipeline.render import mask_kernels, warp_kernels


class LayerShapes(NamedTuple):
    """The shapes of one layer's objects."""

    layer: Layer
    axes: np.ndarray  # float64 [10]: the layer's two `Axis`
    sources: np.ndarray  # for each shape, the object's index in the record
    rects: np.ndarray
    offsets: np.ndarray
    cut: np.ndarray  # for each shape, whether its box must come from its pixels
    covers: tuple[tuple[np.ndarray, int], ...] = ()  # see `under`

    def under(self, cover: np.ndarray, level: int) -> LayerShapes:
        """These shapes, less the pixels at which `cover`, uint8 [H, W], is above `level`."""
        rects, offsets, lost = mask_kernels.uncover(self.rects, self.offsets, cover, level)
        covers = (*self.covers, (cover, level))
        return LayerShapes(self.layer, self.axes, self.sources, rects, offsets, self.cut | lost, covers)

    def boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """The shapes that are still there and have a label, and their float64 [N, 4] xyxy boxes."""
        layer, axes, sources, rects, offsets, cut, _ = self
        record = layer.frames[0].record
        boxes, size = record.objects.boxes, (record.width, record.height)
        if layer.warp is not None:  # A transpose swaps the boxes. Under other warps, all count as cut.
            boxes, size = np.ascontiguousarray(boxes[:, [1, 0, 3, 2]]), (record.height, record.width)
        kept, fitted = mask_kernels.fit_boxes(boxes, sources, size, axes, rects, offsets, cut)
        if layer.dropped:
            dropped = set(layer.dropped)
            labelled = np.array([source not in dropped for source in sources[kept].tolist()], bool)
            return kept[labelled], fitted[labelled]
        return kept, fitted

    def paint_rois(self, sources: np.ndarray, boxes: np.ndarray, out: np.ndarray) -> None:
        """Samples the source's runs and not the canvas, so that a shrunken object keeps its detail."""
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


def project(layer: Layer) -> LayerShapes:
    """The shapes of all the layer's objects, or of a pasted layer's chosen ones."""
    record, masks, tight = layer.frames[0].record, _masks(layer), layer.tight
    axes, sources = np.array(layer.x + layer.y, np.float64), masks[2]
    if layer.warp is None:
        rects, offsets = mask_kernels.project(*masks, layer.x.borders(), layer.y.borders())
        rects = rects[: offsets[-1]]
    else:
        forms, rect = geometry.canvas_forms(layer.x, layer.y, layer.warp), layer.rect()
        runs, window = warp_kernels.visible_runs(forms, rect), (0, 0, 0, 0)
        if len(runs):
            window = warp_kernels.source_window(forms, runs, record.width, record.height)
        rects, offsets = warp_kernels.project(*masks, window, forms, rect)
        tight = tight or not geometry.only_transposes(layer.warp)
    cut = np.empty(len(sources), bool)
    cut.fill(tight)
    return LayerShapes(layer, axes, sources, rects, offsets, cut)


def _masks(layer: Layer) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """As the kernels take them: the edges, their starts, the objects that the layer shows, and the width."""
    record = layer.frames[0].record
    objects = record.objects
    sources = np.arange(len(objects.labels)) if layer.chosen is None else layer.chosen
    return objects.edges, objects.starts, sources, record.width


def boxes_on_canvas(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """A layer's labelled objects that have a pixel on the canvas, whatever covers them, and their boxes."""
    if layer.tight and layer.warp is None:  # A mosaic asks this several times of each part.
        masks = _masks(layer)
        boxes = mask_kernels.tight_boxes(*masks, layer.x.borders(), layer.y.borders())
        dropped, placed = set(layer.dropped), zip(masks[2].tolist(), boxes[:, 2].tolist())
        kept = np.array(
            [n for n, (source, right) in enumerate(placed) if right and source not in dropped], int
        )
        return masks[2].take(kept), boxes.take(kept, 0)
    shapes = project(layer)
    kept, boxes = shapes.boxes()
    if not layer.tight:  # An object that is whole keeps its box, even if it has shrunk to no pixel.
        seen = shapes.offsets[kept + 1] > shapes.offsets[kept]
        kept, boxes = kept[seen], boxes[seen]
    return shapes.sources[kept], boxes


def count_vanished(layer: Layer) -> int:
    """The objects, crowds aside, that `VisibleObjects` lacks though no step has cropped or covered them.

    An object whose box comes from its mask is gone once that has no pixel. It was not cropped away if a
    pixel of its stored mask still lies on the canvas, or if a user's step has left it none.
    """
    shapes, record = project(layer), layer.frames[0].record
    gone = (np.diff(shapes.offsets) == 0) & ~record.objects.crowd[shapes.sources]
    gone[shapes.boxes()[0]] = False
    forms, count = geometry.canvas_forms(layer.x, layer.y, layer.warp), 0
    for source in set(shapes.sources[gone].tolist()).difference(layer.dropped):
        starts = record.objects.mask(source)[::2]
        points = np.array(np.divmod(starts, record.width)[::-1]) + 0.5
        x, y = np.linalg.solve(forms[:2, :2], points - forms[:2, 2:])
        inside = (layer.x.start <= x) & (x < layer.x.end) & (layer.y.start <= y) & (y < layer.y.end)
        inside &= (forms[2:] @ np.array([x, y, np.ones_like(x)]) >= 0).all(axis=0)
        count += bool(inside.any() or not len(starts))
    return count


class PlacedObjects(NamedTuple):
    """Those of one layer's objects that go into the output."""

    shapes: LayerShapes
    kept: np.ndarray  # their indices in `shapes`
    boxes: np.ndarray
    sources: np.ndarray  # their indices in the record


class VisibleObjects:
    """The objects that are visible under a Plan, bottom layer first."""

    def __init__(self, plan: Plan) -> None:
        self._placed, self._count, self._size = [], 0, (plan.height, plan.width)
        for shapes in _uncovered(plan) or [project(plan.first)]:  # One layer gives the columns their types.
            kept, boxes = shapes.boxes()
            self._placed.append(PlacedObjects(shapes, kept, boxes, shapes.sources[kept]))
            self._count += len(kept)

    def __len__(self) -> int:
        return self._count

    def limit(self, most: int) -> int:
        """Keep at most this many, giving up crowds first and then the last. Returns how many went."""
        excess = self._count - most
        if excess <= 0:
            return 0
        stays = np.zeros(self._count, bool)
        stays[np.argsort(self.column("crowd"), kind="stable")[:most]] = True
        self.keep(stays)
        return excess

    def keep(self, stays: np.ndarray) -> None:
        """Keep those objects for which this is true."""
        parts = np.split(stays, np.cumsum([len(placed.kept) for placed in self._placed])[:-1])
        self._placed = [
            PlacedObjects(shapes, kept[part], boxes[part], sources[part])
            for (shapes, kept, boxes, sources), part in zip(self._placed, parts)
        ]
        self._count = int(stays.sum())

    def have_pixels(self) -> np.ndarray:
        """Whether each object has a pixel on the canvas. One that is whole may have shrunk to none."""
        return _joined(
            [shapes.offsets[kept + 1] > shapes.offsets[kept] for shapes, kept, _, _ in self._placed]
        )

    def column(self, name: str) -> np.ndarray:
        """The objects' `labels` or `crowd`."""
        return _joined(
            [
                getattr(placed.shapes.layer.frames[0].record.objects, name)[placed.sources]
                for placed in self._placed
            ]
        )

    def boxes(self) -> np.ndarray:
        """float64 [N, 4], xyxy."""
        return _joined([placed.boxes for placed in self._placed])

    def paint(self, form: str, out: np.ndarray) -> None:
        """Set the `dense`, `packed` or `roi` masks in the first planes of `out`, which is all zero."""
        out, first = out.view(np.uint8), 0
        for shapes, kept, boxes, sources in self._placed:
            if not len(kept):
                continue
            planes, first = out[first : first + len(kept)], first + len(kept)
            if form == "dense":
                mask_kernels.paint(shapes.rects, shapes.offsets, kept, 1, planes)
            elif form == "packed":
                mask_kernels.paint_packed(shapes.rects, shapes.offsets, kept, planes)
            else:
                shapes.paint_rois(sources, boxes, planes)

    def paint_index(self, stride: int, out: np.ndarray) -> np.ndarray:
        """Write slot + 1 into zeros of int32 [H / stride, W / stride], with smaller objects on top.

        Returns for each object whether it has a cell.
        """
        areas, first = np.full(self._count + 1, np.iinfo(np.int64).max), 1
        cells = np.zeros(self._count + 1, np.int64)
        for shapes, kept, _, _ in self._placed:
            mask_kernels.paint_index(
                shapes.rects, shapes.offsets, kept, first, self._size, stride, areas, cells, out
            )
            first += len(kept)
        return cells[1:] > 0


def _uncovered(plan: Plan) -> list[LayerShapes]:
    """The shapes of every layer that shows, less what is pasted over them."""
    levelled: list[tuple[int, LayerShapes]] = []
    pasted: list[tuple[int, LayerShapes]] = []
    for level, layer in enumerate(plan.layers):
        if isinstance(layer, Group):
            levelled += [(level, shapes) for inner in layer.plans for shapes in _uncovered(inner)]
        elif not _is_gone(layer):
            levelled.append((level, project(layer)))
            if layer.chosen is not None:
                pasted.append(levelled[-1])
    if not pasted:
        return [shapes for _, shapes in levelled]
    cover = np.zeros((1, plan.height, plan.width), np.uint8)  # the highest pasted layer at each pixel
    for level, shapes in pasted:
        mask_kernels.paint(shapes.rects, shapes.offsets, np.arange(len(shapes.sources)), level, cover)
    return [shapes.under(cover[0], level) if level < pasted[-1][0] else shapes for level, shapes in levelled]


def _is_gone(layer: Layer) -> bool:
    """Whether a part of a mosaic has left the canvas."""
    return layer.tight and geometry.is_empty(layer.rect())


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
