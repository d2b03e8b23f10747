"""A user's own step, which gets pixels and so forces a render at its place in the list."""

from __future__ import annotations

import dataclasses
import inspect
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

from segrecord.config import models
from segrecord.core import rle
from segrecord.core.errors import RunError
from segrecord.core.labels import LabelSpace
from segrecord.core.limits import MAX_PIXELS
from segrecord.core.record import Encoded, Objects, Record
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.steps.base import Step, StepContext
from segrecord.store import codecs
from segrecord.store.sample import Sample


class UserStep(Step):
    """Calls `function(sample, rng, **options)`. Each frame of a clip gets a generator in the same state."""

    def __init__(self, reference: str, options: Mapping[str, Any]) -> None:
        self._reference, self._options = reference, options
        self._function = models.load_reference(reference)
        try:
            inspect.signature(self._function).bind("sample", "rng", **options)
        except TypeError as error:
            raise ValueError(f"it cannot be called as function(sample, rng, **options): {error}") from None

    def apply(self, plan: Plan, context: StepContext) -> Plan:
        if plan.width * plan.height > MAX_PIXELS:
            raise RunError(
                f"the step {self._reference} would get an image of {plan.width}x{plan.height}, which is "
                f"past the limit of {MAX_PIXELS:,} pixels",
                "Crop before it.",
            )
        seed = context.rng.integers(2**63)
        records = []
        for frame in range(len(plan.first.frames)):
            record = _rendered(plan, frame, context)
            records.append(self._call(record, np.random.default_rng(seed), context.labels))
        if len({(record.height, record.width) for record in records}) > 1:
            raise RunError(
                f"the step {self._reference} gave the frames of a clip different sizes", "Keep one."
            )
        # `image_shape` can follow only a change of size, and takes it for a resize.
        origin = plan.resized(records[0].width, records[0].height).placement()
        return Plan.of(records)._replace(origin=origin)

    def _call(self, record: Record, rng: np.random.Generator, labels: LabelSpace) -> Record:
        try:
            sample = self._function(Sample(record), rng, **self._options)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[1:2]
            where = f" at {place[0].filename}, line {place[0].lineno}" if place else ""
            raise RunError(
                f"the step {self._reference} failed on sample '{record.key}'{where}: {error!r}",
                "Correct the step.",
            ) from error
        try:
            return _to_record(sample, record, len(labels.names))
        except (TypeError, ValueError) as error:
            raise RunError(
                f"the step {self._reference} returned a bad result for sample '{record.key}': {error}",
                "Return sample.replace(...), with attributes that fit each other.",
            ) from None


def _rendered(plan: Plan, frame: int, context: StepContext) -> Record:
    image, label_map, *objects = context.render(plan, frame)
    return _in_memory(plan.first.frames[frame].record, image, label_map, _objects(*objects))


def _to_record(sample: object, given: Record, classes: int) -> Record:
    if not isinstance(sample, Sample):
        raise ValueError(f"it is {type(sample).__name__}, not a sample")
    image = np.asarray(sample.image)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise ValueError(f"image is {image.dtype} {list(image.shape)}, not uint8 [H, W, 3]")
    size, count = image.shape[:2], len(sample.labels)
    shapes: dict[str, tuple[int, ...]] = {"labels": (count,), "crowd": (count,)}
    if count:
        shapes.update(boxes=(count, 4), masks=(count, *size))
    if given.label_map is not None:
        shapes["label_map"] = size
    for name, shape in shapes.items():
        if np.shape(getattr(sample, name)) != shape:
            raise ValueError(
                f"{name} has the shape {list(np.shape(getattr(sample, name)))}, not {list(shape)}"
            )
    for name in shapes.keys() - {"boxes"}:
        values = np.asarray(getattr(sample, name))
        if values.dtype.kind == "f" and not (np.isfinite(values) & (values == np.rint(values))).all():
            raise ValueError(f"{name} holds fractions, as from interpolating, where labels are whole numbers")
    boxes = np.array(sample.boxes if count else [], np.float64).reshape(count, 4)
    if not (np.isfinite(boxes).all() and (boxes[:, 2:] >= boxes[:, :2]).all()):
        raise ValueError("boxes are not all finite, with x0 <= x1 and y0 <= y1")
    if not all(0 <= label < classes for label in sample.labels):
        raise ValueError(f"labels are not all from 0 to {classes - 1}")
    boxes = boxes.clip(0, [size[1], size[0]] * 2)
    objects = _objects(boxes, sample.labels, sample.crowd, np.asarray(sample.masks)[:count])
    return _in_memory(given, image, None if given.label_map is None else sample.label_map, objects)


def _objects(corners: np.ndarray, labels: np.ndarray, crowd: np.ndarray, masks: np.ndarray) -> Objects:
    edges = [rle.from_mask(mask) for mask in masks]
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    return Objects.of(boxes, labels, crowd, [rle.area(runs) for runs in edges], edges)


def _in_memory(record: Record, image: np.ndarray, label_map: np.ndarray | None, objects: Objects) -> Record:
    def raw(array: np.ndarray, dtype: type) -> Encoded:
        return Encoded(codecs.RAW, np.array(array, dtype, order="C").data)

    return dataclasses.replace(
        record,
        height=image.shape[0],
        width=image.shape[1],
        orientation=1,
        image=raw(image, np.uint8),
        label_map=None if label_map is None else raw(label_map, np.int32),
        objects=objects,
    )
