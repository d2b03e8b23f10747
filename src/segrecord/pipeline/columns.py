"""A batch's columns: their names, shapes and types, and how a Plan is written into them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from segrecord.config.experiment import OutputOptions
from segrecord.pipeline import buffers
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.image import Normalization, render_image
from segrecord.pipeline.render.label_maps import render_label_map
from segrecord.pipeline.render.objects import VisibleObjects
from segrecord.pipeline.samples import FILLER
from segrecord.store.manifest import Manifest

Batch = dict[str, np.ndarray]


class Column(NamedTuple):
    shape: tuple[int, ...]  # with the batch size first
    dtype: np.dtype

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Planned(NamedTuple):
    """A sample that lacks only its pixels."""

    plan: Plan
    rows: Sequence[int]
    visible: VisibleObjects | None = None
    objects: Mapping[str, np.ndarray] = MappingProxyType({})  # the columns with an entry for each
    dropped: int = 0


class Columns:
    def __init__(
        self, manifest: Manifest, output: OutputOptions, batch_size: int, frames: int, size: tuple[int, int]
    ) -> None:
        self._output, self._normalization = output, Normalization.of(output)
        self._frames, self._size, self._void = frames, size, manifest.void
        clip = (frames,) if manifest.task.has_tracks else ()
        most, side = output.max_instances, output.roi_size
        masks = {"dense": size, "packed": (size[0], -(-size[1] // 8)), "roi": (side, side)}[output.masks]
        kinds: dict[str, tuple[tuple[int, ...], str]] = {
            "image": ((*clip, 3, *size), output.dtype),
            "image_shape": ((6,), "float32"),
        }
        if manifest.task.has_objects:
            kinds["box"] = (most, 4), "float32"
            kinds["label"] = (most,), "int32"
            kinds["valid_num"] = (most,), "bool"
            kinds["mask"] = (most, *masks), "uint8" if output.masks == "packed" else "bool"
        else:
            kinds["label_map"] = (*clip, *size), "int32"
        if output.with_index:
            kinds["index"] = clip, "int32"
        self.kinds = {
            name: Column((batch_size, *shape), np.dtype(dtype)) for name, (shape, dtype) in kinds.items()
        }
        self._pools = {
            name: buffers.Pool(*self.kinds[name]) for name in ("image", "label_map") if name in kinds
        }

    def allocate(self) -> Batch:
        """Arrays for one batch. Each sample must then be given to `write`."""
        return {
            name: self._pools[name].empty() if name in self._pools else buffers.zeros(*column)
            for name, column in self.kinds.items()
        }

    def prepare(self, plan: Plan, rows: Sequence[int]) -> Planned:
        if "mask" not in self.kinds:
            return Planned(plan, rows)
        visible = VisibleObjects(plan)
        dropped = visible.limit(self._output.max_instances)
        objects = {
            "box": visible.boxes(),
            "label": visible.column("labels"),
            "valid_num": ~visible.column("crowd"),
        }
        return Planned(plan, rows, visible, objects, dropped)

    def write(self, sample: Planned | None, batch: Batch, slot: int) -> int:
        """Render a sample, or else filler, into its slot. Returns how many objects did not fit."""
        if sample is None:
            self._write_filler(batch, slot)
            return 0
        plan, rows, visible, objects, dropped = sample
        height, width, x, y = plan.origin
        batch["image_shape"][slot] = height, width, y.scale, x.scale, y.offset, x.offset
        if "index" in batch:
            batch["index"].reshape(-1, self._frames)[slot] = rows
        if visible is None:
            self._write_frames(plan, batch, slot)
            return 0
        batch["label"][slot] = -1
        for name, values in objects.items():
            batch[name][slot, : len(values)] = values
        visible.paint(self._output.masks, batch["mask"][slot])
        render_image(
            plan, 0, self._normalization, visible.cover, self._output.reduced_decode, batch["image"][slot]
        )
        return dropped

    def _write_filler(self, batch: Batch, slot: int) -> None:
        """Fill up evaluation's last batch: no image and no labels."""
        batch["image"][slot] = 0
        batch["image_shape"][slot] = *self._size, 1, 1, 0, 0
        for name, value in (("label", -1), ("label_map", self._void), ("index", FILLER)):
            if name in batch:
                batch[name][slot] = value

    def _write_frames(self, plan: Plan, batch: Batch, slot: int) -> None:
        images = batch["image"][slot].reshape(-1, 3, *self._size)
        label_maps = batch["label_map"][slot].reshape(-1, *self._size)
        real = len(plan.layers[0].frames)
        for frame in range(real):
            render_image(plan, frame, self._normalization, None, self._output.reduced_decode, images[frame])
            render_label_map(plan, frame, self._void, label_maps[frame])
        images[real:] = images[real - 1]  # A clip that runs past its video holds the last frame, unlabelled.
        label_maps[real:] = self._void
