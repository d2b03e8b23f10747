"""From an image's segments, however they were stored, to the labels of any task."""

from __future__ import annotations

import abc
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np

from segrecord.core import rle
from segrecord.core.errors import DataError
from segrecord.core.labels import ignore_for
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.regions import Regions
from segrecord.core.tasks import Task
from segrecord.formats.coco import id_text
from segrecord.formats.coco_panoptic import (
    DatasetSegment,
    PanopticAnnotation,
    PanopticCategory,
    read_panoptic,
)
from segrecord.formats.file_index import FileIndex
from segrecord.formats.label_images import as_numbers, check_size, pack_colors, read_label
from segrecord.formats.text_files import read_entries, read_entry
from segrecord.sources.base import Category, Draft, Item, Labels, Listing, Request
from segrecord.sources.masks.class_tables import ClassTable
from segrecord.sources.named_files import report_unpaired

DIVISOR = 1000

_MISMATCH = "The JSON and the PNG disagree: generate both again."


class Segment(NamedTuple):
    id: int  # its value in the map
    label: int
    crowd: bool


@dataclass(frozen=True)
class Scheme:
    """The classes, and the kind of labels that is wanted."""

    categories: Sequence[Category]
    task: Task
    crowd_as_ignore: bool
    has_void: bool  # see `Listing.has_void`

    @classmethod
    def of(cls, categories: Sequence[Category], request: Request, is_cityscapes: bool = False) -> Scheme:
        crowd_as_ignore = request.options.panoptic_crowd == "ignore"
        return cls(categories, request.task, crowd_as_ignore, is_cityscapes and request.task.has_objects)

    def fingerprint(self) -> object:
        things = [category.thing for category in self.categories]
        return things, self.task, self.crowd_as_ignore, self.has_void

    @property
    def ignore(self) -> int:
        return ignore_for(len(self.categories))

    def listing(self, items: Sequence[Item]) -> Listing:
        categories = [category for category in self.categories if category.thing or not self.task.has_objects]
        divisor = DIVISOR if self.task.has_segments else None
        return Listing(categories, items, self.ignore, divisor, has_void=self.has_void)

    def labels(self, regions: Regions, segments: Sequence[Segment], path: Path) -> Labels:
        """A region is ignored if it is in no segment, or in one whose label is the ignore index."""
        scored = [segment for segment in segments if segment.label != self.ignore]
        if self.task.has_objects:
            edges = regions.edges()
            # Cityscapes' evaluator overlooks a numbered caravan or trailer when it looks for void.
            not_void = {id for id, label, _ in segments if label != self.ignore or id >= DIVISOR}
            void = [edges[id] for id in regions.ids if self.has_void and id not in not_void]
            return Labels(objects=self._objects(edges, scored), void=rle.union(*void))
        if self.task is Task.SEMANTIC:
            classes = {segment.id: segment.label for segment in scored}
            return Labels(label_map=regions.paint([classes.get(id, self.ignore) for id in regions.ids]))
        values = self._panoptic(scored, path)
        edges = regions.edges() if any(segment.crowd for segment in scored) else {}
        return Labels(
            label_map=regions.paint([values.get(id, self.ignore * DIVISOR) for id in regions.ids]),
            crowds=[(label, edges[id]) for id, label, crowd in scored if crowd],
        )

    def _objects(self, edges: Mapping[int, np.ndarray], segments: Sequence[Segment]) -> list[Draft]:
        things = [label for label, category in enumerate(self.categories) if category.thing]
        own = [(id, things.index(label), crowd) for id, label, crowd in segments if label in things]
        return [Draft(f"segment {id}", label, edges[id], crowd=crowd) for id, label, crowd in own]

    def _panoptic(self, segments: Sequence[Segment], path: Path) -> dict[int, int]:
        """DeepLab2's encoding: things are counted per class from 1; stuff and crowds are instance 0."""
        values = {}
        counts: Counter[int] = Counter()
        for id, label, crowd in segments:
            category = self.categories[label]
            if category.thing and not crowd:
                counts[label] += 1
                if counts[label] >= DIVISOR:
                    cause = f"it has too many instances of '{category.name}': the limit is {DIVISOR - 1}"
                    raise BadItem(Kind.OVER_LIMIT, cause, path)
                values[id] = label * DIVISOR + counts[label]
            elif not (crowd and self.crowd_as_ignore):
                values[id] = label * DIVISOR
        return values


@dataclass(frozen=True)
class SegmentMask(abc.ABC):
    """A label file whose values each pack a class and an instance. A subclass says how its dataset does."""

    files: Sequence[Path]
    table: ClassTable
    scheme: Scheme

    needs_16_bits: ClassVar[bool] = False  # Cut to 8 bits, its values would pass for others.

    def fingerprint(self) -> object:
        return self.table.fingerprint, self.scheme.fingerprint()

    def read(self, height: int, width: int, report: Report) -> Labels:
        path = self.files[0]
        pixels = as_numbers(read_label(path, by_color=True), path)
        if self.needs_16_bits and pixels.itemsize == 1:
            cause = "its label file has 8 bits, which cannot hold both a class and an instance"
            raise BadItem(Kind.BAD_LABEL, cause, path, "Use the dataset's own 16-bit file.")
        check_size(pixels, height, width, path)
        regions = Regions(pixels)
        return self.scheme.labels(regions, [self.segment(value, path) for value in regions.ids], path)

    @abc.abstractmethod
    def segment(self, value: int, path: Path) -> Segment:
        """What a value stands for. Raises `BadItem`."""


class PanopticFile:
    """A JSON file of COCO panoptic, with its PNGs in `folder`, or else in the folder of the same name."""

    def __init__(self, path: Path, report: Report, folder: Path | None = None) -> None:
        tables = read_panoptic(path)
        if tables.annotations and b'"segments_info"' not in bytes(tables.annotations[0]):
            raise DataError("with no 'segments_info', it is not panoptic", "Try --format coco.", file=path)
        self.path, self.images = path, tables.images
        self.categories = read_entries(path, tables.categories, PanopticCategory, "category")
        self._folder = folder or _png_folder(path)
        self._finder = FileIndex([self._folder])
        self.annotations: dict[str, list[PanopticAnnotation]] = {}  # by image id
        for number, raw in enumerate(tables.annotations):
            with report.item(path, f"annotation number {number + 1}"):
                annotation = read_entry(raw, PanopticAnnotation)
                self.annotations.setdefault(id_text(annotation.image_id), []).append(annotation)

    def report_unpaired(self, images: Collection[str], report: Report) -> None:
        """Note each annotation that belongs to none of these image ids."""
        unpaired = {id: [self.path] for id in self.annotations if id not in images}
        report_unpaired(unpaired, report, len(self.annotations) - len(unpaired))

    def labels(self, image_id: str, label_of: Mapping[int, int], scheme: Scheme) -> PanopticLabels:
        """The reader for one image. `label_of` is by category id. Raises `BadItem`."""
        annotations = self.annotations.get(image_id, [])
        if not annotations:
            remedy = "Add its annotation, or remove the image."
            raise BadItem(Kind.MISSING_LABEL, "no annotation has its image_id", self.path, remedy)
        if len(annotations) > 1:
            cause = f"{len(annotations)} annotations have its image_id"
            raise BadItem(Kind.DUPLICATE_ID, cause, self.path, "Keep one annotation for each image.")
        try:
            png = self._finder.find(annotations[0].file_name)
        except BadItem:
            cause = f"its label file '{annotations[0].file_name}' is missing from {self._folder}"
            raise BadItem(Kind.MISSING_LABEL, cause, self.path) from None
        return PanopticLabels([png], self.path, bytes(annotations[0].segments_info), label_of, scheme)


def _png_folder(path: Path) -> Path:
    """Beside the JSON, or one folder up, where `panoptic_val2017.zip` is often unpacked."""
    beside, above = path.with_suffix(""), path.parent.parent / path.stem
    is_above = path.parent.name.lower() == "annotations" and not beside.is_dir() and above.is_dir()
    return above if is_above else beside


@dataclass(frozen=True)
class PanopticLabels:
    """One image's PNG, and its segments, still as JSON."""

    files: Sequence[Path]
    json: Path
    segments: bytes
    label_of: Mapping[int, int]
    scheme: Scheme

    def fingerprint(self) -> object:
        return self.segments, self.label_of, self.scheme.fingerprint()

    def read(self, height: int, width: int, report: Report) -> Labels:
        png = self.files[0]
        pixels = read_label(png, by_color=True)  # A PNG optimizer gives it a palette.
        if pixels.ndim != 3:
            cause = "a panoptic PNG holds its ids as RGB, and this one is gray"
            raise BadItem(Kind.BAD_LABEL, cause, png)
        check_size(pixels, height, width, png)
        regions = Regions(pack_colors(pixels))
        areas = regions.areas()
        segments: dict[int, Segment] = {}
        for raw in read_entry(msgspec.Raw(self.segments), list[msgspec.Raw]):
            listed = read_entry(raw, DatasetSegment)
            if listed.id in segments:
                raise BadItem(Kind.DUPLICATE_ID, f"two of its segments have the id {listed.id}", self.json)
            segments[listed.id] = self._segment(listed, areas.get(listed.id, 0))
            if listed.id not in areas:
                cause = f"segment {listed.id} covers no pixel of {png.name}"
                report.add(Kind.NOT_AN_OBJECT, cause, self.json, "The segment was left out.")
        for id in regions.ids:
            if id and id not in segments:
                cause = f"{areas[id]:,} pixels have the segment id {id}, which {self.json.name} does not list"
                raise BadItem(Kind.BAD_LABEL, cause, png, _MISMATCH)
        return self.scheme.labels(regions, [segments[id] for id in segments if id in areas], png)

    def _segment(self, listed: DatasetSegment, area: int) -> Segment:
        name = f"segment {listed.id}"
        if listed.area is not None and listed.area != area:
            cause = f"{name} has the area {listed.area:.0f}, but covers {area} pixels of {self.files[0].name}"
            raise BadItem(Kind.BAD_LABEL, cause, self.json, _MISMATCH)
        if listed.category_id not in self.label_of:
            cause = f"{name} has the category_id {listed.category_id}, which is not among the categories"
            raise BadItem(Kind.UNKNOWN_CLASS, cause, self.json)
        label = self.label_of[listed.category_id]
        if listed.iscrowd and label != self.scheme.ignore and not self.scheme.categories[label].thing:
            category = self.scheme.categories[label]
            cause = f"{name} has iscrowd set, but '{category.name}' is stuff, and only things form crowds"
            raise BadItem(Kind.BAD_ENTRY, cause, self.json)
        return Segment(listed.id, label, bool(listed.iscrowd))
