"""Masks whose values hold both a class and an instance, as those of Cityscapes and Mapillary Vistas do."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.regions import Regions
from segrecord.sources.base import Labels
from segrecord.sources.common.class_tables import ClassTable
from segrecord.sources.common.label_files import as_numbers, check_size, read_label
from segrecord.sources.common.segments import Scheme, Segment


@dataclass(frozen=True)
class SegmentMask(abc.ABC):
    """One such file. Each dataset says how it packs its values."""

    files: Sequence[Path]
    table: ClassTable
    scheme: Scheme

    def fingerprint(self) -> object:
        return self.table.fingerprint, self.scheme.fingerprint()

    needs_16_bits: ClassVar[bool] = False  # Cut to 8 bits, its values would pass for others.

    def read(self, height: int, width: int, report: Report) -> Labels:
        path = self.files[0]
        pixels = as_numbers(read_label(path, by_color=True), path)
        if self.needs_16_bits and pixels.itemsize == 1:
            cause = "its label file has 8 bits, which cannot hold both a class and an instance"
            raise BadItem(Kind.BAD_LABEL, cause, path, "Use the dataset's own 16-bit file.")
        check_size(pixels, height, width, path)
        regions = Regions(pixels)
        segments = [self.segment(value, path) for value in regions.ids]
        scored = [each for each in segments if each.label != self.table.ignore]
        return self.scheme.labels(regions, scored, path)

    @abc.abstractmethod
    def segment(self, value: int, path: Path) -> Segment:
        """What a value stands for. Raises `BadItem`."""
