"""The column `image`."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from segrecord.core.stages import stage
from segrecord.pipeline.columns.base import Contents, Layout
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.image import prepare_image
from segrecord.pipeline.render.layers import Draw, Normalization
from segrecord.pipeline.render.objects import VisibleObjects


class ImageWriter:
    def __init__(self, layout: Layout) -> None:
        self._shape, self._reduced = (math.prod(layout.clip), 3, *layout.size), layout.output.reduced_decode
        self._bits = np.dtype("uint16" if layout.output.dtype == "float16" else layout.output.dtype)
        self._normalization = Normalization.of(layout.output)
        shape = (*layout.clip, 3, *layout.size)
        self.columns = {"image": layout.column(shape, layout.output.dtype, dense=True)}

    def prepare(self, plan: Plan, objects: VisibleObjects | None) -> Contents:
        frames = range(len(plan.first.frames))
        calls = [prepare_image(plan, frame, self._normalization, self._reduced) for frame in frames]
        return {"image": partial(self._draw, calls)}

    @stage("image")
    def _draw(self, frames: list[list[Draw]], out: np.ndarray) -> None:
        images: np.ndarray = np.ndarray(self._shape, self._bits, out)
        for frame, calls in enumerate(frames):
            for call in calls:
                call(images[frame])
        if len(frames) < len(images):  # A clip that runs past its video holds the last frame.
            images[len(frames) :] = images[len(frames) - 1]
