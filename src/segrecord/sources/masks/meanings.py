"""Deciding which classes the masks of a folder dataset stand for.

`find_class_folders` is asked first, and recognizes a folder of masks for each class. For any other masks,
`choose_meaning` starts from the class table or the option `classes`, and fills in what they leave open from
the masks' values. docs/label-maps.md has the rules, under "Class tables", "White" and "A folder per class".
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from segrecord.config.conversion import ConvertOptions
from segrecord.core.errors import DataError, UsageError, suggest
from segrecord.core.labels import is_background
from segrecord.core.limits import MAX_CLASSES
from segrecord.core.problems import Report
from segrecord.core.record import BACKGROUND
from segrecord.formats.directories import natural_key
from segrecord.formats.label_images import WHITES, voc_color
from segrecord.sources.masks.class_tables import GRAY, ClassTable, TableEntry, numbered, read_table
from segrecord.sources.masks.layouts import FolderSplit
from segrecord.sources.masks.readers import MaskDecoder, choose_decoder
from segrecord.sources.masks.survey import BLACK_AND_WHITE, MaskValues, has_palette, survey
from segrecord.sources.masks.table_rows import as_plain_list
from segrecord.sources.named_files import some_of

VOC_CLASSES = (
    BACKGROUND,
    "aeroplane",
    "bicycle",
    "bird",
    "boat",
    "bottle",
    "bus",
    "car",
    "cat",
    "chair",
    "cow",
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
)
_ADE_NAME, _ADE_CLASSES = re.compile(r"ADE_(train|val)_\d{8}"), 150
_HOW_TO_NAME = "Name the classes in a classes.txt beside the mask folder, a line each, as in 1,road."

_BINARY = BLACK_AND_WHITE | {1}
_MOST_HINTED = 20  # More folders of masks than this are unlikely to be classes, and get no hint.


def choose_meaning(
    file: Path | None, masks: Sequence[Path], voc: bool, options: ConvertOptions, report: Report
) -> tuple[ClassTable, MaskDecoder]:
    """The classes and the decoder of masks that hold classes, with a warning for each assumption.

    `file` is the class table, and `voc` says that the masks lie in VOC's layout. Whatever depends on the
    masks' values is decided from all of them.
    """
    doubts = Report()  # of the stated table, which count only if the masks do not overrule that table
    table = stated = _stated_table(file, options.classes, voc, doubts)
    decoder = choose_decoder(masks, table, options, report)
    by_color, white = decoder.by_color, options.mask_white
    if file and table:
        table = _or_plain_list(table, file, masks, by_color)
    if table and not (file or options.classes) and _are_black_and_white(masks, by_color):
        table = None  # VOC's layout, but not its classes.
    if ade := _ade20k(table, masks, by_color, report):
        return ade, decoder
    if table is None:
        return _from_masks(masks, decoder, white, report)
    if table is stated:
        for warning in doubts.warnings:
            report.warn(warning)
    if len(table.categories) == 2:
        return _with_two_classes(table, survey(masks, by_color), decoder, white, report)
    return _with_many_classes(table, masks, by_color, white, report), decoder


def _stated_table(
    file: Path | None, names: Sequence[str] | None, voc: bool, report: Report
) -> ClassTable | None:
    """The classes that a table, the option `classes` or VOC's layout states, before any mask is read."""
    if file:  # `names` then only chooses among its classes, as for every other format.
        return read_table(file, report)
    if names and len(names) < 2:
        raise UsageError(f"'classes' names the masks' values from 0, so list two: {BACKGROUND}, {names[0]}.")
    source = "the option 'classes'" if names else "Pascal VOC"
    if not voc:
        return replace(ClassTable.of(numbered(names), source), numbered=False) if names else None
    entries = [entry._replace(color=voc_color(entry.value)) for entry in numbered(names or VOC_CLASSES)]
    void = [TableEntry("", 255, voc_color(255))] if len(entries) < 256 else []
    if not names:
        report.warn(f"there is no class table, so Pascal VOC's is used. Is it another? {_HOW_TO_NAME}")
    return replace(ClassTable.of(entries, source, void), names_white=not void)


def _or_plain_list(table: ClassTable, file: Path, masks: Sequence[Path], by_color: bool) -> ClassTable:
    """Where each line may also be a name as it stands, the masks' values show which is meant."""
    names = as_plain_list(file) if file.suffix.lower() != ".json" else []
    if not names:
        return table
    plain = replace(ClassTable.of(numbered(names), str(file)), numbered=False)
    values = survey(masks, by_color).values
    return plain if values <= set(plain.values) and not values <= set(table.values) else table


def _are_black_and_white(masks: Sequence[Path], by_color: bool) -> bool:
    if not masks or (has_palette(masks[0]) and not by_color):
        return False
    return survey(masks, by_color, MaskValues.exceed).is_black_and_white


def _ade20k(
    table: ClassTable | None, masks: Sequence[Path], by_color: bool, report: Report
) -> ClassTable | None:
    """ADE20K counts its classes from 1, unless a tool has shifted them and written 255 for ignore."""
    if not masks or not all(_ADE_NAME.fullmatch(path.stem) for path in masks):
        return None
    if table and (table.numbered or len(table.categories) != _ADE_CLASSES):
        return None
    if (
        max(survey(masks, by_color, lambda surveyed: 255 in surveyed.values).values, default=255)
        > _ADE_CLASSES
    ):
        return None
    names = table.names if table else map(str, range(1, _ADE_CLASSES + 1))
    warning = "the masks have ADE20K's names, so 0 is ignore and the values 1 to 150 are the labels 0 to 149."
    advice = "" if table else " Put objectInfo150.txt beside the mask folder to name the classes."
    report.warn(warning + advice)
    return ClassTable.of(numbered(names, 1), "ADE20K", [TableEntry("", 0)])


def _with_many_classes(
    table: ClassTable, masks: Sequence[Path], by_color: bool, white: str | None, report: Report
) -> ClassTable:
    """A table that does not have two classes. White is ignore, unless the table gives it to a class."""
    if white == "object" and not table.names_white:
        raise UsageError(f"white cannot be any one of {table.origin}", "Give its class the value 255 there.")
    plain = BLACK_AND_WHITE | _grays(table)
    surveyed = survey(masks, by_color, lambda surveyed: surveyed.exceed(plain))
    if _are_colors(surveyed, table):
        return replace(table, grays_are_colors=True)
    if not surveyed.exceed() and surveyed.one_bit and not surveyed.white_count:
        table = _with_set_bit_as_one(table, surveyed, white)
    if table.bit_is_one:
        report.warn(f"the masks have one bit, so white is '{table.names[table.values[1]]}'.")
    elif surveyed.is_black_and_white and not (surveyed.jpeg or table.names_white or white):
        report.warn(
            f"the masks hold only 0 and 255, and 255 is ignore, so only '{table.categories[0].name}' occurs. "
            "If white is a class, give it the value 255 in the class table."
        )
    return table


def _grays(table: ClassTable) -> set[int]:
    """The shades of the table's gray colors."""
    return {color // GRAY for color in table.colors if color % GRAY == 0}


def _are_colors(surveyed: MaskValues, table: ClassTable) -> bool:
    """Whether gray masks are drawn in the table's colors, and do not hold its values."""
    grays = _grays(table) | (BLACK_AND_WHITE if surveyed.colored else set())
    return bool(table.colors) and surveyed.values <= grays and (surveyed.colored or any(surveyed.values))


def _with_set_bit_as_one(table: ClassTable, surveyed: MaskValues, white: str | None) -> ClassTable:
    """The table, set to read white in a 1-bit mask as the value 1 and not as 255.

    That needs a class with the value 1, no class with the value 255, and no `--mask-white ignore`.
    """
    white_is_free = white != "ignore" and table.values[255] == table.ignore
    one_is_class = table.values.get(1, table.ignore) != table.ignore
    return replace(table, bit_is_one=surveyed.one_bit and white_is_free and one_is_class)


def _with_two_classes(
    table: ClassTable, surveyed: MaskValues, decoder: MaskDecoder, white: str | None, report: Report
) -> tuple[ClassTable, MaskDecoder]:
    """A table of two classes. White is the second class if the masks hold nothing else, and else ignore."""
    blurred = replace(decoder, cut=surveyed.jpeg or surveyed.is_smoothed or white == "object")
    drawn = (
        replace(surveyed, values={0, 255})
        if surveyed.is_smoothed and max(surveyed.values) < 256
        else surveyed
    )
    if _are_colors(drawn, table):
        return replace(table, grays_are_colors=True), blurred
    if table.names_white or white == "ignore":
        white_is_ignore = table.values[255] == table.ignore
        return _with_set_bit_as_one(table, surveyed, white), decoder if white_is_ignore else blurred
    if white != "object" and not drawn.is_black_and_white:
        return _with_white_as_ignore(table, surveyed, report), decoder
    if not white:
        report.warn(
            f"the masks hold only 0 and {max(drawn.values, default=255)}, so white is the class "
            f"'{table.categories[1].name}', not ignore. --mask-white ignore reads it as ignore."
        )
    colors = {0: 0, 255 * GRAY: 1, **table.colors} if table.colors else {}
    return replace(table, values={**table.values, **dict.fromkeys(WHITES, 1)}, colors=colors), blurred


def _with_white_as_ignore(table: ClassTable, surveyed: MaskValues, report: Report) -> ClassTable:
    """For two classes whose masks mark the object with its value. Masks of only 0 and 255 get a warning."""
    if surveyed.white_count:
        report.warn(
            f"other masks mark '{table.categories[1].name}' with {table.categories[1].source_id}, so white "
            "was taken as ignore in the masks of only 0 and 255: "
            f"{some_of(surveyed.white_files, surveyed.white_count)}. If it is the object there, pass "
            "--mask-white object."
        )
    return _with_set_bit_as_one(table, surveyed, None)


def _from_masks(
    masks: Sequence[Path], decoder: MaskDecoder, white: str | None, report: Report
) -> tuple[ClassTable, MaskDecoder]:
    """The classes of masks that have no table. It is a heuristic, and the first rule that fits decides:

    1. Black and white are `background` and `object`. Other smoothed masks are an error.
    2. Grays that were chosen to be seen are a class each, numbered from 0. They are spread out (0, 128, 255),
       in even steps (0, 10, 20), or few and high (0, 1, 100).
    3. Other values are labels as they stand, with a class for each number up to the highest.

    One more value can change the rule: 0, 10, 20 are three classes, and 0, 10, 20, 21 are 22.
    """
    surveyed = survey(masks, decoder.by_color)
    drawn = sorted(value for value in surveyed.values - WHITES if 0 <= value < MAX_CLASSES) or [0]
    binary = ClassTable.of(numbered([BACKGROUND, "object"]), "black and white masks")
    if white == "object" and (drawn[-1] <= 1 or surveyed.solid <= BLACK_AND_WHITE or surveyed.is_smoothed):
        return _with_two_classes(binary, surveyed, decoder, white, report)
    lowest, sparseness = min(filter(None, drawn), default=0), (drawn[-1] + 1) / len(drawn)
    spread_out = lowest >= 10 and drawn[-1] >= 40 and sparseness > 4
    if surveyed.is_smoothed or (
        spread_out and surveyed.solid and not surveyed.solid.issuperset(filter(None, drawn))
    ):
        raise DataError(
            f"the masks in {masks[0].parent} hold {len(surveyed.values)} shades of gray, like masks with "
            "smoothed edges",
            "If they show one white object, pass --mask-white object to cut them at 128. Otherwise export "
            f"them without smoothing. Is each shade a class? {_HOW_TO_NAME}",
        )
    if drawn == [0]:
        return _with_two_classes(binary, surveyed, decoder, white, report)
    step = drawn[-1] // max(len(drawn) - 1, 1)
    even = len(drawn) > 2 and step >= 5 and drawn[-1] >= 20 and drawn == list(range(0, drawn[-1] + 1, step))
    few_and_high = drawn[-1] >= 32 and sparseness > 16
    if spread_out or even or few_and_high or white == "object":
        whites = sorted(surveyed.values & WHITES) if white == "object" or (spread_out and not white) else []
        values = sorted({*drawn, *whites})
        warning = f"there is no class table, so each value in the masks is a class: {some_of(values)}. "
        warning += f"Their labels are 0 to {len(values) - 1}. "
        if values[-1] < 255:
            warning += (
                f"To keep the values as labels, list a name for each of 0 to {values[-1]} in --classes. "
            )
        if whites and not white:
            warning += "--mask-white ignore reads white as ignore. "
        report.warn(warning + _HOW_TO_NAME)
        return ClassTable.of([TableEntry(str(value), value) for value in values], "the masks"), decoder
    report.warn(
        f"there is no class table, so classes are named by value, 0 to {drawn[-1]}. {_HOW_TO_NAME} "
        "If the values number each image's objects, and not classes, pass --task instance."
    )
    table = ClassTable.of(numbered(map(str, range(drawn[-1] + 1))), "the masks")
    return _with_white_as_ignore(table, surveyed, report) if drawn[-1] == 1 and not white else table, decoder


@dataclass(frozen=True)
class ClassFolders:
    """The classes of a dataset with a folder of black and white masks for each: masks/<class>/<image>.png."""

    table: ClassTable
    label_of: dict[str, int]  # by folder
    rest: int  # the label of what no mask covers
    decoder: MaskDecoder


def folder_of(mask: Path, part: FolderSplit) -> str:
    """The first folder of a mask's path within its split's, or nothing."""
    depth = len(part.masks.parts) if part.masks else 0
    parts = mask.parts
    return parts[depth] if len(parts) > depth + 1 else ""


def _folders_of_masks(parts: Sequence[FolderSplit]) -> dict[Path, str]:
    return {mask: folder_of(mask, part) for part in parts for mask in part.mask_files()}


def hint_at_class_folders(parts: Sequence[FolderSplit], report: Report) -> None:
    """For black and white masks that were read as one class, though they lie in several folders."""
    names = sorted(set(_folders_of_masks(parts).values()), key=natural_key)
    if "" not in names and 1 < len(names) <= _MOST_HINTED:
        report.warn(f"if each folder of masks is a class, pass --classes {','.join([BACKGROUND, *names])}.")


def find_class_folders(
    parts: Sequence[FolderSplit], file: Path | None, options: ConvertOptions, report: Report
) -> ClassFolders | None:
    """The classes, if each folder of masks is one. None if the folders only sort masks that hold classes.

    It is a heuristic. The folders are classes if an image has masks in several of them. They are also classes
    if all masks are black and white, and either the stated classes name a folder, or none are stated and the
    images lack such folders.
    """
    folders = _folders_of_masks(parts)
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
    doubts = Report()  # of the palettes, which count only if the folders turn out to be classes
    decoder = choose_decoder(masks, None, options, doubts)
    if not several:
        allowed = _BINARY if across else BLACK_AND_WHITE
        surveyed = survey(
            masks, decoder.by_color, lambda surveyed: surveyed.colored or not surveyed.solid <= allowed
        )
        if (
            surveyed.colored
            or not surveyed.solid <= allowed
            or not (surveyed.values <= allowed or surveyed.is_smoothed)
        ):
            return None
    for warning in doubts.warnings:
        report.warn(warning)
    if table is None:
        objects = [name for name in names if not is_background(name)]
        background = next((name for name in names if name not in objects), BACKGROUND)
        table = ClassTable.of(numbered([background, *objects]), "the mask folders")
        if not stated:
            report.warn(f"each folder of masks was taken as a class: {some_of(names)}.")
    return _matched_with_table(table, names, replace(decoder, cut=True), report)


def _matched_with_table(
    table: ClassTable, folders: Sequence[str], decoder: MaskDecoder, report: Report
) -> ClassFolders:
    """Matches the folders with a table's classes by name."""
    if table.names[0].lower() in map(str.lower, folders) and not is_background(table.names[0]):
        table = table.with_background()
    names = table.names
    labels = {name.lower(): label for label, name in enumerate(names)}
    for folder in folders:
        if folder.lower() not in labels:
            raise DataError(f"the mask folder '{folder}' is not among {table.origin}", suggest(folder, names))
    rest = next((label for label, name in enumerate(names) if is_background(name)), 0)
    if not is_background(names[rest]):
        report.warn(
            f"what no mask covers was taken as '{names[0]}', the first class of the table. If it is not, put "
            f"'{BACKGROUND}' first."
        )
    return ClassFolders(table, {folder: labels[folder.lower()] for folder in folders}, rest, decoder)
