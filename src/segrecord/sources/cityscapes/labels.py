"""Cityscapes' classes, and its three kinds of label file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segrecord.core.problems import BadItem, Kind, Report
from segrecord.sources.base import Category, Labels
from segrecord.sources.masks.class_tables import ClassTable
from segrecord.sources.segments import Scheme, Segment, SegmentMask

# The scored classes by label id, in the order of their train ids.
_SCORED = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light"},
    **{20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car"},
    **{27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"},
}
_FIRST_THING, _LABEL_IDS, _IGNORE = 24, 34, 255
_PER_CLASS = 1000  # instanceIds hold id × 1000 + instance, or the bare id for stuff and crowds
_CLIPPED = 65535  # what a 16-bit PNG makes of a larger number

CLASSES = [Category(name, id, thing=id >= _FIRST_THING) for id, name in _SCORED.items()]
LABEL_IDS = ClassTable(
    CLASSES,
    {**dict.fromkeys(range(_LABEL_IDS), _IGNORE), **{id: label for label, id in enumerate(_SCORED)}},
    "Cityscapes' label ids (0 to 33), as its name says",
    remedy="Name a file of train ids *_labelTrainIds.png. List classes of your own in label_colors.txt.",
)
TRAIN_IDS = ClassTable(
    CLASSES,
    {label: label for label in (*range(len(CLASSES)), _IGNORE)},
    "Cityscapes' train ids (0 to 18, and 255), as its name says",
    remedy="Name a file of label ids *_labelIds.png.",
)


def own_classes(table: ClassTable) -> ClassTable:
    """In CVAT's export, every class but the background, 0, has instances."""
    return replace(table, categories=[replace(each, thing=each.source_id != 0) for each in table.categories])


class InstanceLabels(SegmentMask):
    """One `instanceIds` file."""

    def segment(self, value: int, path: Path) -> Segment:
        single = value >= _PER_CLASS
        label = self.table.values.get(value // _PER_CLASS if single else value)
        scored = label is not None and label != self.table.ignore
        thing = label is not None and scored and self.table.categories[label].thing
        if label is None or value == _CLIPPED or (single and scored and not thing):
            cause = (
                f"its label file has the value {value}, which is neither a class's id nor id x 1000 + "
                f"instance for a class with instances, among {self.table.origin}"
            )
            raise BadItem(Kind.UNKNOWN_CLASS, cause, path, "Export it again as a 16-bit PNG of label ids.")
        return Segment(value, label, crowd=thing and not single)


@dataclass(frozen=True)
class BackgroundLabels:
    """An image with nothing drawn on it, for which CVAT writes no label files."""

    scheme: Scheme
    files: Sequence[Path] = ()

    def fingerprint(self) -> object:
        return self.scheme.fingerprint()

    def read(self, height: int, width: int, report: Report) -> Labels:
        return Labels() if self.scheme.task.has_objects else Labels(label_map=np.zeros((height, width), "u1"))
