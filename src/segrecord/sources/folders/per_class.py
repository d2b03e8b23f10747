"""A folder of black and white masks for each class: masks/<class>/<image>.png."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segrecord.config.conversion import ConvertOptions
from segrecord.core.errors import DataError, suggest
from segrecord.core.labels import is_background
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import BACKGROUND
from segrecord.core.regions import Regions
from segrecord.formats.directories import natural_key
from segrecord.formats.label_images import check_size, pack_colors
from segrecord.sources.base import Labels
from segrecord.sources.folders.layouts import Part
from segrecord.sources.image_search import some_of
from segrecord.sources.masks.class_tables import ClassTable, numbered, read_table
from segrecord.sources.masks.reading import BLACK_AND_WHITE, Reading, choose_reading, survey

_BINARY = BLACK_AND_WHITE | {1}
_MOST_HINTED = 20


@dataclass(frozen=True)
class ClassFolders:
    """The classes, and the label of each folder's masks."""

    table: ClassTable
    label_of: dict[str, int]
    rest: int  # the label of what no mask covers
    reading: Reading
    warnings: list[str]


def folder_of(mask: Path, part: Part) -> str:
    """The first folder of a mask's path within its split's, or nothing."""
    depth = len(part.masks.parts) if part.masks else 0
    parts = mask.parts
    return parts[depth] if len(parts) > depth + 1 else ""


def _folders(parts: Sequence[Part]) -> dict[Path, str]:
    return {mask: folder_of(mask, part) for part in parts for mask in part.mask_files()}


def hint_at_class_folders(parts: Sequence[Part]) -> list[str]:
    """For black and white masks that were read as one class."""
    names = sorted(set(_folders(parts).values()), key=natural_key)
    if "" in names or not 1 < len(names) <= _MOST_HINTED:
        return []
    return [f"if each folder of masks is a class, pass --classes {','.join([BACKGROUND, *names])}."]


def find_class_folders(
    parts: Sequence[Part], file: Path | None, options: ConvertOptions
) -> ClassFolders | None:
    """The folders' classes, unless the folders only sort masks that hold their classes themselves."""
    folders = _folders(parts)
    names = sorted(set(folders.values()), key=natural_key)
    if not names or "" in names:
        return None
    table = read_table(file) if file else None
    stated = table.names if table else options.classes
    named = bool(stated) and bool({*map(str.lower, names)} & {*map(str.lower, stated or ())} - {BACKGROUND})
    across = any(part.pairs().across_folders for part in parts)
    several = across and any(len(pair.masks) > 1 for part in parts for pair in part.pairs().pairs)
    if table and table.names_white and not across:  # The table says what white is, wherever it lies.
        return None
    if not (several or named or (across and not stated and len(names) > 1)):
        return None
    masks = list(folders)
    reading, warnings = choose_reading(masks, None, options)
    if not several:
        allowed = _BINARY if across else BLACK_AND_WHITE
        found = survey(masks, reading.by_color, lambda found: found.colored or not found.solid <= allowed)
        if found.colored or not found.solid <= allowed or not (found.values <= allowed or found.is_smoothed):
            return None
    if table is None:
        objects = [name for name in names if not is_background(name)]
        background = next((name for name in names if name not in objects), BACKGROUND)
        table = ClassTable.of(numbered([background, *objects]), "the mask folders")
        if not stated:
            warnings.append(f"each folder of masks was taken as a class: {some_of(names)}.")
    return _with_table(table, names, replace(reading, cut=True), warnings)


def _with_table(
    table: ClassTable, folders: Sequence[str], reading: Reading, warnings: list[str]
) -> ClassFolders:
    if table.names[0].lower() in map(str.lower, folders) and not is_background(table.names[0]):
        table = table.with_background()
    names = table.names
    labels = {name.lower(): label for label, name in enumerate(names)}
    for folder in folders:
        if folder.lower() not in labels:
            raise DataError(f"the mask folder '{folder}' is not among {table.origin}", suggest(folder, names))
    rest = next((label for label, name in enumerate(names) if is_background(name)), 0)
    if not is_background(names[rest]):
        warnings.append(
            f"what no mask covers was taken as '{names[0]}', the first class of the table. If it is not, put "
            f"'{BACKGROUND}' first."
        )
    return ClassFolders(
        table, {folder: labels[folder.lower()] for folder in folders}, rest, reading, warnings
    )


@dataclass(frozen=True)
class ClassMasks:
    """One image's masks, each of one class. Where they overlap, the smaller lies on top."""

    files: Sequence[Path]
    labels: Sequence[int]
    rest: int
    image: Path
    reading: Reading

    def fingerprint(self) -> object:
        return self.labels, self.rest, self.reading.fingerprint()

    def read(self, height: int, width: int, report: Report) -> Labels:
        masks = [
            (label, self._mask(path, height, width, report)) for path, label in zip(self.files, self.labels)
        ]
        label_map = np.full((height, width), self.rest, np.int32)
        overlap = 0
        for label, mask in sorted(masks, key=lambda pair: -np.count_nonzero(pair[1])):
            if label != self.rest:
                under = label_map[mask]
                overlap += np.count_nonzero((under != self.rest) & (under != label))
                label_map[mask] = label
        if overlap:
            report.add(Kind.OVERLAPPING_MASKS, f"{overlap:,} pixels are in the masks of more than one class")
        return Labels(label_map=label_map)

    def _mask(self, path: Path, height: int, width: int, report: Report) -> np.ndarray:
        pixels = self.reading.pixels(path, self.image, report)
        check_size(pixels, height, width, path)
        numbers = pack_colors(pixels) if pixels.ndim == 3 else pixels
        drawn = len([value for value in Regions(numbers).ids if value])
        if drawn > 1:
            cause = f"a mask in a class's folder has one value besides 0, and this one has {drawn}"
            remedy = (
                "If only one of the folders holds the labels, name it with --masks, as in masks/semantic."
            )
            raise BadItem(Kind.BAD_LABEL, cause, path, remedy)
        return numbers != 0
