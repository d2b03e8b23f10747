"""COCO panoptic: a JSON file that lists each image's segments, and a PNG of the segments' ids for each image.

    {"annotations": [{"image_id": 7, "file_name": "a.png", "segments_info": [{"id": 1, "category_id": 3}]}],
     "categories":  [{"id": 3, "name": "cat", "isthing": 1}]}

A pixel's id is R + 256 G + 65536 B, and 0 is void. The images and the writer are those of `formats.coco`.
"""

from __future__ import annotations

from pathlib import Path
from typing import Optional, Union

import msgspec
import numpy as np

from segrecord.core import rle
from segrecord.core.labels import LabelSpace
from segrecord.formats.coco import Id, JsonObject
from segrecord.formats.text_files import read_json


class PanopticTables(msgspec.Struct):
    """A dataset's file, or a file of results, which may have only annotations."""

    annotations: list[msgspec.Raw]
    images: Optional[list[msgspec.Raw]] = None
    categories: Optional[list[msgspec.Raw]] = None


class PanopticCategory(msgspec.Struct):
    id: int
    name: str
    isthing: Optional[bool] = None
    supercategory: object = None


class PanopticAnnotation(msgspec.Struct):
    image_id: Id
    file_name: str
    segments_info: msgspec.Raw  # a list of `DatasetSegment` or of `ResultSegment`


class DatasetSegment(msgspec.Struct):
    id: int
    category_id: int
    area: Optional[float] = None
    iscrowd: Optional[bool] = None


class ResultSegment(msgspec.Struct):
    """A prediction's `area` and `iscrowd` do not count, so they may be anything."""

    id: int
    category_id: Union[int, str]


def read_panoptic(path: Path) -> PanopticTables:
    return read_json(path, PanopticTables)


def encode_segments(label_map: np.ndarray, labels: LabelSpace) -> tuple[np.ndarray, list[JsonObject]]:
    """A panoptic label map as the RGB pixels of its PNG, and its `segments_info`.

    A segment's id is its value in the label map plus 1, since 0 is void. A category's is its label plus 1.
    """
    ids = np.where(label_map == labels.void, 0, label_map.astype(np.int32) + 1).astype("<u4")
    segments = []
    for id in np.setdiff1d(ids, [0]).tolist():
        edges = rle.from_mask(ids == id)
        x0, y0, x1, y1 = rle.bounds(edges, ids.shape[1])
        entry = {"id": id, "category_id": (id - 1) // (labels.divisor or 1) + 1, "iscrowd": 0}
        segments.append({**entry, "area": rle.area(edges), "bbox": [x0, y0, x1 - x0, y1 - y0]})
    return ids.view(np.uint8).reshape(*ids.shape, 4)[..., :3], segments


def panoptic_categories(labels: LabelSpace) -> list[JsonObject]:
    """The categories that `encode_segments` refers to."""
    numbered = enumerate(zip(labels.names, labels.things), 1)
    return [{"id": id, "name": name, "isthing": int(thing)} for id, (name, thing) in numbered]
