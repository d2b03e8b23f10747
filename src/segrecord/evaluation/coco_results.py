"""COCO's results file: a list of detections that carry the source's image and category ids."""

from __future__ import annotations

import collections
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Optional, Union

import msgspec
import numpy as np
from pycocotools import mask as coco_mask

from segrecord.core import rle
from segrecord.core.errors import DataError
from segrecord.core.files import atomic_write
from segrecord.core.record import Record
from segrecord.evaluation.label_results import read_predicted_png
from segrecord.evaluation.naming import CategoryEntry, CocoIds, Id, ImageEntry
from segrecord.evaluation.predictions import Detection
from segrecord.formats.coco import category_ids, image_id
from segrecord.formats.label_images import pack_colors
from segrecord.formats.text_files import read_json
from segrecord.store.records import Records


class _Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: Union[str, list[int]]


class _Result(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    score: Optional[float] = None
    bbox: Optional[list[float]] = None
    segmentation: Union[_Rle, list[list[float]], None] = None


class _Dataset(msgspec.Struct):
    annotations: list[_Result]
    images: list[ImageEntry] = []
    categories: list[CategoryEntry] = []


def write_results(path: Path, records: Records, detections: Mapping[int, list[Detection]]) -> list[str]:
    """Write each row's detections, and return warnings."""
    ids, entries, without_id = category_ids(records.labels), [], 0
    for row in sorted(detections):
        record = records.record(row)
        without_id += sum(each.label not in ids for each in detections[row])
        entries += [
            {
                "image_id": image_id(record),
                "category_id": ids[each.label],
                "bbox": each.box,
                "score": each.score,
                "segmentation": each.segmentation(record.height, record.width),
            }
            for each in detections[row]
            if each.label in ids
        ]
    with atomic_write(path) as file:
        file.write(json.dumps(entries).encode())
    warning = (
        f"{path} leaves out {without_id:,} detections of classes that have no id in this split's source."
    )
    return [warning] if without_id else []


class CocoResults:
    """The detections of a results file, or of a COCO dataset such as `predict` writes."""

    def __init__(self, path: Path, records: Records) -> None:
        content = read_json(path, Union[list[_Result], _Dataset])
        dataset = _Dataset(content) if isinstance(content, list) else content
        self._path, self._ids = path, CocoIds(path, records, dataset.images, dataset.categories)
        self.listed = self._ids.listed
        self._has_scores = any(each.score is not None for each in dataset.annotations)
        self._has_masks = any(each.segmentation for each in dataset.annotations)
        rows = {id: self._ids.row(id) for id in dict.fromkeys(each.image_id for each in dataset.annotations)}
        self._results = collections.defaultdict(list)
        for number, each in enumerate(dataset.annotations, 1):
            self._results[rows[each.image_id]].append((number, each))
        self._silent: list[str] = []  # the keys of images with objects and without any detection

    def read(self, row: int, record: Record) -> list[Detection]:
        if row not in self._results and len(record.objects):
            self._silent.append(record.key)
        found = []
        for number, result in self._results.get(row, ()):
            try:
                found.append(self._detection(result, record))
            except ValueError as error:
                where = f"{self._path}: prediction number {number:,}, for image '{record.key}'"
                raise DataError(f"{where}: {error}") from None
        return found

    def warnings(self) -> list[str]:
        warnings = []
        if self._silent:
            warnings.append(
                f"{self._path} has no prediction for {len(self._silent):,} images with objects, such as "
                f"'{self._silent[0]}'. Their objects count as missed. To score a holdout, use "
                "`segrecord eval`."
            )
        if self._results and not self._has_scores:
            warnings.append(f"the predictions in {self._path} have no scores, so all count as equally sure.")
        if self._results and not self._has_masks:
            warnings.append(f"the predictions in {self._path} have no masks, so there is no mask AP.")
        return warnings

    def _detection(self, result: _Result, record: Record) -> Detection:
        """Raises ValueError with the cause and the remedy."""
        score = result.score if self._has_scores else 1.0
        if score is None or not math.isfinite(score):
            raise ValueError("its score is missing or not a finite number. Give it one.")
        stated = self._ids.images.get(str(result.image_id))
        if stated and stated.height and stated.width:
            _check_size("its image is listed as", stated.height, stated.width, record)
        if self._has_masks and result.segmentation is None:
            raise ValueError("it has no segmentation, as other predictions have. Give it one.")
        mask = _mask(result.segmentation or [], record) if self._has_masks else None
        box: Any = result.bbox or ([] if mask is None else coco_mask.toBbox(mask).tolist())
        if len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) < 0:
            raise ValueError(f"its bbox is {box}. Give x, y, width and height in pixels.")
        counts = None if mask is None else mask["counts"]
        return Detection(self._ids.label(result.category_id), score, tuple(box), counts)


def _mask(segmentation: _Rle | list[list[float]], record: Record) -> Any:
    """Compressed RLE. pycocotools checks nothing, and would misread or crash."""
    size = [record.height, record.width]
    if isinstance(segmentation, _Rle):
        _check_size("its mask is", *segmentation.size, record)
        counts = segmentation.counts
        try:
            lengths = rle.parse_coco_string(counts.encode()).tolist() if isinstance(counts, str) else counts
        except ValueError as error:
            raise ValueError(f"its mask cannot be read: {error}. Encode it with pycocotools.") from None
        if min(lengths, default=0) < 0 or sum(lengths) != math.prod(size):
            raise ValueError("its mask's runs do not add up to its size. Encode it with pycocotools.")
        if isinstance(counts, str):
            return {"size": size, "counts": counts}
    elif not segmentation:
        return rle.to_coco(rle.union(), *size)
    elif any(len(part) < 6 or not (np.abs(part) < 10 * max(size)).all() for part in segmentation):
        raise ValueError("a polygon has fewer than three points, or lies far outside the image. Correct it.")
    parts: Any = [msgspec.to_builtins(segmentation)] if isinstance(segmentation, _Rle) else segmentation
    merged: Any = coco_mask.merge(coco_mask.frPyObjects(parts, *size))
    return {"size": size, "counts": merged["counts"].decode("ascii")}


def _check_size(what: str, height: int, width: int, record: Record) -> None:
    if (height, width) != (record.height, record.width):
        raise ValueError(
            f"{what} {width}x{height}, but the image is {record.width}x{record.height}. Map the predictions "
            "back to the image's own size."
        )


class _Segment(msgspec.Struct):
    id: int
    category_id: Id


class _Annotation(msgspec.Struct):
    image_id: Id
    file_name: str
    segments_info: list[_Segment]


class _PanopticFile(msgspec.Struct):
    annotations: list[_Annotation]
    images: list[ImageEntry] = []
    categories: list[CategoryEntry] = []


class PanopticResults:
    """A JSON file of segments, beside a folder of the same name whose PNGs hold the segments' ids."""

    def __init__(self, path: Path, records: Records) -> None:
        content = read_json(path, _PanopticFile)
        self._path, self._records = path, records
        self._ids = CocoIds(path, records, content.images, content.categories)
        self.listed = self._ids.listed
        self._annotations: dict[int, _Annotation] = {}
        for each in content.annotations:
            if self._annotations.setdefault(self._ids.row(each.image_id), each) is not each:
                raise DataError(f"{path} has two predictions for the image {each.image_id!r}", "Remove one.")

    def read(self, row: int, record: Record) -> np.ndarray:
        if row not in self._annotations:
            raise DataError(
                f"{self._path} has no prediction for '{record.key}', and has one for "
                f"{len(self._annotations):,} of the {len(self._records):,} images in {self._records.name}",
                "Add the missing ones.",
            )
        annotation = self._annotations[row]
        file = self._path.with_suffix("") / annotation.file_name
        pixels = read_predicted_png(file, record)
        ids = pack_colors(pixels) if pixels.ndim == 3 else pixels
        values, present = self._values(annotation), np.unique(ids)
        odd = (set(present.tolist()) ^ values.keys()) - {0}
        if odd:
            raise DataError(
                f"segment {min(odd)} of '{record.key}' is in only one of {file} and {self._path}",
                "Write the two together again.",
            )
        table = np.array([values.get(id, self._records.labels.void) for id in present.tolist()], np.int32)
        return table[present.searchsorted(ids)]

    def warnings(self) -> list[str]:
        return []

    def _values(self, annotation: _Annotation) -> dict[int, int]:
        """By id. Each segment stays apart, even of stuff, as in the official evaluator."""
        divisor, values = self._records.labels.divisor or 1, {}
        counts: collections.Counter[int] = collections.Counter()
        for segment in annotation.segments_info:
            label = self._ids.label(segment.category_id)
            if counts[label] == divisor:
                raise DataError(
                    f"image {annotation.image_id!r} has more than {divisor:,} segments of "
                    f"'{self._records.labels.names[label]}', which is the limit",
                    "Remove the least certain.",
                    file=self._path,
                )
            values[segment.id] = label * divisor + counts[label]
            counts[label] += 1
        return values
