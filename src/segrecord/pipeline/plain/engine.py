"""From a Plan to a sample's columns, one whole array after another."""

from __future__ import annotations

import numpy as np

from segrecord.core.stages import stage
from segrecord.pipeline.columns import Batch
from segrecord.pipeline.plain import transforms
from segrecord.pipeline.plain.canvas import draw_image, draw_label_map
from segrecord.pipeline.plain.objects import Instance, index_mask, visible_instances
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.spec import BatchSpec
from segrecord.pipeline.steps.base import Rendered


class PlainEngine:
    def __init__(self, spec: BatchSpec) -> None:
        self._task, self._layout, self._output = spec.task, spec.layout, spec.layout.output

    def prepare(self, plan: Plan) -> None:
        return None

    def write(self, plan: Plan, prepared: None, batch: Batch, slot: int) -> int:
        columns, dropped = {"image": self._images(plan)}, 0
        if self._task.has_label_map:
            columns["label_map"] = self._label_maps(plan)
        if self._task.has_objects:
            objects, dropped = self._objects(plan)
            columns.update(objects)
        for name, column in columns.items():
            batch[name][slot] = column
        return dropped

    def render(self, plan: Plan, frame: int) -> Rendered:
        label_map = draw_label_map(plan, frame, self._layout.void) if self._task.has_label_map else None
        return Rendered(draw_image(plan, frame, False), label_map, *_stacked(visible_instances(plan), plan))

    @stage("image")
    def _images(self, plan: Plan) -> np.ndarray:
        output, images = self._output, []
        for frame in range(len(plan.first.frames)):
            image = draw_image(plan, frame, output.reduced_decode)
            if output.channels == "bgr":
                image = image[..., ::-1]
            if output.dtype != "uint8":
                image = transforms.normalize(image, output.mean, output.std)
            images.append(transforms.transpose(image, output.dtype))
        return self._as_clip(images, images[-1])

    @stage("labels")
    def _label_maps(self, plan: Plan) -> np.ndarray:
        void = self._layout.void
        label_maps = [draw_label_map(plan, frame, void) for frame in range(len(plan.first.frames))]
        return self._as_clip(label_maps, np.full_like(label_maps[0], void))

    @stage("labels")
    def _objects(self, plan: Plan) -> tuple[Batch, int]:
        """The columns of the objects, and how many did not fit. Crowds are the first to go."""
        output, found, most = self._output, visible_instances(plan), self._output.max_instances
        staying = sorted(range(len(found)), key=lambda n: found[n][0].crowd)[:most]
        kept = [found[n] for n in sorted(staying)]
        boxes, labels, crowd, masks = _stacked(kept, plan)
        if output.masks == "packed":
            masks = np.packbits(masks, axis=-1)
        elif output.masks == "roi":
            side = output.roi_size
            masks = np.array([each.roi_mask(box, side) for each, box in kept], bool).reshape(-1, side, side)
        as_index = output.masks == "index"
        columns = {
            "box": transforms.pad_to_max_instances(boxes, most),
            "label": transforms.pad_to_max_instances(labels, most, -1),
            "valid_num": transforms.pad_to_max_instances(~crowd, most),
            "mask": index_mask(masks, output.mask_stride)
            if as_index
            else transforms.pad_to_max_instances(masks, most),
        }
        return columns, len(found) - len(kept)

    def _as_clip(self, frames: list[np.ndarray], filler: np.ndarray) -> np.ndarray:
        """The one frame of an image, or a clip that `filler` completes where it runs past its video."""
        if not self._layout.clip:
            return frames[0]
        return np.stack(frames + [filler] * (self._layout.clip[0] - len(frames)))


def _stacked(
    found: list[tuple[Instance, np.ndarray]], plan: Plan
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The boxes, labels, crowd flags and masks."""
    return (
        np.array([box for _, box in found], np.float64).reshape(-1, 4),
        np.array([each.label for each, _ in found], np.int32),
        np.array([each.crowd for each, _ in found], bool),
        np.array([each.mask for each, _ in found], bool).reshape(-1, plan.height, plan.width),
    )
