"""Choosing how a dataset's masks are read: as classes, as a folder per class, or as instances."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from segrecord.config.conversion import ConvertOptions
from segrecord.core.errors import DataError
from segrecord.core.labels import is_background
from segrecord.core.problems import BadItem, Kind
from segrecord.core.record import BACKGROUND
from segrecord.sources.base import Category, LabelReader
from segrecord.sources.folders import voc
from segrecord.sources.folders.classes import VOC_CLASSES, choose_meaning
from segrecord.sources.folders.instances import FromClassMask, FromXml, InstanceMask, settle_white
from segrecord.sources.folders.layouts import Part
from segrecord.sources.folders.matching import Pair
from segrecord.sources.folders.per_class import (
    ClassMasks,
    find_class_folders,
    folder_of,
    hint_at_class_folders,
)
from segrecord.sources.folders.roles import VOC_FOLDERS
from segrecord.sources.image_search import only
from segrecord.sources.masks.class_tables import ClassTable, numbered, read_table
from segrecord.sources.masks.reading import MaskLabels, MaskValues, choose_reading, survey

_Classes = Callable[[Part, Pair, Path], "FromClassMask | FromXml | None"]


@dataclass(frozen=True)
class Readers:
    """The classes of some splits, and the reader for each pair and its image, which may raise `BadItem`."""

    categories: Sequence[Category]
    ignore: int
    warnings: Sequence[str]
    of: Callable[[Part, Pair, Path], LabelReader]


def _masks(parts: Sequence[Part]) -> list[Path]:
    return list(dict.fromkeys(mask for part in parts for mask in part.mask_files()))


def class_readers(parts: Sequence[Part], file: Path | None, options: ConvertOptions) -> Readers:
    """For masks that hold classes. `file` is the class table."""
    if folders := find_class_folders(parts, file, options):

        def of_folders(part: Part, pair: Pair, image: Path) -> ClassMasks:
            labels = [folders.label_of[folder_of(mask, part)] for mask in pair.masks]
            return ClassMasks(pair.masks, labels, folders.rest, image, folders.reading)

        return Readers(folders.table.categories, folders.table.ignore, folders.warnings, of_folders)
    is_voc = any(part.masks and part.masks.name in VOC_FOLDERS for part in parts)
    table, reading, warnings = choose_meaning(file, _masks(parts), is_voc, options)
    if not (file or options.classes) and len(table.categories) == 2 and table.values[255] == 1:
        warnings += hint_at_class_folders(parts)
    lean = replace(table, categories=(), warnings=())  # Each image's reader is pickled with it.

    def of(part: Part, pair: Pair, image: Path) -> MaskLabels:
        return MaskLabels([only(pair.masks)], image, lean, reading)

    return Readers(table.categories, table.ignore, warnings, of)


def instance_readers(
    root: Path,
    parts: Sequence[Part],
    class_parts: Sequence[Part],
    file: Path | None,
    options: ConvertOptions,
    as_objects: bool,
) -> Readers:
    """For masks that number objects. Their classes come from `class_parts`, from VOC's XML, or are one."""
    masks = _masks(parts)
    reading, warnings = choose_reading(masks, None, options)
    xml = voc.xml_folder(root)
    xml_files = {
        pair.key: xml / f"{pair.key}.xml"
        for part in parts
        for pair in part.pairs().pairs
        if xml and pair.masks
    }
    known: Readers | ClassTable
    has_classes = bool(class_parts) or any(path.is_file() for path in xml_files.values())
    if class_parts:
        known, classes = _from_class_masks(class_parts, file, options)
    elif has_classes:
        known, classes = _from_xml(xml_files, file)
    else:
        known, classes = _one_class(file, options), lambda part, pair, image: None
    warnings += known.warnings
    void = None
    if survey(masks, reading.by_color, MaskValues.exceed).is_black_and_white:
        reading = replace(reading, cut=True)
        if as_objects:
            warnings.append("the masks are black and white, so all that is white in an image is one object.")
    elif not options.mask_white:
        void, noted = settle_white(masks, reading.by_color, has_classes)
        warnings += noted
    background = _background(known.categories)

    def of(part: Part, pair: Pair, image: Path) -> InstanceMask:
        mask, ignore = only(pair.masks), None if as_objects else known.ignore
        return InstanceMask(
            mask, image, reading, classes(part, pair, image), options.mask_white, background, ignore, void
        )

    things = [replace(each, thing=True) for label, each in enumerate(known.categories) if label != background]
    return Readers(things if as_objects else known.categories, known.ignore, warnings, of)


def _background(categories: Sequence[Category]) -> int | None:
    named = (label for label, each in enumerate(categories) if is_background(each.name))
    return next(named, 0 if categories[0].source_id == 0 else None)


def _from_class_masks(
    parts: Sequence[Part], file: Path | None, options: ConvertOptions
) -> tuple[Readers, _Classes]:
    readers = class_readers(parts, file, options)
    pairs = {
        (part.name, pair.key): (part, pair) for part in parts for pair in part.pairs().pairs if pair.masks
    }

    def classes(part: Part, pair: Pair, image: Path) -> FromClassMask:
        if (part.name, pair.key) not in pairs:
            raise BadItem(Kind.MISSING_LABEL, f"{parts[0].masks} has no mask of its objects' classes", image)
        reader = readers.of(*pairs[part.name, pair.key], image)
        return FromClassMask(reader, _background(readers.categories), readers.ignore)

    return readers, classes


def _from_xml(files: Mapping[str, Path], file: Path | None) -> tuple[ClassTable, _Classes]:
    if file:
        table = read_table(file)
        table = table if any(map(is_background, table.names)) else table.with_background()
    else:
        names: set[str] = set()
        for path in files.values():
            with suppress(BadItem):  # It is reported when its turn comes to be converted.
                names.update(each.name for each in voc.read_objects(path))
        own = [BACKGROUND, *sorted(names - {BACKGROUND})]
        table = ClassTable.of(numbered(VOC_CLASSES if names <= set(VOC_CLASSES) else own), "the XML files")
    label_of = {name: label for label, name in enumerate(table.names)}
    return table, lambda part, pair, image: FromXml(files[pair.key], label_of)


def _one_class(file: Path | None, options: ConvertOptions) -> ClassTable:
    names = read_table(file).names if file else options.classes or ["object"]
    names = [name for name in names if not is_background(name)]
    if len(names) != 1:
        raise DataError(
            f"the masks number the objects, and nothing says which of the {len(names)} classes of "
            f"{file or 'the option classes'} each one has",
            "Put the masks of instances in instances/, and masks of their classes in masks/. Or name one "
            "class for all.",
        )
    table = ClassTable.of(numbered([BACKGROUND, *names]), "the masks")
    warning = "nothing names the objects' class, so it is 'object'. Name it with --classes."
    return table if file or options.classes else replace(table, warnings=[warning])
