"""Rendering objects: their boxes, and their masks in each of the three forms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from segrecord.pipeline.plan import Layer, Plan
from segrecord.pipeline.render import mask_kernels


class Placed(NamedTuple):
    """One layer's objects on the canvas."""

    layer: Layer
    sources: np.ndarray  # for each shape, the object's index in the record
    rects: np.ndarray  # see `mask_kernels`
    offsets: np.ndarray
    boxes: np.ndarray  # for each shape
    kept: np.ndarray  # the shapes that go into the output


class VisibleObjects:
    """The objects that are visible under a Plan, bottom layer first."""

    def __init__(self, plan: Plan) -> None:
        shapes = [_project(layer) for layer in plan.layers]
        self.cover: np.ndarray | None = None  # uint8 [H, W]: the layer that shows, if there are several
        if len(shapes) > 1:
            self.cover = np.zeros((plan.height, plan.width), np.uint8)
            for level, (sources, rects, offsets) in enumerate(shapes[1:], 1):
                mask_kernels.paint(rects, offsets, np.arange(len(sources)), level, self.cover[None])
        self._placed = []
        for level, (layer, (sources, rects, offsets)) in enumerate(zip(plan.layers, shapes)):
            lost = np.zeros(len(sources), bool)
            if level < len(shapes) - 1:
                rects, offsets, lost = mask_kernels.uncover(rects, offsets, self.cover, level)
            record = layer.frames[0].record
            boxes, kept = mask_kernels.fit_boxes(
                record.objects.boxes[sources],
                (record.width, record.height),
                _axes(layer),
                rects,
                offsets,
                lost,
            )
            self._placed.append(Placed(layer, sources, rects, offsets, boxes, kept))

    def __len__(self) -> int:
        return sum(len(placed.kept) for placed in self._placed)

    def limit(self, most: int) -> int:
        """Keep at most this many, giving up crowds first and then the last. Returns how many went."""
        excess = len(self) - most
        if excess <= 0:
            return 0
        stays = np.zeros(len(self), bool)
        stays[np.argsort(self.column("crowd"), kind="stable")[:most]] = True
        parts = np.split(stays, np.cumsum([len(placed.kept) for placed in self._placed])[:-1])
        self._placed = [placed._replace(kept=placed.kept[part]) for placed, part in zip(self._placed, parts)]
        return excess

    def column(self, name: str) -> np.ndarray:
        """The objects' `labels` or `crowd`."""
        return _joined(
            [
                getattr(each.layer.frames[0].record.objects, name)[each.sources[each.kept]]
                for each in self._placed
            ]
        )

    def boxes(self) -> np.ndarray:
        """float64 [N, 4], xyxy."""
        return _joined([placed.boxes[placed.kept] for placed in self._placed])

    def paint(self, form: str, out: np.ndarray) -> None:
        """Set the masks' pixels in the first planes of `out`, which is all zero."""
        out = out.view(np.uint8)
        for level, placed in enumerate(self._placed):
            planes, out = out[: len(placed.kept)], out[len(placed.kept) :]
            if not len(planes):
                continue
            if form == "dense":
                mask_kernels.paint(placed.rects, placed.offsets, placed.kept, 1, planes)
            elif form == "packed":
                mask_kernels.paint_packed(placed.rects, placed.offsets, placed.kept, planes)
            else:
                self._paint_rois(level, placed, planes)

    def _paint_rois(self, level: int, placed: Placed, out: np.ndarray) -> None:
        """From the source's runs and not the canvas, so that a shrunken object keeps its detail."""
        record, boxes = placed.layer.frames[0].record, placed.boxes[placed.kept]
        borders = mask_kernels.roi_borders(boxes, _axes(placed.layer), out.shape[1])
        objects = record.objects
        rects, offsets = mask_kernels.project(
            objects.edges, objects.starts, placed.sources[placed.kept], record.width, borders
        )
        mask_kernels.paint(rects, offsets, np.arange(len(boxes)), 1, out)
        if level < len(self._placed) - 1:
            mask_kernels.uncover_rois(boxes, self.cover, level, out)


def visible_objects(layer: Layer) -> np.ndarray:
    """The indices of a layer's objects that have a pixel on the canvas."""
    sources, _, offsets = _project(layer)
    return sources[offsets[1:] > offsets[:-1]]


def _project(layer: Layer) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    record = layer.frames[0].record
    objects = record.objects
    sources = np.arange(len(objects)) if layer.chosen is None else layer.chosen
    borders = np.array([[layer.x.borders(), layer.y.borders()]])
    rects, offsets = mask_kernels.project(objects.edges, objects.starts, sources, record.width, borders)
    return sources, rects, offsets


def _axes(layer: Layer) -> np.ndarray:
    return np.array([layer.x, layer.y], np.float64)


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
