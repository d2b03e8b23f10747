"""Predicted label maps in a folder of PNGs. `coco_results.py` reads COCO's panoptic results."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from segrecord.core.errors import DataError
from segrecord.core.problems import BadItem
from segrecord.core.record import Record
from segrecord.core.regions import Regions
from segrecord.evaluation.lookup import RowFinder, unknown_class
from segrecord.evaluation.predictions import unknown_value
from segrecord.formats.directories import walk
from segrecord.formats.label_images import LabelImage, has_colors, pack_colors
from segrecord.formats.voc import labelmap_names, read_labelmap
from segrecord.store.records import Records, videos
from segrecord.views.statistics import class_pixels

_log = logging.getLogger("segrecord")
_WHITE = 255


class LabelFolder:
    """A PNG for each labelled image, named by its key or after its file.

    It holds the records' own values, or the colors that a `labelmap` file names.
    """

    def __init__(self, folder: Path, records: Records, labelmap: Path | None = None) -> None:
        self._folder, self._records = folder, records
        self._names = read_labelmap(labelmap) if labelmap else {}
        self._label_of_name = {name: label for label, name in labelmap_names(records.labels).items()}
        self.listed = {self._label_of_name.get(name) for name in self._names.values()}
        self._files: dict[int, Path] = {}
        self._unknown: list[Path] = []
        files = [file for file in walk(folder) if file.suffix.lower() == ".png"]
        for file, row in zip(files, self._rows_of(files)):
            if row is None:
                self._unknown.append(file)
            elif self._files.setdefault(row, file) != file:
                raise DataError(
                    f"{self._files[row]} and {file} are both predictions for '{records.record(row).key}'",
                    "Remove one, or name a folder further down.",
                )
        if self._unknown:
            _log.warning(
                "%s PNG files, such as %s, belong to no image in %s, and are not scored.",
                f"{len(self._unknown):,}",
                self._unknown[0],
                records.name,
            )
        self._optional = {rows[end] for rows in videos(records).values() for end in (0, -1)}
        labelled = class_pixels(records)
        self._is_binary = (
            len(records.labels.names) <= 2 and labelled.keys() <= {0, 1} and not records.labels.divisor
        )

    def read(self, row: int, record: Record) -> np.ndarray:
        if row in self._files:
            return self._labels(self._files[row], record)
        if row in self._optional:  # J&F does not score a video's first and last frame.
            return np.zeros((record.height, record.width), np.uint8)
        example = f". Files such as {self._unknown[0].name} match no key" if self._unknown else ""
        raise DataError(
            f"{self._folder} has no prediction for '{record.key}', and has one for {len(self._files):,} of "
            f"the {len(self._records):,} images in {self._records.name}{example}",
            f"Add {record.key}.png.",
        )

    def _rows_of(self, files: list[Path]) -> list[int | None]:
        """The row of each file, by key or by the image's file name.

        COCO's keys are numbers, so 2.png may be the key of one image and the name of another.
        """
        names = [file.relative_to(self._folder).as_posix() for file in files]
        finder = RowFinder(self._records)
        by_key = list(map(finder.of_label_file, names))
        by_name = list(map(RowFinder(self._records, by_key=False).of_label_file, names))
        clashes = [name for name, *rows in zip(names, by_key, by_name) if len({*rows} - {None}) > 1]
        lead = len({*by_name} - {None}) - sum(finder.of_key(name[:-4]) is not None for name in names)
        # The way that finds more images wins. In a tie, `predict`'s folders go by the files' names.
        if clashes and (lead > 0 or (lead == 0 and self._names)):
            return by_name
        if clashes and lead == 0:
            _log.warning(
                "the PNGs in %s are taken to be named by key, though %s fits another image's file name too. "
                "If they are named after the files, keep the ending, as in 2.jpg.png.",
                self._folder,
                clashes[0],
            )
        return by_key

    def _of_colors(self, file: Path, pixels: np.ndarray) -> np.ndarray:
        regions, labels = Regions(pack_colors(pixels)), []
        for color in regions.ids:
            if color not in self._names:
                rgb = tuple(color.to_bytes(3, "little"))
                raise DataError(f"{file} holds the color {rgb}, which labelmap.txt lacks", "Add it there.")
            if self._names[color] not in self._label_of_name:
                raise unknown_class(file, self._names[color], self._records)
            labels.append(self._label_of_name[self._names[color]])
        return regions.paint(labels)

    def _labels(self, file: Path, record: Record) -> np.ndarray:
        labels, pixels = self._records.labels, read_predicted_png(file, record, by_color=bool(self._names))
        if pixels.ndim == 3 and self._names:
            return self._of_colors(file, pixels)
        if pixels.ndim == 3 and labels.task.has_segments:
            pixels = pack_colors(pixels)
        elif pixels.ndim == 3:
            if has_colors(pixels):
                raise DataError(
                    f"{file} holds colors, not labels", "Save the labels as a gray or palette PNG."
                )
            pixels = pixels[..., 0]
        if self._is_binary and pixels.max() == _WHITE and not (pixels % _WHITE).any():
            pixels = pixels // _WHITE  # Black and white, as `convert` reads such masks too.
        unknown = unknown_value(pixels, labels)
        if unknown is not None:
            wanted = f"class × {labels.divisor} + instance" if labels.divisor else "each class's label"
            raise DataError(
                f"{file} holds the value {unknown}, but {self._records.name} has the labels 0 to "
                f"{len(labels.names) - 1}",
                f"Save {wanted}, as `segrecord info` numbers the classes.",
            )
        return pixels


def read_predicted_png(file: Path, record: Record, by_color: bool = False) -> np.ndarray:
    """Numbers [H, W] or colors [H, W, 3], decoded as `convert` decodes a mask. A set bit is the label 1."""
    try:
        image = LabelImage.open(file)
        if image.format != "PNG":
            raise DataError(f"{file} is really a {image.format} file", "Save the labels as PNG.")
        pixels = image.pixels(by_color)
    except BadItem as bad:
        remedy = bad.remedy or "Write it again."
        raise DataError(bad.cause, remedy, file=file, item=f"image {record.key}") from None
    height, width = pixels.shape[:2]
    if (height, width) != (record.height, record.width):
        raise DataError(
            f"{file} is {width}x{height}, but the image '{record.key}' is {record.width}x{record.height}",
            "Resize the prediction to the image, by nearest neighbor.",
        )
    return pixels.astype(np.uint8) if pixels.dtype == bool else pixels
