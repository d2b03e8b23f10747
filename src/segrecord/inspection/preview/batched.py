"""Cards of what the model is given: the pipeline's own arrays, turned back into images."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from segrecord.config import Config
from segrecord.config.experiment import OutputOptions
from segrecord.core.errors import ConfigError, UsageError
from segrecord.inspection.preview import regions
from segrecord.inspection.preview.regions import Card, DrawnObject, MaskSampler, Picture
from segrecord.inspection.summary import plural
from segrecord.pipeline.columns import Batch, BatchSpec, check_batch_size
from segrecord.pipeline.loader import Loader
from segrecord.pipeline.recipe import Mode
from segrecord.pipeline.sampler import FILLER
from segrecord.views.view import View

_MOST_PIXELS = 2**26  # of a sample, whose image is copied several times as float32


def pipeline_cards(view: View, wanted: np.ndarray, count: int, config: Config, mode: Mode) -> Iterator[Card]:
    """The first `count` samples of epoch 0 that have a `wanted` row."""
    loader = Loader(dataclasses.replace(config, batch_size=1), mode, records=view)
    check_batch_size(BatchSpec.of(loader.records.labels, config, mode, loader.spec.size), config, mode)
    rows = loader.sampler.samples[loader.sampler.order.epoch(0)]
    positions = np.flatnonzero((wanted[rows] & (rows != FILLER)).any(axis=1))[:count]
    if not len(positions):
        raise UsageError("the first epoch has none of the chosen samples", "Preview them without --config.")
    return cards_at(loader, 0, positions.tolist())


def cards_at(loader: Loader, epoch: int, positions: Sequence[int]) -> Iterator[Card]:
    """The samples at these positions. Each is rendered alone, which gives the bytes of any batch size."""
    if math.prod(loader.spec.columns["image"].shape[1:]) > 3 * _MOST_PIXELS:
        height, width = loader.spec.size
        raise ConfigError(
            f"{loader.mode}.steps end at {width}x{height}, and preview draws samples of up to "
            f"{_MOST_PIXELS:,} pixels, in all frames together",
            "Lower that size.",
            file=loader.config.path,
        )
    order = loader.sampler.order.epoch(epoch)
    for position in positions:
        batch, planned = loader.maker.allocate(), loader.maker.plan(order, epoch, position)
        dropped = loader.maker.write(planned, batch, 0)
        sample = {name: column[0] for name, column in batch.items()}
        yield _pipeline_card(sample, loader.sampler.samples[order[position]].tolist(), dropped, loader)


def _pipeline_card(sample: Batch, rows: list[int], dropped: int, loader: Loader) -> Card:
    view, output = loader.view, loader.config.output
    keys = ["filler" if row == FILLER else view.images.record(view.image_row(row)).key for row in rows]
    height, width = sample["image"].shape[-2:]
    images = [_to_pixels(image, output) for image in sample["image"].reshape(-1, 3, height, width)]
    notes = [f"{width}×{height}"]
    if window := view.window(rows[0]):
        notes.insert(0, f"tile at {window[0]}, {window[1]}")
    frames: list[Picture]
    if "label_map" in sample:
        label_maps = sample["label_map"].reshape(-1, height, width)
        frames = [regions.of_label_map(*frame, view.labels) for frame in zip(keys, images, label_maps)]
    else:
        shapes = _drawn_objects(sample, output)
        frames = [regions.of_objects(keys[0], images[0], shapes, view.labels)]
        notes.append(plural(len(shapes), "object") + (f" ({dropped:,} more did not fit)" if dropped else ""))
    if min(sample["image_shape"][2:4]) < 0:
        notes.append("flipped")
    return Card(keys[0], ", ".join(notes), frames)


def _to_pixels(image: np.ndarray, output: OutputOptions) -> np.ndarray:
    """uint8 RGB [H, W, 3], from one [3, H, W] of the column `image`."""
    pixels = image.transpose(1, 2, 0)
    if output.dtype != "uint8":
        mean, std = np.array(output.mean, np.float32), np.array(output.std, np.float32)
        values = pixels.astype(np.float32) * std + mean
        pixels = values.round().clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(pixels[..., ::-1] if output.channels == "bgr" else pixels)


def _drawn_objects(sample: Batch, output: OutputOptions) -> list[DrawnObject]:
    columns = enumerate(zip(sample["label"].tolist(), sample["valid_num"], sample["box"].tolist()))
    return [
        DrawnObject(label, not valid, box, _mask(sample["mask"], slot, box, output))
        for slot, (label, valid, box) in columns
        if label >= 0
    ]


def _mask(masks: np.ndarray, slot: int, box: Sequence[float], output: OutputOptions) -> MaskSampler:
    if output.masks == "index":
        return partial(_index_covers, masks, slot + 1, output.mask_stride)
    if output.masks == "roi":
        return partial(_roi_covers, masks[slot], box)
    return partial(_dense_covers, masks[slot], output.masks == "packed")


def _index_covers(index: np.ndarray, value: int, stride: int, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    return (index == value)[(ys // stride).astype(int)][:, (xs // stride).astype(int)]


def _dense_covers(mask: np.ndarray, packed: bool, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    rows = mask[ys.astype(int)]
    return (np.unpackbits(rows, axis=-1).view(bool) if packed else rows)[:, xs.astype(int)]


def _roi_covers(mask: np.ndarray, box: Sequence[float], ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    def cells(points: np.ndarray, start: float, end: float) -> np.ndarray:
        cell = np.floor((points - start) / max(end - start, 1e-6) * len(mask))
        return cell.clip(-1, len(mask)).astype(int) + 1  # Points outside the box read the padding.

    return np.pad(mask, 1)[cells(ys, box[1], box[3])][:, cells(xs, box[0], box[2])]
