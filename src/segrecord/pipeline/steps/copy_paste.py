"""Copy-paste: objects of another sample that took the same steps, or mirror images of the sample's own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from segrecord.core.tasks import Task
from segrecord.pipeline import geometry
from segrecord.pipeline.plan import Layer, Plan
from segrecord.pipeline.render.mask_kernels import fitting_mirrored
from segrecord.pipeline.render.shapes import boxes_on_canvas
from segrecord.pipeline.steps.base import Context, Step, check_probability

_MOST_COVERED = 0.3  # of any object's box, by the box of a mirror image


@dataclass(frozen=True)
class CopyPaste(Step):
    TASKS: ClassVar[tuple[Task, ...]] = (Task.INSTANCE,)

    prob: float = 0.5  # of pasting at all; with `mirror`, the share of the objects that are tried
    source: Literal["other", "mirror"] = "other"

    def __post_init__(self) -> None:
        check_probability(self.prob)

    def apply(self, plan: Plan, context: Context) -> Plan:
        pasted = self._mirrored(plan, context.rng) if self.source == "mirror" else self._others(plan, context)
        return plan._replace(layers=(*plan.layers, *pasted)) if pasted else plan

    def images_after(self, images: int) -> int:
        return 2 * images

    def _others(self, plan: Plan, context: Context) -> list[Layer]:
        if context.rng.random() >= self.prob:
            return []
        layers = context.another().cropped(0, 0, plan.width, plan.height).image_layers()
        layers = [layer for layer in layers if layer.chosen is None]
        places, _, usable = _objects(layers)
        if not len(usable):
            return []
        count = context.rng.integers(1, len(usable) + 1)
        return _pasted(layers, places[context.rng.choice(usable, count, replace=False)])

    def _mirrored(self, plan: Plan, rng: np.random.Generator) -> list[Layer]:
        layers = plan.image_layers()
        places, boxes, usable = _objects(layers)
        tried = rng.choice(usable, round(self.prob * len(usable)), replace=False)
        pasted = _pasted(layers, places[tried[fitting_mirrored(boxes, tried, plan.width, _MOST_COVERED)]])
        for layer in pasted:
            layer.frames[0].shared = True
        return [layer._replace(x=layer.x.then(-1.0, plan.width, plan.width)) for layer in pasted]


def _objects(layers: list[Layer]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The layer and the index of each visible object, their boxes, and those of them that are no crowd."""
    levels, sources, boxes, crowd = [], [np.empty(0, int)], [np.empty((0, 4))], [np.empty(0, bool)]
    for level, layer in enumerate(layers):
        if not geometry.is_empty(layer.rect()):
            visible, placed = boxes_on_canvas(layer)
            levels += [level] * len(visible)
            sources.append(visible)
            boxes.append(placed)
            crowd.append(layer.frames[0].record.objects.crowd[visible])
    places = np.array([levels, np.concatenate(sources)], int).T
    return places, np.concatenate(boxes), np.flatnonzero(~np.concatenate(crowd))


def _pasted(layers: list[Layer], places: np.ndarray) -> list[Layer]:
    """The layers that hold these objects, showing only them."""
    chosen: dict[int, list[int]] = {}
    for level, index in sorted(places.tolist()):
        chosen.setdefault(level, []).append(index)
    return [layers[level]._replace(chosen=np.array(indices)) for level, indices in chosen.items()]
