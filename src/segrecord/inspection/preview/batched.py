"""Cards of what the model is given: the pipeline's own arrays, turned back into images."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from segrecord.config import Config
from segrecord.config.experiment import OutputOptions
from segrecord.core.errors import UsageError
from segrecord.inspection.preview import regions
from segrecord.inspection.preview.regions import Card, Frame, Mask, Shape
from segrecord.inspection.summary import plural
from segrecord.pipeline import samples
from segrecord.pipeline.batches import Batches
from segrecord.pipeline.columns import Batch
from segrecord.pipeline.recipe import Mode
from segrecord.store.records import Records


def cards(records: Records, wanted: np.ndarray, count: int, config: Config, mode: Mode) -> Iterator[Card]:
    """The first `count` samples of epoch 0 that have a `wanted` row.

    A position holds the same bytes whatever the batch size, so each is rendered alone, and those that
    are not wanted cost nothing.
    """
    batches = Batches(dataclasses.replace(config, batch_size=1), mode, records=records)
    listed = samples.training_samples if mode == "train" else samples.evaluation_samples
    order = batches.order.epoch(0)
    rows = listed(records, config.clip)[order]
    positions = np.flatnonzero((wanted[rows] & (rows != samples.FILLER)).any(axis=1))[:count]
    if not len(positions):
        raise UsageError("the first epoch has none of the chosen samples. Preview them without --config.")
    for position in positions.tolist():
        batch = batches.layout.allocate()
        dropped = batches.render(order, 0, position, batch, 0)
        sample = {name: column[0] for name, column in batch.items()}
        yield _card(sample, rows[position].tolist(), dropped, records, config.output)


def _card(sample: Batch, rows: list[int], dropped: int, records: Records, output: OutputOptions) -> Card:
    keys = ["filler" if row == samples.FILLER else records.record(row).key for row in rows]
    height, width = sample["image"].shape[-2:]
    images = [to_pixels(image, output) for image in sample["image"].reshape(-1, 3, height, width)]
    notes = [f"{width}×{height}"]
    frames: list[Frame]
    if "label_map" in sample:
        label_maps = sample["label_map"].reshape(-1, height, width)
        frames = [regions.of_label_map(*each, records.manifest) for each in zip(keys, images, label_maps)]
    else:
        shapes = _shapes(sample, output.masks)
        frames = [regions.of_objects(keys[0], images[0], shapes, records.manifest)]
        notes.append(plural(len(shapes), "object") + (f" ({dropped:,} more did not fit)" if dropped else ""))
    if sample["image_shape"][3] < 0:
        notes.append("flipped")
    return Card(keys[0], ", ".join(notes), frames)


def to_pixels(image: np.ndarray, output: OutputOptions) -> np.ndarray:
    """uint8 RGB [H, W, 3], from one [3, H, W] of the column `image`."""
    pixels = image.transpose(1, 2, 0)
    if output.dtype != "uint8":
        values = pixels.astype(np.float32) * np.array(output.std, np.float32) + np.array(
            output.mean, np.float32
        )
        pixels = values.round().clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(pixels[..., ::-1] if output.channels == "bgr" else pixels)


def _shapes(sample: Batch, form: str) -> list[Shape]:
    columns = zip(sample["label"].tolist(), sample["valid_num"], sample["box"].tolist(), sample["mask"])
    return [
        Shape(label, not valid, box, _mask(mask, box, form))
        for label, valid, box, mask in columns
        if label >= 0
    ]


def _mask(mask: np.ndarray, box: Sequence[float], form: str) -> Mask:
    return partial(_roi_covers, mask, box) if form == "roi" else partial(_covers, mask, form == "packed")


def _covers(mask: np.ndarray, packed: bool, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    rows = mask[ys.astype(int)]
    return (np.unpackbits(rows, axis=-1).card(bool) if packed else rows)[:, xs.astype(int)]


def _roi_covers(mask: np.ndarray, box: Sequence[float], ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    def cells(points: np.ndarray, start: float, end: float) -> np.ndarray:
        return (
            np.floor((points - start) / max(end - start, 1e-6) * len(mask)).clip(-1, len(mask)).astype(int)
            + 1
        )

    return np.pad(mask, 1)[cells(ys, box[1], box[3])][:, cells(xs, box[0], box[2])]
