"""Masks that number each image's objects, as VOC's SegmentationObject/ does, or that hold one object each.

`InstanceMasks` reads the objects. Their classes are given for each file, or come from a second mask
(`FromClassMask`) or from VOC's XML (`FromXml`).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

import numpy as np

from segrecord.core import rle
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.regions import Regions, shared_areas
from segrecord.formats import voc
from segrecord.sources.base import Draft, LabelReader, Labels, check_object_count
from segrecord.sources.masks.readers import MaskDecoder

_PURITY = 0.9  # A heuristic for masks that disagree: this share of an object's pixels must have one class.
_DISAGREE = "The two files disagree: export both again."


@dataclass(frozen=True)
class FromClassMask:
    """Each object has the class that another mask gives its pixels."""

    mask: LabelReader
    background: Optional[int]
    ignore: int

    @property
    def files(self) -> Sequence[Path]:
        """One mask, or several where each class has a folder."""
        return self.mask.files

    def fingerprint(self) -> object:
        return self.mask.fingerprint(), self.background, self.ignore

    def labels(self, ids: np.ndarray, objects: Sequence[int], report: Report) -> list[int]:
        classes = self.mask.read(ids.shape[0], ids.shape[1], report).label_map
        assert classes is not None
        counts: dict[int, dict[int, int]] = {id: {} for id in objects}
        for (id, label), area in shared_areas(ids, classes).items():
            if id in counts and label not in (self.background, self.ignore):
                counts[id][label] = area
        labels = []
        for id, areas in counts.items():
            if not areas or max(areas.values()) < _PURITY * sum(areas.values()):
                cause = f"object {id} has {'several classes' if areas else 'no class'} in this mask"
                raise BadItem(Kind.BAD_LABEL, cause, self.files[0], _DISAGREE)
            labels.append(max(areas, key=areas.__getitem__))
        return labels


@dataclass(frozen=True)
class FromXml:
    """Object n has the class of the nth object in a VOC file."""

    file: Path
    label_of: Mapping[str, int]

    @property
    def files(self) -> Sequence[Path]:
        return [self.file]

    def fingerprint(self) -> object:
        return self.label_of

    def labels(self, ids: np.ndarray, objects: Sequence[int], report: Report) -> list[int]:
        listed, edges = voc.read_objects(self.file), Regions(ids).edges()
        labels = []
        for id in objects:
            if not 0 < id <= len(listed):
                cause = f"its mask has an object {id}, and its XML file lists {len(listed)}"
                raise BadItem(Kind.BAD_LABEL, cause, self.file, _DISAGREE)
            name, corners = listed[id - 1]
            if corners and not _lies_in(rle.bounds(edges[id], ids.shape[1]), corners):
                cause = f"object {id} of its mask does not lie in the box of object {id}, '{name}'"
                raise BadItem(Kind.BAD_LABEL, cause, self.file, _DISAGREE)
            if name not in self.label_of:
                raise BadItem(Kind.UNKNOWN_CLASS, f"the class '{name}' is not in the class table", self.file)
            labels.append(self.label_of[name])
        return labels


def _lies_in(inner: Sequence[float], outer: Sequence[float]) -> bool:
    """Whether at least half of each side is inside. VOC's boxes count from 1, and fit the masks loosely."""
    return all(
        2 * (min(inner[axis + 2], outer[axis + 2] + 1) - max(inner[axis], outer[axis] - 1))
        >= inner[axis + 2] - inner[axis]
        for axis in (0, 1)
    )


@dataclass(frozen=True)
class InstanceMasks:
    """Reads one image's objects, or paints their classes into a label map."""

    masks: Sequence[Path]
    decoder: MaskDecoder
    numbers: Mapping[int, int]  # as `describe_objects` gives them
    classes: FromClassMask | FromXml | Sequence[int]  # The last is the label of each mask's objects.
    background: Optional[int]  # the table's label for it. Objects' labels count the other classes from 0.
    ignore: Optional[int] = None  # the ignore index if a label map is wanted, and None for objects

    @property
    def files(self) -> Sequence[Path]:
        return [*self.masks, *(() if isinstance(self.classes, Sequence) else self.classes.files)]

    def fingerprint(self) -> object:
        classes = self.classes if isinstance(self.classes, Sequence) else self.classes.fingerprint()
        return self.decoder.fingerprint(), self.numbers, classes, self.background, self.ignore

    def read(self, height: int, width: int, report: Report) -> Labels:
        drafts: list[Draft] = []
        label_map = None if self.ignore is None else np.full((height, width), self.background or 0, np.int32)
        for number, path in enumerate(self.masks):
            values = self.decoder.regions(path, height, width, report)
            if values.ids[0] < 0 and values.ids[0] not in self.numbers:
                raise BadItem(Kind.BAD_LABEL, f"its label file has the negative id {values.ids[0]}", path)
            shifted = [self.numbers.get(value, value) + 1 for value in values.ids]  # `paint` takes no -1.
            ids = values.paint(shifted).astype(np.int32) - 1
            regions = Regions(ids)
            objects = [id for id in regions.ids if id > 0]
            check_object_count(len(drafts) + len(objects))
            if isinstance(self.classes, Sequence):
                labels = [self.classes[number]] * len(objects)
                if regions.ids[0] < 0 and label_map is None:
                    report.add(Kind.NOT_AN_OBJECT, "a part of its mask is ignore", path)
            else:
                labels = self.classes.labels(ids, objects, report)
            if label_map is not None:
                label_of = {-1: self.ignore or 0, **dict(zip(objects, labels))}
                label_map[ids != 0] = regions.paint([label_of.get(id, 0) for id in regions.ids])[ids != 0]
                continue
            edges, after = regions.edges(), np.inf if self.background is None else self.background
            for id, label in zip(objects, labels):
                drafts.append(Draft(f"{path.name}, object {id}", label - (label > after), edges[id]))
        return Labels(drafts, label_map)
