"""Predictions as a dataset that `convert` and labelling tools open: one writer for each task."""

from __future__ import annotations

import io
import json
import logging
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from PIL import Image

from segrecord.core import rle
from segrecord.core.labels import LabelSpace
from segrecord.core.record import Record
from segrecord.core.tasks import Task
from segrecord.evaluation.scorers.base import true_labels
from segrecord.exports import image_bytes
from segrecord.exports.destination import Destination
from segrecord.formats.coco import Entry, annotations_of, category_ids, image_id, image_of
from segrecord.formats.voc import _color, labelmap_names

_log = logging.getLogger("segrecord")
_SPLIT = "default"  # CVAT's name for a set without splits


class Dataset(Protocol):
    images: str  # the folder for the image files

    def add(self, record: Record, stem: str, scores: Sequence[float]) -> None:
        """The record holds the predicted labels, and `scores` has a number for each of its objects."""

    def close(self) -> None:
        """Write the files that describe all images."""


class CocoInstances:
    """CVAT's "COCO 1.0". Masks are RLE, since polygons would lose their holes."""

    images = f"images/{_SPLIT}"

    def __init__(self, destination: Destination, labels: LabelSpace) -> None:
        self._file, self._ids = (
            destination.claim(f"annotations/instances_{_SPLIT}.json"),
            category_ids(labels),
        )
        self._categories = [{"id": id, "name": labels.names[label]} for label, id in self._ids.items()]
        self._images: list[Entry] = []
        self._annotations: list[Entry] = []

    def add(self, record: Record, stem: str, scores: Sequence[float]) -> None:
        self._images.append(image_of(record, record.file_name))
        for entry, score in zip(annotations_of(record, self._ids), scores):
            self._annotations.append({"id": len(self._annotations) + 1, **entry, "score": round(score, 6)})

    def close(self) -> None:
        self._file.write_text(_coco_text(self._categories, self._images, self._annotations), "ascii")


class CocoPanoptic:
    images = f"images/{_SPLIT}"

    def __init__(self, destination: Destination, labels: LabelSpace) -> None:
        self._destination, self._labels = destination, labels
        self._images: list[Entry] = []
        self._annotations: list[Entry] = []

    def add(self, record: Record, stem: str, scores: Sequence[float]) -> None:
        """A segment's id is its value in the label map plus 1, since 0 is void."""
        label_map, divisor = true_labels(record), self._labels.divisor or 1
        ids = np.where(label_map == self._labels.void, 0, label_map.astype(np.int32) + 1).astype("<u4")
        colors = ids.view(np.uint8).reshape(*ids.shape, 4)[..., :3]
        self._destination.claim(f"annotations/panoptic_{_SPLIT}/{stem}.png").write_bytes(
            image_bytes.encode(colors)
        )
        segments = []
        for id in np.setdiff1d(ids, [0]).tolist():
            edges = rle.from_mask(ids == id)
            x0, y0, x1, y1 = rle.bounds(edges, record.width)
            shape = {"area": rle.area(edges), "bbox": [x0, y0, x1 - x0, y1 - y0]}
            segments.append({"id": id, "category_id": (id - 1) // divisor + 1, "iscrowd": 0, **shape})
        self._images.append(image_of(record, record.file_name))
        self._annotations.append(
            {"image_id": image_id(record), "file_name": f"{stem}.png", "segments_info": segments}
        )

    def close(self) -> None:
        described = enumerate(zip(self._labels.names, self._labels.things), 1)
        categories = [{"id": id, "name": name, "isthing": int(thing)} for id, (name, thing) in described]
        text = _coco_text(categories, self._images, self._annotations)
        self._destination.claim(f"annotations/panoptic_{_SPLIT}.json").write_text(text, "ascii")


class VocMasks:
    """CVAT's "Segmentation mask 1.1". It goes by the masks' colors, and their indices are the labels."""

    images = "JPEGImages"

    def __init__(self, destination: Destination, labels: LabelSpace) -> None:
        self._destination, self._labels = destination, labels
        self._colors = np.array([_color(label) for label in range(labels.ignore + 1)], np.uint8)
        self._stems: list[str] = []

    def add(self, record: Record, stem: str, scores: Sequence[float]) -> None:
        label_map, buffer = true_labels(record), io.BytesIO()
        if len(self._colors) <= 2**8:
            mask = Image.fromarray(label_map.astype(np.uint8, copy=False))
            mask.putpalette(self._colors.tobytes())
        else:
            mask = Image.fromarray(self._colors[label_map])
        mask.save(buffer, "PNG", compress_level=3)
        self._destination.claim(f"SegmentationClass/{stem}.png").write_bytes(buffer.getvalue())
        self._stems.append(stem)

    def close(self) -> None:
        names = labelmap_names(self._labels)
        for name, safe in zip(self._labels.names, names.values()):
            if safe != name:
                _log.warning("labelmap.txt cannot hold the class name %r, so it has %r.", name, safe)
        lines = [f"{name}:{','.join(map(str, _color(label)))}::" for label, name in names.items()]
        for file, texts in (
            ("labelmap.txt", ["# label:color_rgb:parts:actions", *lines]),
            (f"ImageSets/Segmentation/{_SPLIT}.txt", self._stems),
        ):
            self._destination.claim(file).write_text("".join(f"{text}\n" for text in texts), "utf-8")


DATASETS: dict[Task, Callable[[Destination, LabelSpace], Dataset]] = {
    Task.INSTANCE: CocoInstances,
    Task.SEMANTIC: VocMasks,
    Task.PANOPTIC: CocoPanoptic,
}


def _coco_text(categories: list[Entry], images: list[Entry], annotations: list[Entry]) -> str:
    tables = {"categories": categories, "images": images, "annotations": annotations}
    return json.dumps({"info": {"description": "Predicted by a model"}, "licenses": [], **tables})
