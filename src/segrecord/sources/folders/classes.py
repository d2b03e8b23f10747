"""What the masks in a folder mean: from a class table, from the options, or else from the masks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from segrecord.core.errors import DataError, UsageError
from segrecord.core.record import BACKGROUND
from segrecord.sources.common.class_tables import (
    MAX_CLASSES,
    ClassTable,
    Entry,
    numbered,
    read_table,
    voc_color,
)
from segrecord.sources.common.label_files import BLACK_AND_WHITE, are_black_and_white, values_of

_VOC = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
)
_HOW_TO_NAME = "Name the classes in a classes.txt beside the mask folder, a line each, from value 0."


def choose_table(
    file: Path | None, names: Sequence[str] | None, masks: Sequence[Path], voc: bool
) -> tuple[ClassTable, list[str]]:
    """The table for all these masks, and a warning for each thing that had to be assumed."""
    warnings = []
    if file:  # `names` then only chooses among its classes, as for every other format.
        table = read_table(file)
    elif names and len(names) < 2:
        raise UsageError(f"'classes' names the masks' values from 0, so list two: {BACKGROUND}, {names[0]}.")
    elif voc:
        entries = [each._replace(color=voc_color(each.value)) for each in numbered(names or _VOC.split())]
        source = "the option 'classes'" if names else "Pascal VOC"
        void = [Entry("", 255, voc_color(255))] if len(entries) < 256 else []
        table = ClassTable.of(entries, source, void)
        if not names:
            warnings = [f"there is no class table, so Pascal VOC's is used. Is it another? {_HOW_TO_NAME}"]
    elif names:
        table = ClassTable.of(numbered(names), "the option 'classes'")
    else:
        return _from_masks(masks)
    if len(table.categories) == 2 and are_black_and_white(masks):
        return _white_is_object(table)
    return table, warnings


def _from_masks(masks: Sequence[Path]) -> tuple[ClassTable, list[str]]:
    values = {value for found in values_of(masks) for value in found}
    if values <= BLACK_AND_WHITE:
        return _white_is_object(ClassTable.of(numbered([BACKGROUND, "object"]), "black and white masks"))
    top = max((value for value in values if 0 <= value < MAX_CLASSES and value != 255), default=0)
    if top < 255 and 255 in values and len(values.intersection(range(240, 255))) > 3:
        raise DataError(
            f"the masks in {masks[0].parent} hold {len(values)} shades of grey, like masks with smoothed "
            f"edges. Export them without smoothing. Is each shade a class? {_HOW_TO_NAME}"
        )
    table = ClassTable.of(numbered(map(str, range(top + 1))), "the masks")
    return table, [f"there is no class table, so classes are named by value, 0 to {top}. {_HOW_TO_NAME}"]


def _white_is_object(table: ClassTable) -> tuple[ClassTable, list[str]]:
    colors = {0: 0, 0xFFFFFF: 1, **table.colors} if table.colors else {}
    warning = f"the masks hold only 0 and 255, so 255 is the class '{table.categories[1].name}', not ignore."
    return replace(table, values={**table.values, 255: 1}, colors=colors), [warning]
