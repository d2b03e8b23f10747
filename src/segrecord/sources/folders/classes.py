"""What the masks in a folder mean: from a class table, from the options, or else from the masks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from segrecord.config.conversion import ConvertOptions
from segrecord.core.errors import DataError, UsageError
from segrecord.core.limits import MAX_CLASSES
from segrecord.core.record import BACKGROUND
from segrecord.formats.label_images import WHITES, voc_color
from segrecord.sources.image_search import some_of
from segrecord.sources.masks.class_tables import GRAY, ClassTable, Entry, numbered, read_table
from segrecord.sources.masks.reading import (
    BLACK_AND_WHITE,
    MaskValues,
    Reading,
    choose_reading,
    has_palette,
    survey,
)
from segrecord.sources.masks.table_rows import as_plain_list

VOC_CLASSES = (
    *(BACKGROUND, "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train"),
    "tvmonitor",
)
_ADE_NAME, _ADE_CLASSES = re.compile(r"ADE_(train|val)_\d{8}"), 150
_HOW_TO_NAME = "Name the classes in a classes.txt beside the mask folder, a line each, as in 1,road."


class Meaning(NamedTuple):
    """How to read a set of masks, with a warning for each thing that had to be assumed."""

    table: ClassTable
    reading: Reading
    warnings: list[str]


def choose_meaning(file: Path | None, masks: Sequence[Path], voc: bool, options: ConvertOptions) -> Meaning:
    """Whatever depends on the masks' values is decided from all of them."""
    table = _stated_table(file, options.classes, voc)
    reading, warnings = choose_reading(masks, table, options)
    by_color = reading.by_color
    if file and table:
        table = _or_plain_list(table, file, masks, by_color)
    if table and not (file or options.classes) and _are_black_and_white(masks, by_color):
        table = None  # VOC's layout, but not its classes.
    if ade := _ade20k(table, masks, by_color):
        table = ade
    elif table is None:
        table, reading = _from_masks(masks, reading, options.mask_white)
    elif len(table.categories) == 2:
        table, reading = _with_two_classes(table, survey(masks, by_color), reading, options.mask_white)
    else:
        table = _with_many_classes(table, masks, by_color, options.mask_white)
    return Meaning(table, reading, [*table.warnings, *warnings])


def _stated_table(file: Path | None, names: Sequence[str] | None, voc: bool) -> ClassTable | None:
    if file:  # `names` then only chooses among its classes, as for every other format.
        return read_table(file)
    if names and len(names) < 2:
        raise UsageError(f"'classes' names the masks' values from 0, so list two: {BACKGROUND}, {names[0]}.")
    source = "the option 'classes'" if names else "Pascal VOC"
    if not voc:
        return replace(ClassTable.of(numbered(names), source), numbered=False) if names else None
    entries = [each._replace(color=voc_color(each.value)) for each in numbered(names or VOC_CLASSES)]
    void = [Entry("", 255, voc_color(255))] if len(entries) < 256 else []
    table = replace(ClassTable.of(entries, source, void), names_white=not void)
    warning = f"there is no class table, so Pascal VOC's is used. Is it another? {_HOW_TO_NAME}"
    return table if names else _warned(table, warning)


def _or_plain_list(table: ClassTable, file: Path, masks: Sequence[Path], by_color: bool) -> ClassTable:
    """Where each line may also be a name as it stands, the masks' values show which is meant."""
    names = as_plain_list(file) if file.suffix.lower() != ".json" else []
    if not names:
        return table
    plain = replace(ClassTable.of(numbered(names), str(file)), numbered=False)
    values = survey(masks, by_color).values
    return plain if values <= set(plain.values) and not values <= set(table.values) else table


def _warned(table: ClassTable, warning: str) -> ClassTable:
    return replace(table, warnings=[*table.warnings, warning])


def _are_black_and_white(masks: Sequence[Path], by_color: bool) -> bool:
    if not masks or (has_palette(masks[0]) and not by_color):
        return False
    return survey(masks, by_color, MaskValues.exceed).is_black_and_white


def _ade20k(table: ClassTable | None, masks: Sequence[Path], by_color: bool) -> ClassTable | None:
    """ADE20K counts its classes from 1, unless a tool has shifted them and written 255 for ignore."""
    if not masks or not all(_ADE_NAME.fullmatch(path.stem) for path in masks):
        return None
    if table and (table.numbered or len(table.categories) != _ADE_CLASSES):
        return None
    if max(survey(masks, by_color, lambda found: 255 in found.values).values, default=255) > _ADE_CLASSES:
        return None
    names = table.names if table else map(str, range(1, _ADE_CLASSES + 1))
    warning = "the masks have ADE20K's names, so 0 is ignore and the values 1 to 150 are the labels 0 to 149."
    advice = "" if table else " Put objectInfo150.txt beside the mask folder to name the classes."
    return _warned(ClassTable.of(numbered(names, 1), "ADE20K", [Entry("", 0)]), warning + advice)


def _with_many_classes(
    table: ClassTable, masks: Sequence[Path], by_color: bool, white: str | None
) -> ClassTable:
    if white == "object" and not table.names_white:
        raise UsageError(f"white cannot be any one of {table.origin}", "Give its class the value 255 there.")
    plain = BLACK_AND_WHITE | _grays(table)
    found = survey(masks, by_color, lambda found: found.exceed(plain))
    if _are_colors(found, table):
        return replace(table, grays_are_colors=True)
    if not found.exceed() and found.one_bit and not found.white_count:
        table = _with_bits(table, found, white)
    if table.bit_is_one:
        return _warned(table, f"the masks have one bit, so white is '{table.names[table.values[1]]}'.")
    if found.is_black_and_white and not (found.jpeg or table.names_white or white):
        return _warned(
            table,
            f"the masks hold only 0 and 255, and 255 is ignore, so only '{table.categories[0].name}' occurs. "
            "If white is a class, give it the value 255 in the class table.",
        )
    return table


def _grays(table: ClassTable) -> set[int]:
    return {color // GRAY for color in table.colors if color % GRAY == 0}


def _are_colors(found: MaskValues, table: ClassTable) -> bool:
    """Whether gray masks are drawn in the table's colors, and do not hold its values."""
    grays = _grays(table) | (BLACK_AND_WHITE if found.colored else set())
    return bool(table.colors) and found.values <= grays and (found.colored or any(found.values))


def _with_bits(table: ClassTable, found: MaskValues, white: str | None) -> ClassTable:
    """For masks of at most one object, which is what a 1-bit file shows, unless white has a class."""
    free = white != "ignore" and table.values[255] == table.ignore != table.values.get(1, table.ignore)
    return replace(table, bit_is_one=found.one_bit and free)


def _with_two_classes(
    table: ClassTable, found: MaskValues, reading: Reading, white: str | None
) -> tuple[ClassTable, Reading]:
    blurred = replace(reading, cut=found.jpeg or found.is_smoothed or white == "object")
    drawn = replace(found, values={0, 255}) if found.is_smoothed and max(found.values) < 256 else found
    if _are_colors(drawn, table):
        return replace(table, grays_are_colors=True), blurred
    if table.names_white or white == "ignore":
        return _with_bits(table, found, white), reading if table.values[255] == table.ignore else blurred
    name = table.categories[1].name
    if white == "object" or drawn.is_black_and_white:
        colors = {0: 0, 255 * GRAY: 1, **table.colors} if table.colors else {}
        table = replace(table, values={**table.values, **dict.fromkeys(WHITES, 1)}, colors=colors)
        warning = (
            f"the masks hold only 0 and {max(drawn.values, default=255)}, so white is the class '{name}', "
            "not ignore. --mask-white ignore reads it as ignore."
        )
        return table if white else _warned(table, warning), blurred
    return _warned_of_white_files(table, found), reading


def _warned_of_white_files(table: ClassTable, found: MaskValues) -> ClassTable:
    table = _with_bits(table, found, None)
    if not found.white_count:
        return table
    return _warned(
        table,
        f"other masks mark '{table.categories[1].name}' with {table.categories[1].source_id}, so white was "
        f"taken as ignore in the masks of only 0 and 255: {some_of(found.white_files, found.white_count)}. "
        "If it is the object there, pass --mask-white object.",
    )


def _from_masks(masks: Sequence[Path], reading: Reading, white: str | None) -> tuple[ClassTable, Reading]:
    found = survey(masks, reading.by_color)
    drawn = sorted(value for value in found.values - WHITES if 0 <= value < MAX_CLASSES) or [0]
    binary = ClassTable.of(numbered([BACKGROUND, "object"]), "black and white masks")
    if white == "object" and (drawn[-1] <= 1 or found.solid <= BLACK_AND_WHITE or found.is_smoothed):
        return _with_two_classes(binary, found, reading, white)
    lowest, sparseness = min(filter(None, drawn), default=0), (drawn[-1] + 1) / len(drawn)
    shades = lowest >= 10 and drawn[-1] >= 40 and sparseness > 4  # chosen to be seen, as 0, 128 and 255
    if found.is_smoothed or (shades and found.solid and not found.solid.issuperset(filter(None, drawn))):
        raise DataError(
            f"the masks in {masks[0].parent} hold {len(found.values)} shades of gray, like masks with "
            "smoothed edges",
            "If they show one white object, pass --mask-white object to cut them at 128. Otherwise export "
            f"them without smoothing. Is each shade a class? {_HOW_TO_NAME}",
        )
    if drawn == [0]:
        return _with_two_classes(binary, found, reading, white)
    step = drawn[-1] // max(len(drawn) - 1, 1)
    even = len(drawn) > 2 and step >= 5 and drawn[-1] >= 20 and drawn == list(range(0, drawn[-1] + 1, step))
    if shades or even or (drawn[-1] >= 32 and sparseness > 16) or white == "object":
        whites = sorted(found.values & WHITES) if white == "object" or (shades and not white) else []
        values = sorted({*drawn, *whites})
        warning = f"there is no class table, so each value in the masks is a class: {some_of(values)}. "
        warning += f"Their labels are 0 to {len(values) - 1}. "
        if values[-1] < 255:
            warning += (
                f"To keep the values as labels, list a name for each of 0 to {values[-1]} in --classes. "
            )
        if whites and not white:
            warning += "--mask-white ignore reads white as ignore. "
        table = ClassTable.of([Entry(str(value), value) for value in values], "the masks")
        return _warned(table, warning + _HOW_TO_NAME), reading
    table = _warned(
        ClassTable.of(numbered(map(str, range(drawn[-1] + 1))), "the masks"),
        f"there is no class table, so classes are named by value, 0 to {drawn[-1]}. {_HOW_TO_NAME} "
        "If the values number each image's objects, and not classes, pass --task instance.",
    )
    return _warned_of_white_files(table, found) if drawn[-1] == 1 and not white else table, reading
