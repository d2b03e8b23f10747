"""The column `image`."""

from __future__ import annotations

from segrecord.pipeline.columns.base import Batch, Layout
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.image import render_image
from segrecord.pipeline.render.layers import Normalization
from segrecord.pipeline.render.objects import VisibleObjects
from segrecord.utils.stages import stage


class ImageWriter:
    def __init__(self, layout: Layout) -> None:
        self._size, self._reduced = layout.size, layout.output.reduced_decode
        self._normalization = Normalization.of(layout.output)
        shape = (*layout.clip, 3, *layout.size)
        self.columns = {"image": layout.column(shape, layout.output.dtype, dense=True)}

    @stage("image")
    def write(self, plan: Plan, objects: VisibleObjects | None, batch: Batch, slot: int) -> None:
        images, real = batch["image"][slot].reshape(-1, 3, *self._size), len(plan.first.frames)
        for frame in range(real):
            render_image(plan, frame, self._normalization, self._reduced, images[frame])
        if real < len(images):  # A clip that runs past its video holds the last frame.
            images[real:] = images[real - 1]
