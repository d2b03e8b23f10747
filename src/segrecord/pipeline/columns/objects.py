"""The columns `box`, `label`, `valid_num` and `mask`, padded to `output.max_instances`."""

from __future__ import annotations

from segrecord.pipeline.columns.base import Batch, Layout
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.objects import VisibleObjects


class ObjectsWriter:
    def __init__(self, layout: Layout) -> None:
        (height, width), output = layout.size, layout.output
        most, side = output.max_instances, output.roi_size
        masks = {
            "dense": ((most, height, width), "bool"),
            "packed": ((most, height, -(-width // 8)), "uint8"),
            "roi": ((most, side, side), "bool"),
        }
        self._form = output.masks
        self.columns = {
            "box": layout.column((most, 4), "float32"),
            "label": layout.column((most,), "int32", -1),
            "valid_num": layout.column((most,), "bool"),
            "mask": layout.column(*masks[self._form]),
        }

    def write(self, plan: Plan, objects: VisibleObjects | None, batch: Batch, slot: int) -> None:
        assert objects is not None
        count = len(objects)
        batch["box"][slot, :count] = objects.boxes()
        batch["label"][slot, :count] = objects.column("labels")
        batch["label"][slot, count:] = -1
        batch["valid_num"][slot, :count] = ~objects.column("crowd")
        objects.paint(self._form, batch["mask"][slot])
