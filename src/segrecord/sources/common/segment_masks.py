"""Masks whose values hold both a class and an instance, as those of Cityscapes and Mapillary Vistas do."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from segrecord.core.problems import Report
from segrecord.sources.base import Labels
from segrecord.sources.common.class_tables import ClassTable
from segrecord.sources.common.label_files import as_numbers, read_label
from segrecord.sources.common.panoptic_files import check_size
from segrecord.sources.common.regions import Regions
from segrecord.sources.common.segments import Scheme, Segment


@dataclass(frozen=True)
class SegmentMask(abc.ABC):
    """One such file. Each dataset says how it packs its values."""

    files: Sequence[Path]
    table: ClassTable
    scheme: Scheme
    stored_bytes: int = 0

    def read(self, height: int, width: int, report: Report) -> Labels:
        path = self.files[0]
        pixels = as_numbers(read_label(path), path)
        check_size(pixels.shape[::-1], height, width, path)
        regions = Regions(pixels)
        segments = [self.segment(value, path) for value in regions.ids]
        scored = [each for each in segments if each.label != self.table.ignore]
        return self.scheme.labels(regions, scored, path)

    @abc.abstractmethod
    def segment(self, value: int, path: Path) -> Segment:
        """What a value stands for. Raises `BadItem`."""
