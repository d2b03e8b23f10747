"""Files that ModelZoo's Mask R-CNN wrote, read as records."""

from __future__ import annotations

import math
from collections import Counter
from contextlib import suppress
from pathlib import Path

import simplejpeg

from segrecord.core import image_files, rle
from segrecord.core.record import BACKGROUND, Encoded, Objects, Record
from segrecord.core.tasks import Task
from segrecord.mindrecord import modelzoo_files
from segrecord.mindrecord.modelzoo_files import File, Row
from segrecord.store import codecs
from segrecord.store.manifest import Manifest, Shard, Statistics
from segrecord.store.records import Records


class ModelZooRecords(Records):
    """The files hold no ids and no class names, so a row's key is its number, and classes are numbered.

    Rows come file by file. That is the order of writing in a set of one file, as evaluation's is; in a
    larger set the writer put each row into a file at random, and left no trace of the order.
    """

    def __init__(self, file: Path) -> None:
        self._files = [File(path.absolute()) for path in modelzoo_files.members(file)]
        self._present: list[list[int]] = []
        statistics, highest = self._survey()
        classes = [BACKGROUND, *modelzoo_files.numbered_classes(highest)]
        description = Manifest(
            task=Task.INSTANCE,
            split="val" if statistics.unlabelled else "train",
            source_format="modelzoo",
            classes=classes,
            source_ids=[None, *range(1, len(classes))],
            things=[label > 0 for label in range(len(classes))],
            shards=[
                Shard(each.path.name, n, len(each), each.bytes, "") for n, each in enumerate(self._files)
            ],
            statistics=statistics,
        )
        super().__init__(file, description)

    def keys(self) -> list[str]:
        return [str(row) for row in range(len(self))]

    def present(self) -> list[list[int]]:
        return self._present

    def check_shard(self, shard: int) -> None:
        File(self._files[shard].path)

    def _read(self, shard: int, index: int) -> Record:
        file, number = self._files[shard], self.rows_of(shard)[index]
        with file.reading(index):
            row = file.row(index)
            image, size = _image(row)
            masks = row.read_masks()
        boxes = row.objects[:, :4].astype(float)
        boxes[:, 2:] -= boxes[:, :2]
        labels, crowd = row.objects[:, 4], row.objects[:, 5]
        return Record(
            key=str(number),
            key_is_number=True,
            file_name=row.file_name(number),
            height=size[0],
            width=size[1],
            image=image,
            labelled=row.size is not None,
            objects=Objects.of(boxes, labels, crowd, [rle.area(mask) for mask in masks], masks),
        )

    def _survey(self) -> tuple[Statistics, int]:
        """The counts and the highest label, from the annotations alone: no mask is read."""
        statistics, highest = Statistics(), 0
        for file, index in modelzoo_files.each_row(self._files):
            with file.reading(index):
                row = file.row(index)
                counts = _statistics(row)
            statistics.add(counts)
            self._present.append(sorted(counts.class_images))
            highest = max([highest, *row.objects[:, 4].tolist()])
        return statistics, highest


def _statistics(row: Row) -> Statistics:
    objects, labelled = row.objects.tolist(), row.size is not None
    height, width = row.size or image_files.open_image(row.read_image(), load=False).size[::-1]
    examples = [label for *_, label, crowd in objects if not crowd]
    areas = [(x1 - x0) * (y1 - y0) for x0, y0, x1, y1, _, _ in objects]  # The box stands in for the mask.
    return Statistics(
        unlabelled=int(not labelled),
        empty=int(labelled and not examples),
        objects=len(objects),
        crowds=len(objects) - len(examples),
        image_bytes=row.image.length,
        image_sizes={f"{width}x{height}": 1},
        class_images=dict.fromkeys(examples, 1),
        class_objects=Counter(examples),
        objects_per_image={len(objects): 1} if labelled else {},
        examples_per_image={len(examples): 1} if labelled else {},
        object_sides=Counter(2 ** int(math.log2(max(area, 1)) / 2) for area in areas),
    )


def _image(row: Row) -> tuple[Encoded, tuple[int, int]]:
    """A row's image with its size, proven to decode: nothing checked it when it was written."""
    data = row.read_image()
    header = image_files.open_image(data, load=False)
    size = header.height, header.width
    if row.size not in (None, size):
        raise ValueError(
            f"the image is {size[1]}x{size[0]} and its masks are not; if it has an EXIF rotation, "
            "`segrecord convert` applies that"
        )
    if header.format in ("JPEG", "MPO") and header.mode != "CMYK":
        with suppress(ValueError):
            simplejpeg.decode_jpeg(data, min_height=1, min_width=1)
            return Encoded(codecs.JPEG, data), size
    image_files.open_image(data)
    return Encoded(codecs.FILE, data), size
