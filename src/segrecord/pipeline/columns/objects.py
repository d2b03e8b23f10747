"""The columns `box`, `label`, `valid_num` and `mask`, padded to `output.max_instances`."""

from __future__ import annotations

from functools import partial

import numpy as np

from segrecord.core.stages import stage
from segrecord.pipeline.columns.base import Contents, Layout
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.layers import Draw
from segrecord.pipeline.render.objects import VisibleObjects


class ObjectsWriter:
    def __init__(self, layout: Layout) -> None:
        (height, width), output = layout.size, layout.output
        most, side, stride = output.max_instances, output.roi_size, output.mask_stride
        masks = {
            "dense": ((most, height, width), "bool"),
            "packed": ((most, height, -(-width // 8)), "uint8"),
            "roi": ((most, side, side), "bool"),
            "index": ((-(-height // stride), -(-width // stride)), "int32"),
        }
        self._form, self._stride = output.masks, stride
        self._no_labels = np.full(most, -1, np.int32)
        self.columns = {
            "box": layout.column((most, 4), "float32"),
            "label": layout.column((most,), "int32", -1),
            "valid_num": layout.column((most,), "bool"),
            "mask": layout.column(*masks[self._form]),
        }

    @stage("labels")
    def prepare(self, plan: Plan, objects: VisibleObjects | None) -> Contents:
        assert objects is not None
        labels = self._no_labels.copy()
        labels[: len(objects)] = objects.column("labels")
        masks: np.ndarray | Draw
        if self._form == "roi":  # These are small.
            masks = np.zeros((len(objects), *self.columns["mask"].shape[2:]), bool)
            objects.paint("roi", masks)
        else:
            masks = partial(self._draw_masks, objects)
        return {"box": objects.boxes(), "label": labels, "valid_num": ~objects.column("crowd"), "mask": masks}

    @stage("labels")
    def _draw_masks(self, objects: VisibleObjects, out: np.ndarray) -> None:
        if self._form == "index":
            objects.paint_index(self._stride, out)
        else:
            objects.paint(self._form, out)
