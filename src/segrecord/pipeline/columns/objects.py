"""The columns `box`, `label`, `valid_num` and `mask`, padded to `output.max_instances`."""

from __future__ import annotations

from segrecord.pipeline.columns.base import Batch, Layout
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.objects import VisibleObjects
from segrecord.utils.stages import stage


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
        self.columns = {
            "box": layout.column((most, 4), "float32"),
            "label": layout.column((most,), "int32", -1),
            "valid_num": layout.column((most,), "bool"),
            "mask": layout.column(*masks[self._form]),
        }

    @stage("labels")
    def write(self, plan: Plan, objects: VisibleObjects | None, batch: Batch, slot: int) -> None:
        assert objects is not None
        count = len(objects)
        batch["box"][slot, :count] = objects.boxes()
        batch["label"][slot, :count] = objects.column("labels")
        batch["label"][slot, count:] = -1
        batch["valid_num"][slot, :count] = ~objects.column("crowd")
        if self._form == "index":
            objects.paint_index(self._stride, batch["mask"][slot])
        else:
            objects.paint(self._form, batch["mask"][slot])
