"""Predictions as a dataset that `convert` and labelling tools open: one writer for each task."""

from __future__ import annotations

import io
import logging
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from segrecord.core import rle
from segrecord.core.labels import LabelSpace
from segrecord.core.record import Record
from segrecord.core.tasks import Task
from segrecord.evaluation.scorers.base import true_labels
from segrecord.exports import image_bytes
from segrecord.exports.destination import Destination
from segrecord.formats import coco, coco_panoptic, geotiff, voc

_log = logging.getLogger("segrecord")
_SPLIT = "default"  # CVAT's name for a set without splits
GEOREFERENCED = "georeferenced"  # the folder of label maps for GIS programs
_INFO = {"description": "Predicted by a model"}


class DatasetWriter(Protocol):
    images: str  # the folder for the image files

    def add(self, record: Record, stem: str, scores: Sequence[float]) -> None:
        """The record holds the predicted labels, and `scores` has a number for each of its objects."""

    def close(self) -> None:
        """Write the files that describe all images."""


class CocoInstances:
    """CVAT's "COCO 1.0". Masks are RLE, since polygons would lose their holes."""

    images = f"images/{_SPLIT}"

    def __init__(self, destination: Destination, labels: LabelSpace) -> None:
        self._path, self._json = destination.claim(f"annotations/instances_{_SPLIT}.json"), io.BytesIO()
        self._writer = coco.CocoWriter(self._json, coco.category_entries(labels), info=_INFO)
        self._ids = coco.category_ids(labels)

    def add(self, record: Record, stem: str, scores: Sequence[float]) -> None:
        scored = zip(coco.object_entries(record, self._ids), scores)
        objects = ({**entry, "score": round(score, 6)} for entry, score in scored)
        self._writer.add_objects(coco.image_entry(record, record.file_name), objects)

    def close(self) -> None:
        self._writer.finish()
        self._path.write_bytes(self._json.getvalue())


class CocoPanoptic:
    """A JSON file of segments, beside a folder of the same name with a PNG for each image."""

    images = f"images/{_SPLIT}"

    def __init__(self, destination: Destination, labels: LabelSpace) -> None:
        self._destination, self._labels, self._json = destination, labels, io.BytesIO()
        self._writer = coco.CocoWriter(self._json, coco_panoptic.panoptic_categories(labels), info=_INFO)

    def add(self, record: Record, stem: str, scores: Sequence[float]) -> None:
        pixels, segments = coco_panoptic.encode_segments(true_labels(record), self._labels)
        self._destination.write(f"annotations/panoptic_{_SPLIT}/{stem}.png", image_bytes.encode(pixels))
        annotation = {
            "image_id": coco.image_id(record),
            "file_name": f"{stem}.png",
            "segments_info": segments,
        }
        self._writer.add(coco.image_entry(record, record.file_name), [annotation])

    def close(self) -> None:
        self._writer.finish()
        self._destination.write(f"annotations/panoptic_{_SPLIT}.json", self._json.getvalue())


class VocMasks:
    """CVAT's "Segmentation mask 1.1", which goes by the masks' colors."""

    images = "JPEGImages"

    def __init__(self, destination: Destination, labels: LabelSpace) -> None:
        self._destination, self._labels = destination, labels
        self._stems: list[str] = []

    def add(self, record: Record, stem: str, scores: Sequence[float]) -> None:
        mask = voc.encode_mask(true_labels(record), self._labels)
        self._destination.write(f"SegmentationClass/{stem}.png", mask)
        self._stems.append(stem)

    def close(self) -> None:
        for name, written in zip(self._labels.names, voc.labelmap_names(self._labels).values()):
            if written != name:
                _log.warning("labelmap.txt cannot hold the class name %r, so it has %r.", name, written)
        self._destination.claim("labelmap.txt").write_text(voc.labelmap_text(self._labels), "utf-8")
        listed = "".join(f"{stem}\n" for stem in self._stems)
        self._destination.claim(f"ImageSets/Segmentation/{_SPLIT}.txt").write_text(listed, "utf-8")


def georeferenced(record: Record, labels: LabelSpace) -> bytes:
    """A GeoTIFF of the predicted label map, or of each pixel's object, from 1 in the JSON's order."""
    if not labels.task.has_objects:
        values = true_labels(record).astype(np.uint8 if labels.void < 2**8 else np.int32)
        palette = voc.palette(255) if values.itemsize == 1 else None
        return geotiff.encode(values, record.georeference, labels.void, palette)
    values = np.zeros(record.height * record.width, np.int32)
    for index in np.argsort(-record.objects.areas, kind="stable").tolist():  # Smaller objects lie on top.
        rle.paint(record.objects.mask(index), index + 1, values)
    return geotiff.encode(values.reshape(record.height, record.width), record.georeference, 0)


# The files that a reader takes as a part of any of these datasets.
PATTERNS = ("images/**/*", "annotations/**/*", "JPEGImages/**/*", "SegmentationClass/**/*")

DATASETS: dict[Task, Callable[[Destination, LabelSpace], DatasetWriter]] = {
    Task.INSTANCE: CocoInstances,
    Task.SEMANTIC: VocMasks,
    Task.PANOPTIC: CocoPanoptic,
}
