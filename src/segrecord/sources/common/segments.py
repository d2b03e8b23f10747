"""From an image's segments, however they were stored, to the labels of any task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from segrecord.core.problems import BadItem, Kind
from segrecord.core.regions import Regions
from segrecord.core.tasks import Task
from segrecord.sources.base import Category, Draft, Item, Labels, Listing, Request
from segrecord.sources.common.class_tables import ignore_for

DIVISOR = 1000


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

    @classmethod
    def of(cls, categories: Sequence[Category], request: Request) -> Scheme:
        return cls(categories, request.task, request.options.panoptic_crowd == "ignore")

    def fingerprint(self) -> object:
        return [category.thing for category in self.categories], self.task, self.crowd_as_ignore

    @property
    def ignore(self) -> int:
        return ignore_for(len(self.categories))

    def listing(self, items: Sequence[Item], warnings: Sequence[str] = ()) -> Listing:
        categories = [each for each in self.categories if each.thing or not self.task.has_objects]
        return Listing(categories, items, self.ignore, DIVISOR if self.task.has_segments else None, warnings)

    def labels(self, regions: Regions, segments: Sequence[Segment], path: Path) -> Labels:
        """Regions that are in no segment are ignored."""
        if self.task.has_objects:
            return Labels(objects=self._objects(regions, segments))
        if self.task is Task.SEMANTIC:
            values, void = {segment.id: segment.label for segment in segments}, self.ignore
        else:
            values, void = self._panoptic(segments, path), self.ignore * DIVISOR
        return Labels(label_map=regions.paint([values.get(id, void) for id in regions.ids]))

    def _objects(self, regions: Regions, segments: Sequence[Segment]) -> list[Draft]:
        things = [label for label, category in enumerate(self.categories) if category.thing]
        edges = regions.edges()
        return [
            Draft(
                f"segment {segment.id}", things.index(segment.label), edges[segment.id], crowd=segment.crowd
            )
            for segment in segments
            if segment.label in things
        ]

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
