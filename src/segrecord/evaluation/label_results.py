"""Predicted label maps in files: a folder of PNGs, or COCO's panoptic results."""

from __future__ import annotations

import collections
from pathlib import Path

import msgspec
import numpy as np

from segrecord.core.errors import DataError
from segrecord.core.image_files import open_image
from segrecord.core.record import Record
from segrecord.evaluation.naming import CategoryEntry, CocoIds, Id, ImageEntry, RowFinder
from segrecord.evaluation.predictions import unknown_value
from segrecord.sources.common.json_files import read_json
from segrecord.sources.common.label_files import has_colors, pack_colors
from segrecord.sources.common.walking import walk
from segrecord.store.records import Records

_WHITE = 255


class LabelFolder:
    """A PNG for each labelled image, named by its key or after its file, with the records' own values."""

    def __init__(self, folder: Path, records: Records) -> None:
        self._folder, self._records = folder, records
        self._files: dict[int, Path] = {}
        self._unknown: list[Path] = []
        finder = RowFinder(records)
        for file in (file for file in walk(folder) if file.suffix.lower() == ".png"):
            row = finder.of_label_file(file.relative_to(folder).as_posix())
            if row is None:
                self._unknown.append(file)
            elif self._files.setdefault(row, file) != file:
                raise DataError(
                    f"{self._files[row]} and {file} are both predictions for '{records.record(row).key}'. "
                    "Remove one, or name a folder further down."
                )
        self._optional = {rows[end] for rows in records.videos.values() for end in (0, -1)}
        labelled = records.manifest.statistics.class_pixels
        self._is_binary = (
            len(records.classes) <= 2 and labelled.keys() <= {0, 1} and not records.manifest.divisor
        )

    def read(self, row: int, record: Record) -> np.ndarray:
        if row in self._files:
            return self._labels(self._files[row], record)
        if row in self._optional:  # J&F does not score a video's first and last frame.
            return np.zeros((record.height, record.width), np.uint8)
        example = f" Files such as {self._unknown[0].name} match no key." if self._unknown else ""
        raise DataError(
            f"{self._folder} has no prediction for '{record.key}', and has one for {len(self._files):,} of "
            f"the {len(self._records):,} images in {self._records.path}.{example} Add {record.key}.png."
        )

    def warnings(self) -> list[str]:
        if not self._unknown:
            return []
        return [
            f"{len(self._unknown):,} PNG files, such as {self._unknown[0]}, belong to no image in "
            f"{self._records.path}, and are not scored."
        ]

    def _labels(self, file: Path, record: Record) -> np.ndarray:
        manifest, pixels = self._records.manifest, _read_png(file, record)
        if pixels.ndim == 3 and manifest.task.has_segments:
            pixels = pack_colors(pixels)
        elif pixels.ndim == 3:
            if has_colors(pixels):
                raise DataError(f"{file} holds colors, not labels. Save the labels as a gray or palette PNG.")
            pixels = pixels[..., 0]
        if self._is_binary and pixels.max() == _WHITE and not (pixels % _WHITE).any():
            pixels = pixels // _WHITE  # Black and white, as `convert` reads such masks too.
        unknown = unknown_value(pixels, manifest)
        if unknown is not None:
            wanted = f"class × {manifest.divisor} + instance" if manifest.divisor else "each class's label"
            raise DataError(
                f"{file} holds the value {unknown}, but {self._records.path} has the labels 0 to "
                f"{len(manifest.classes) - 1}. Save {wanted}, as `segrecord info` numbers the classes."
            )
        return pixels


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
        self._annotations: dict[int, _Annotation] = {}
        for each in content.annotations:
            if self._annotations.setdefault(self._ids.row(each.image_id), each) is not each:
                raise DataError(f"{path} has two predictions for the image {each.image_id!r}. Remove one.")

    def read(self, row: int, record: Record) -> np.ndarray:
        if row not in self._annotations:
            raise DataError(
                f"{self._path} has no prediction for '{record.key}', and has one for "
                f"{len(self._annotations):,} of the {len(self._records):,} images in {self._records.path}. "
                "Add the missing ones."
            )
        annotation = self._annotations[row]
        file = self._path.with_suffix("") / annotation.file_name
        pixels = _read_png(file, record)
        ids = pack_colors(pixels) if pixels.ndim == 3 else pixels
        values, present = self._values(annotation), np.unique(ids)
        odd = (set(present.tolist()) ^ values.keys()) - {0}
        if odd:
            raise DataError(
                f"segment {min(odd)} of '{record.key}' is in only one of {file} and {self._path}. Write the "
                "two together again."
            )
        table = np.array([values.get(id, self._records.manifest.void) for id in present.tolist()], np.int32)
        return table[present.searchsorted(ids)]

    def warnings(self) -> list[str]:
        return []

    def _values(self, annotation: _Annotation) -> dict[int, int]:
        """By id. Each segment stays apart, even of stuff, as in the official evaluator."""
        divisor, values = self._records.manifest.divisor or 1, {}
        counts: collections.Counter[int] = collections.Counter()
        for segment in annotation.segments_info:
            label = self._ids.label(segment.category_id)
            if counts[label] == divisor:
                raise DataError(
                    f"{self._path}: image {annotation.image_id!r} has more than {divisor:,} segments of "
                    f"'{self._records.classes[label]}', which is the limit. Remove the least certain."
                )
            values[segment.id] = label * divisor + counts[label]
            counts[label] += 1
        return values


def _read_png(file: Path, record: Record) -> np.ndarray:
    """Numbers [H, W], which for a palette are its indices, or colors [H, W, 3]."""
    try:
        image = open_image(file.read_bytes())
    except ValueError as error:
        raise DataError(f"cannot read {file}: {error}. Write it again.") from None
    if image.format != "PNG":
        raise DataError(f"{file} is really a {image.format} file. Save the labels as PNG.")
    if image.size != (record.width, record.height):
        raise DataError(
            f"{file} is {image.width}x{image.height}, but the image '{record.key}' is "
            f"{record.width}x{record.height}. Resize the prediction to the image, by nearest neighbor."
        )
    if image.mode == "1":
        return np.asarray(image).astype(np.uint8)
    pixels = np.asarray(image)
    return pixels[..., 0] if image.mode == "LA" else pixels[..., :3] if pixels.ndim == 3 else pixels
