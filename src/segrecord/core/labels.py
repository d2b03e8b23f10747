"""What a dataset's labels mean, and the way from one such meaning to another."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from segrecord.core import rle
from segrecord.core.errors import DataError
from segrecord.core.limits import MAX_CLASSES
from segrecord.core.record import BACKGROUND, Objects, Record
from segrecord.core.regions import Regions
from segrecord.core.tasks import Task

DROPPED = -1  # in the table of a `Relabelling`: this class has no new label

# Names of classes whose shapes are no objects. In a label map they are painted as what they say.
BACKGROUND_NAMES = (BACKGROUND, "Background", "_background_", "__background__")
IGNORE_NAME = "__ignore__"


@dataclass(frozen=True)
class LabelSpace:
    """A label is an index into `names`, `things` and `source_ids`. For objects, label 0 is the background."""

    task: Task
    names: tuple[str, ...]
    things: tuple[bool, ...]  # whether a class has instances, and so is not stuff
    source_ids: tuple[int | str | None, ...]  # each class's id in the source, or None if that lacks the class
    ignore: int = 255  # the ignore index
    divisor: int | None = None  # A panoptic pixel is label × divisor + instance.
    federated: bool = False  # As in LVIS, an image says nothing of a class that it does not list.
    frequencies: tuple[str | None, ...] = ()  # LVIS's "r", "c" or "f" for each class; empty if none has one

    @classmethod
    def of_names(cls, task: Task, names: Sequence[str], ignore: int = 255) -> LabelSpace:
        """Classes of which only the names are known, as in a checkpoint."""
        things = tuple(task.has_objects and label > 0 for label in range(len(names)))
        return cls(task, tuple(names), things, (None,) * len(names), ignore)

    @property
    def grays(self) -> tuple[int, ...]:
        """Each class's value in the source's masks, where those were renumbered and name the classes."""
        values = tuple(
            id for name, id in zip(self.names, self.source_ids) if name == str(id) and type(id) is int
        )
        is_renumbered = len(values) == len(self.names) and values != tuple(range(len(values)))
        return values if is_renumbered and self.task is Task.SEMANTIC else ()

    @property
    def void(self) -> int:
        """The value of an ignored pixel in a label map."""
        return self.ignore * (self.divisor or 1)


def as_grays(label_map: np.ndarray, grays: Sequence[int]) -> np.ndarray:
    """A label map in the values of `LabelSpace.grays`. Ignore stays as it is."""
    return np.where(label_map < len(grays), np.take(grays, label_map, mode="clip"), label_map)


def class_areas(label_map: np.ndarray, labels: LabelSpace) -> dict[int, int]:
    """How many pixels of a label map each label, and the ignore index, has."""
    areas: dict[int, int] = {}
    for value, area in Regions(label_map).areas().items():
        label = value // (labels.divisor or 1)
        areas[label] = areas.get(label, 0) + area
    return areas


def crowds_of(regions: Sequence[tuple[int, np.ndarray]], width: int) -> Objects:
    """A crowd for each label and mask, in an image of this width."""
    entries = []
    for label, edges in regions:
        left, top, right, bottom = rle.bounds(edges, width)
        entries.append(((left, top, right - left, bottom - top), label, True, rle.area(edges), edges))
    return Objects.of(*zip(*entries))


class Relabelling:
    """The way from one label space to another. Label n of `source` becomes `table[n]` of `target`.

    A `DROPPED` class loses its objects, and its pixels are ignored. Classes that get one label are merged.
    From (car, sign, bus) to (vehicle,), the table is `[0, DROPPED, 0]`, and the class map `[2, 1, 255]`
    becomes `[0, 255, 255]`.
    """

    def __init__(self, source: LabelSpace, target: LabelSpace, table: Sequence[int] | np.ndarray) -> None:
        self.source, self.target, self.table = source, target, np.array(table, np.int32)
        self._parts: dict[int, set[int]] = {}  # for each new label, the old ones that it takes
        for old, new in enumerate(self.table.tolist()):
            if new != DROPPED:
                self._parts.setdefault(new, set()).add(old)
        self.merged = [new for new, olds in self._parts.items() if len(olds) > 1]
        # Bytes stay bytes, since a wider map is slower to make and to read.
        dtype = np.uint8 if max(target.ignore, self.table.max(initial=0)) <= 255 else np.int32
        self.pixel_table = np.full(max(len(table), source.ignore + 1, 256), target.ignore, dtype)
        self.pixel_table[: len(table)] = np.where(self.table == DROPPED, target.ignore, self.table)
        self.pixel_table[source.ignore] = target.ignore

    def kept(self, labels: Iterable[int]) -> list[int]:
        """The new labels of these old ones, each once and in rising order."""
        return sorted({int(self.table[label]) for label in labels} - {DROPPED})

    def objects(self, objects: Objects, keep_crowds: bool = True) -> Objects:
        """The objects of the classes that are kept, with their new labels."""
        labels = self.table[objects.labels]
        if not keep_crowds:
            labels[objects.crowd] = DROPPED
        return objects.relabelled(labels)

    def crowds(self, crowds: Objects, width: int) -> Objects:
        """As `objects`, for the crowds of a panoptic map of this width. A merged class's become one."""
        crowds = self.objects(crowds)
        if not self.merged:
            return crowds
        groups: dict[tuple[int, int], list[np.ndarray]] = {}
        for index, label in enumerate(crowds.labels.tolist()):
            groups.setdefault((label, -1 if label in self.merged else index), []).append(crowds.mask(index))
        return crowds_of([(label, rle.union(*masks)) for (label, _), masks in groups.items()], width)

    def federated_lists(self, record: Record) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The new `negative_labels` and `non_exhaustive_labels` of a record that still has its old labels.

        A merged class is known to be absent, or labelled in full, only if each of its parts is.
        """
        if not self.target.federated:
            return (), ()
        present = set(record.objects.labels.tolist())
        if not self.source.federated:  # Such a source labels all objects of every class that it knows.
            return tuple(sorted(self._parts.keys() - self.kept(present))) if record.labelled else (), ()
        absent = set(record.negative_labels)
        complete = absent | (present - set(record.non_exhaustive_labels))
        negative = [new for new in self.kept(absent) if self._parts[new] <= absent]
        listed = self.kept([*present, *record.non_exhaustive_labels])
        return tuple(negative), tuple(new for new in listed if not self._parts[new] <= complete)

    def class_map(self, label_map: np.ndarray) -> np.ndarray:
        """A map of classes, as uint8 if all new values fit and otherwise as int32."""
        return self.pixel_table[label_map]

    def class_pixels(self, pixels: dict[int, int]) -> dict[int, int]:
        """How many pixels each new label has, given those of the old ones. The ignore index is counted."""
        counts: dict[int, int] = {}
        for old, count in pixels.items():
            new = int(self.pixel_table[old])
            counts[new] = counts.get(new, 0) + count
        return counts

    def segments(self, label_map: np.ndarray) -> np.ndarray:
        """An int32 panoptic map in which each segment keeps its instance number."""
        regions = Regions(label_map)
        return self._painted(regions, *self._split(regions))

    def renumbered_segments(self, label_map: np.ndarray, key: str) -> np.ndarray:
        """As `segments`, but a merged class's instances count from 1 again: car 1 and bus 1 must stay two.

        The numbers depend on all segments of the map, so it must be the whole image's. `key` names the sample
        in an error.
        """
        regions, divisor = Regions(label_map), self.target.divisor or 1
        labels, instances = self._split(regions)
        for label in self.merged:
            numbered = (labels == label) & (instances > 0)
            if numbered.sum() >= divisor:
                raise DataError(
                    f"sample '{key}' has {numbered.sum():,} objects of one merged class, and its label map "
                    f"can number {divisor - 1:,}",
                    "Merge fewer classes.",
                )
            instances[numbered] = np.arange(1, numbered.sum() + 1)
        return self._painted(regions, labels, instances)

    def _split(self, regions: Regions) -> tuple[np.ndarray, np.ndarray]:
        """Each segment's new label and its instance number, which is 0 where the segment is ignored."""
        classes, instances = np.divmod(regions.ids, self.source.divisor or 1)
        labels = self.pixel_table[classes].astype(np.int32)
        instances[labels == self.target.ignore] = 0
        return labels, instances

    def _painted(self, regions: Regions, labels: np.ndarray, instances: np.ndarray) -> np.ndarray:
        values = labels * (self.target.divisor or 1) + instances
        return regions.paint(values.tolist()).astype(np.int32, copy=False)


def ignore_for(classes: int) -> int:
    """The ignore value for a table of this many classes."""
    if classes > MAX_CLASSES:
        raise DataError(f"there are {classes:,} classes, and the limit is {MAX_CLASSES:,}", "Merge some.")
    return 255 if classes <= 255 else MAX_CLASSES


def is_background(name: str) -> bool:
    """Whether this is any tool's spelling of it, such as `_background_` or `BG`."""
    return "".join(filter(str.isalnum, name)).lower() in (BACKGROUND, "bg", "背景")


def with_background(chosen: Sequence[str], stored: Sequence[str]) -> list[str]:
    """A user's classes of a label map. A `stored` background that they leave out comes before them.

    Were it ignored like other classes that are left out, a model that paints over all of it would score 1.
    The user may spell it otherwise: `["bg", "cat"]` needs no `"_background_"`.
    """
    left_out = [name for name in stored if is_background(name) and name not in chosen]
    is_respelled = any(is_background(name) and name not in stored for name in chosen)
    return [*([] if is_respelled else left_out[:1]), *chosen]


def without_background(chosen: Sequence[str], used: Container[str] = ()) -> list[str]:
    """A user's classes from 1 on. Lists copied from other tools start with their word for the background.

    Such a word is a class of its own if objects have it, which `used` tells.
    """
    names = list(chosen)
    if names[:1] == [IGNORE_NAME] and IGNORE_NAME not in used:  # as in labelme's labels.txt
        del names[0]
    first = names[0] if names else ""
    leads = first == BACKGROUND or (first not in used and is_background(first))
    return names[1:] if leads else names
