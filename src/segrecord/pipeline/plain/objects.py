"""A Plan's objects, each with a dense mask."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from segrecord.pipeline import geometry
from segrecord.pipeline.geometry import Axis
from segrecord.pipeline.plain import transforms
from segrecord.pipeline.plain.canvas import Sampling
from segrecord.pipeline.plan import Group, Layer, Plan


@dataclass
class Instance:
    layer: Layer
    index: int  # in the layer's record
    mask: np.ndarray  # bool [H, W]
    covers: list[np.ndarray] = field(default_factory=list)  # the masks of what was pasted later
    covered: bool = False  # whether they took any of its pixels

    @property
    def label(self) -> int:
        return int(self.layer.frames[0].record.objects.labels[self.index])

    @property
    def crowd(self) -> bool:
        return bool(self.layer.frames[0].record.objects.crowd[self.index])

    def box(self) -> np.ndarray | None:
        """The record's box, moved; or the mask's, if the object was cut or turned. None if it is gone."""
        layer, record = self.layer, self.layer.frames[0].record
        corners = record.objects.corners()[self.index].reshape(2, 2).clip(0, [record.width, record.height])
        if geometry.only_transposes(layer.warp):
            corners = corners[:, ::-1]
        scale, offset, start, end, _ = np.array([layer.x, layer.y]).T
        moved = np.sort(corners * scale + offset, axis=0)
        clipped = moved.clip(start, end)
        turned = layer.warp is not None and not geometry.only_transposes(layer.warp)
        if not (layer.tight or turned or self.covered or abs(clipped - moved).max() > 1e-6):
            return clipped.ravel()
        columns, rows = np.flatnonzero(self.mask.any(axis=0)), np.flatnonzero(self.mask.any(axis=1))
        return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], float) if len(rows) else None

    def roi_mask(self, box: np.ndarray, size: int) -> np.ndarray:
        """The source's mask at the centres of a square grid over the box."""
        x0, y0, x1, y1 = box.tolist()
        x, y = _over(self.layer.x, x0, x1, size), _over(self.layer.y, y0, y1, size)
        mask = Sampling.of(self.layer._replace(x=x, y=y), (size, size)).mask(self.layer, self.index)
        centres = (np.arange(size) + 0.5) / size
        for cover in self.covers:
            mask &= ~transforms.sample_nearest(
                cover, x0 + centres * (x1 - x0), y0 + centres[:, None] * (y1 - y0)
            )
        return mask


def visible_instances(plan: Plan) -> list[tuple[Instance, np.ndarray]]:
    """The objects that are left and have a label, with their boxes, bottom layer first."""
    labelled = [(each, each.box()) for each in _instances(plan) if each.index not in each.layer.dropped]
    return [(each, box) for each, box in labelled if box is not None]


def index_mask(masks: np.ndarray, stride: int) -> np.ndarray:
    """Each object's slot + 1 at the middle pixel of each cell, with smaller objects on top."""
    _, height, width = masks.shape
    index = np.zeros((height, width), np.int32)
    for slot in np.argsort(-masks.sum(axis=(1, 2)), kind="stable"):
        index[masks[slot]] = slot + 1
    columns, rows = np.arange(0, width, stride), np.arange(0, height, stride)[:, None]
    return transforms.sample_nearest(index, columns + stride / 2, rows + stride / 2)


def _instances(plan: Plan) -> list[Instance]:
    found: list[Instance] = []
    for layer in plan.layers:
        if isinstance(layer, Group):
            found += [each for inner in layer.plans for each in _instances(inner)]
            continue
        sampling = Sampling.of(layer, (plan.width, plan.height))
        indices = (
            range(len(layer.frames[0].record.objects)) if layer.chosen is None else layer.chosen.tolist()
        )
        own = [Instance(layer, index, sampling.mask(layer, index)) for index in indices]
        if layer.chosen is not None:
            cover = np.any([each.mask for each in own], axis=0)
            for each in found:
                each.covered |= bool((each.mask & cover).any())
                each.mask &= ~cover
                each.covers.append(cover)
        found += own
    return found


def _over(axis: Axis, start: float, end: float, size: int) -> Axis:
    """The map from the source to a grid of this size over a range of the canvas."""
    zoom = size / max(end - start, 1e-6)
    return Axis(axis.scale * zoom, (axis.offset - start) * zoom, 0.0, size, axis.nudge)
