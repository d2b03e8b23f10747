"""The column `label_map`."""

from __future__ import annotations

from functools import partial

import numpy as np

from segrecord.core.stages import stage
from segrecord.pipeline.columns.base import Contents, Layout
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.label_maps import render_label_map
from segrecord.pipeline.render.objects import VisibleObjects


class LabelMapWriter:
    def __init__(self, layout: Layout) -> None:
        self._size, self._void = layout.size, layout.void
        shape = (*layout.clip, *layout.size)
        self.columns = {"label_map": layout.column(shape, "int32", layout.void, dense=True)}

    def prepare(self, plan: Plan, objects: VisibleObjects | None) -> Contents:
        return {"label_map": partial(self._draw, plan)}

    @stage("labels")
    def _draw(self, plan: Plan, out: np.ndarray) -> None:
        label_maps, real = out.reshape(-1, *self._size), len(plan.first.frames)
        for frame in range(real):
            render_label_map(plan, frame, self._void, label_maps[frame])
        if real < len(label_maps):  # A clip that runs past its video is unlabelled there.
            label_maps[real:] = self._void
