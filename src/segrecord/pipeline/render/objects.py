"""Rendering objects: which are left, their boxes, and their masks in each form."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from segrecord.pipeline import geometry
from segrecord.pipeline.plan import Group, Layer, Plan
from segrecord.pipeline.render import mask_kernels
from segrecord.pipeline.render.shapes import Shapes, project


class Placed(NamedTuple):
    """Those of one layer's objects that go into the output."""

    shapes: Shapes
    kept: np.ndarray  # their indices in `shapes`
    boxes: np.ndarray
    sources: np.ndarray  # their indices in the record


class VisibleObjects:
    """The objects that are visible under a Plan, bottom layer first."""

    def __init__(self, plan: Plan) -> None:
        self._placed, self._count, self._size = [], 0, (plan.height, plan.width)
        for shapes in _uncovered(plan) or [project(plan.first)]:  # One layer gives the columns their types.
            kept, boxes = shapes.boxes()
            self._placed.append(Placed(shapes, kept, boxes, shapes.sources[kept]))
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
        parts = np.split(stays, np.cumsum([len(placed.kept) for placed in self._placed])[:-1])
        self._placed = [
            Placed(shapes, kept[part], boxes[part], sources[part])
            for (shapes, kept, boxes, sources), part in zip(self._placed, parts)
        ]
        self._count = most
        return excess

    def column(self, name: str) -> np.ndarray:
        """The objects' `labels` or `crowd`."""
        return _joined(
            [getattr(each.shapes.layer.frames[0].record.objects, name)[each.sources] for each in self._placed]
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

    def paint_index(self, stride: int, out: np.ndarray) -> None:
        """Write slot + 1 into zeros of int32 [H / stride, W / stride], with smaller objects on top."""
        areas, first = np.full(self._count + 1, np.iinfo(np.int64).max), 1
        for shapes, kept, _, _ in self._placed:
            mask_kernels.paint_index(
                shapes.rects, shapes.offsets, kept, first, self._size, stride, areas, out
            )
            first += len(kept)


def _uncovered(plan: Plan) -> list[Shapes]:
    """The shapes of every layer that shows, less what is pasted over them."""
    found: list[tuple[int, Shapes]] = []
    pasted: list[tuple[int, Shapes]] = []
    for level, layer in enumerate(plan.layers):
        if isinstance(layer, Group):
            found += [(level, shapes) for each in layer.plans for shapes in _uncovered(each)]
        elif not _is_gone(layer):
            found.append((level, project(layer)))
            if layer.chosen is not None:
                pasted.append(found[-1])
    if not pasted:
        return [shapes for _, shapes in found]
    cover = np.zeros((1, plan.height, plan.width), np.uint8)  # the highest pasted layer at each pixel
    for level, shapes in pasted:
        mask_kernels.paint(shapes.rects, shapes.offsets, np.arange(len(shapes.sources)), level, cover)
    return [shapes.under(cover[0], level) if level < pasted[-1][0] else shapes for level, shapes in found]


def _is_gone(layer: Layer) -> bool:
    """Whether a part of a mosaic has left the canvas."""
    return layer.tight and geometry.is_empty(layer.rect())


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
