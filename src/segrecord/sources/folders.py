"""Images with a mask file each, as in Pascal VOC and ADE20K.

    classes.txt
    images/a.jpg
    masks/a.png

`masks.layouts` finds the splits and their files. This module finds each split's class table, and chooses how
the masks are read: as classes, as a folder per class, or as instances.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from segrecord.config.conversion import ConvertOptions
from segrecord.core.errors import DataError, UsageError
from segrecord.core.labels import is_background
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import BACKGROUND
from segrecord.core.tasks import Task
from segrecord.formats import voc
from segrecord.sources.base import Category, Item, LabelReader, Listing, Request, Split
from segrecord.sources.masks.class_tables import TABLE_FILES, ClassTable, find_table, numbered, read_table
from segrecord.sources.masks.folder_names import VOC_FOLDERS, MaskSearch, numbers_instances
from segrecord.sources.masks.instances import FromClassMask, FromXml, InstanceMask, settle_white
from segrecord.sources.masks.layouts import (
    FolderSplit,
    find_folder_splits,
    has_mask_folders,
    has_masks_beside,
    has_pair_lists,
    holds_only_masks,
)
from segrecord.sources.masks.meanings import (
    VOC_CLASSES,
    choose_meaning,
    find_class_folders,
    folder_of,
    hint_at_class_folders,
)
from segrecord.sources.masks.pairs import MaskPair
from segrecord.sources.masks.readers import ClassMasks, MaskLabels, choose_decoder
from segrecord.sources.masks.survey import MaskValues, survey
from segrecord.sources.named_files import folder_named, only, report_unpaired
from segrecord.sources.split_names import is_split, is_test

TASKS: tuple[Task, ...] = (Task.SEMANTIC, Task.INSTANCE)
LOOKS_FOR = (
    "images/ beside masks/, labels/, annotations/ or instances/, with split folders inside or around them or "
    "none; JPEGImages/ beside SegmentationClass/; masks beside their images; or lists of `image mask` pairs"
)

_CLASSES, _INSTANCES = MaskSearch(), MaskSearch(instances=True)

# Gives the source of the objects' classes for a split, a pair and its image.
_ObjectClasses = Callable[[FolderSplit, MaskPair, Path], "FromClassMask | FromXml | None"]


def detect(path: Path) -> bool:
    return _has_class_masks(path) or has_mask_folders(path, _INSTANCES) or has_masks_beside(path)


def detect_labels(path: Path) -> bool:
    folders = (has_mask_folders(path, search, with_images=False) for search in (_CLASSES, _INSTANCES))
    return any(folders) or holds_only_masks(path)


def default_task(path: Path) -> Task:
    return (
        Task.INSTANCE
        if _has_instances(path) and not _has_class_masks(path, with_images=False)
        else Task.SEMANTIC
    )


def _has_class_masks(path: Path, with_images: bool = True) -> bool:
    return has_mask_folders(path, _CLASSES, with_images) or has_pair_lists(path)


def _has_instances(path: Path) -> bool:
    return has_mask_folders(path, _INSTANCES, with_images=False)


def find_splits(request: Request) -> list[Split]:
    root, options, as_objects = request.path, request.options, request.task.has_objects
    has_classes = _has_class_masks(root, with_images=False)
    # Whether the masks to read lie in a folder that is named for instances, such as SegmentationObject.
    if options.masks:
        in_own_folder = numbers_instances(Path(options.masks)) and _has_instances(root)
    else:
        in_own_folder = _has_instances(root) and (as_objects or not has_classes)
    parts = find_folder_splits(root, request.images, MaskSearch(in_own_folder, options.masks), request.report)
    class_parts = []
    if in_own_folder and has_classes:  # These masks only give the objects their classes.
        class_parts = find_folder_splits(root, request.images, _CLASSES, Report())
    _check_chosen(options.masks, parts, root)
    tables = [_table_file(part, parts, request) for part in parts]
    texts = [file.read_bytes() if file else None for file in tables]

    @cache
    def decide(table_text: bytes | None) -> tuple[SplitReaders, Report]:
        """What the masks mean is decided once for all splits whose tables say the same."""
        sharing = [part for part, text in zip(parts, texts) if text == table_text]
        file, decisions = tables[texts.index(table_text)], Report()
        if in_own_folder or as_objects:
            return _instance_readers(request, sharing, class_parts, file, decisions), decisions
        return _class_readers(sharing, file, options, decisions), decisions

    def read(part: FolderSplit, file: Path | None, report: Report) -> Listing:
        readers, decisions = decide(texts[tables.index(file)])
        items = _items(part, readers, report)
        if file:
            _warn_of_table_choice(file, root, report)
        for warning in (*decisions.warnings, *part.report.warnings):
            report.warn(warning)
        return Listing(readers.categories, items, readers.ignore)

    return [
        Split("" if part.name == "default" else part.name, part.origin, partial(read, part, file))
        for part, file in zip(parts, tables)
    ]


def _check_chosen(name: str | None, parts: Sequence[FolderSplit], root: Path) -> None:
    """Refuse an option `masks` that names no folder or suffix of the masks that were found."""
    masks = (mask for part in parts for mask in part.mask_files())
    if name and not any(name.strip("/") in mask.as_posix().removeprefix(root.as_posix()) for mask in masks):
        raise UsageError(
            f"{root} has no masks in a folder '{name}' or with that suffix", "Correct the option 'masks'."
        )


def _table_file(part: FolderSplit, parts: Sequence[FolderSplit], request: Request) -> Path | None:
    """The split's own table, or else the dataset's, another split's, or the one a folder up."""
    root, chosen = request.path, request.options.classes

    def around(split: FolderSplit) -> list[Path]:
        folders = (split.masks.parent, split.masks) if split.masks else ()
        return [at for at in folders if root in (at, *at.parents)]

    batches = _tables_of_batches([part], root)
    if len(batches) > 1:
        return _agreed(batches)
    own = [at for at in around(part) if is_split(at.name) or at.name == part.name]
    near = find_table(*own, root, *around(part), *(at for other in parts for at in around(other)))
    near = near or _agreed(batches or _tables_of_batches(parts, root))
    above = None if near else find_table(root.parent)
    if above and chosen and not is_split(root.name):  # A table up there may be another dataset's.
        return above if set(read_table(above).names) >= set(chosen) else None
    return near or above


def _tables_of_batches(parts: Sequence[FolderSplit], root: Path) -> list[Path]:
    """The tables that lie with the masks of each batch, as in train/<batch>/classes.txt."""
    folders = {mask.parent for part in parts for mask in part.mask_files()}
    places = sorted({at for folder in folders for at in (folder, folder.parent) if root in at.parents})
    shared = {at for part in parts if part.masks for at in (part.masks, part.masks.parent)}
    return list(filter(None, (find_table(at) for at in places if at not in shared)))


def _agreed(files: Sequence[Path]) -> Path | None:
    """The first of some tables that must give the same names, values and colors."""
    tables = [read_table(file) for file in files]
    for file, table in zip(files, tables):
        if table != tables[0]:
            raise DataError(
                f"{files[0]} and {file} list different classes or colors", "Convert each batch by itself."
            )
    return files[0] if files else None


def _warn_of_table_choice(file: Path, root: Path, report: Report) -> None:
    """Warn if the class table lies outside the dataset, or a second one beside it gives other values."""
    if file.parent == root.parent and not is_split(root.name):
        report.warn(f"the class table is {file}, one folder above the dataset.")
    other = find_table(file.parent, names=[name for name in TABLE_FILES if name != file.name.lower()])
    if other is None:
        return
    try:
        used, unused = (
            {category.name: category.source_id for category in read_table(at).categories}
            for at in (file, other)
        )
    except DataError:  # The second file need not be a table at all.
        return
    if moved := [name for name, value in used.items() if unused.get(name, value) != value]:
        report.warn(
            f"the class table is {file}, but {other.name} gives '{moved[0]}' another value. Remove the wrong "
            "one."
        )


def _items(part: FolderSplit, readers: SplitReaders, report: Report) -> list[Item]:
    """A split's images, each with its label reader. A test split that has no mask at all is unlabelled."""
    paired = part.pairs()
    report_unpaired(paired.unpaired, report)
    held_back = is_test(part.name) and not paired.unpaired and not any(pair.masks for pair in paired.pairs)
    items = []
    for pair in paired.pairs:
        with report.item(part.origin, f"image {pair.key}"):
            if not pair.images:
                raise BadItem(Kind.MISSING_FILE, f"it is listed, but missing from {part.images}")
            image = only(pair.images)
            if not pair.masks and not held_back:
                where = part.masks or "a mask folder for this split"
                raise BadItem(Kind.MISSING_LABEL, f"there is no mask of this name in {where}", image)
            labels = readers.of(part, pair, image) if pair.masks else None
            size = labels.mask_size() if isinstance(labels, InstanceMask) else None
            items.append(Item(pair.key, image, pair.file_name, labels, size))
    return items


@dataclass(frozen=True)
class SplitReaders:
    """The classes of some splits. `of` gives the reader for a pair and its image, or raises `BadItem`."""

    categories: Sequence[Category]
    ignore: int
    of: Callable[[FolderSplit, MaskPair, Path], LabelReader]


def _masks(parts: Sequence[FolderSplit]) -> list[Path]:
    return list(dict.fromkeys(mask for part in parts for mask in part.mask_files()))


def _class_readers(
    parts: Sequence[FolderSplit], file: Path | None, options: ConvertOptions, report: Report
) -> SplitReaders:
    """For masks that hold classes. `file` is the class table."""
    if folders := find_class_folders(parts, file, options, report):

        def of_folders(part: FolderSplit, pair: MaskPair, image: Path) -> ClassMasks:
            labels = [folders.label_of[folder_of(mask, part)] for mask in pair.masks]
            return ClassMasks(pair.masks, labels, folders.rest, image, folders.decoder)

        return SplitReaders(folders.table.categories, folders.table.ignore, of_folders)
    is_voc = any(part.masks and part.masks.name in VOC_FOLDERS for part in parts)
    table, decoder = choose_meaning(file, _masks(parts), is_voc, options, report)
    if not (file or options.classes) and len(table.categories) == 2 and table.values[255] == 1:
        hint_at_class_folders(parts, report)
    lean = replace(table, categories=())  # Each image's reader is pickled with it.

    def of(part: FolderSplit, pair: MaskPair, image: Path) -> MaskLabels:
        return MaskLabels([only(pair.masks)], image, lean, decoder)

    return SplitReaders(table.categories, table.ignore, of)


def _instance_readers(
    request: Request,
    parts: Sequence[FolderSplit],
    class_parts: Sequence[FolderSplit],
    file: Path | None,
    report: Report,
) -> SplitReaders:
    """For masks that number objects. Their classes come from `class_parts`, from VOC's XML, or are one."""
    masks, options, as_objects = _masks(parts), request.options, request.task.has_objects
    decoder = choose_decoder(masks, None, options, report)
    xml = folder_named(request.path, voc.XML_FOLDER)
    xml_files = {
        pair.key: xml / f"{pair.key}.xml"
        for part in parts
        for pair in part.pairs().pairs
        if xml and pair.masks
    }
    known: SplitReaders | ClassTable
    has_classes = bool(class_parts) or any(path.is_file() for path in xml_files.values())
    if class_parts:
        known, classes = _from_class_masks(class_parts, file, options, report)
    elif has_classes:
        known, classes = _from_xml(xml_files, file, report)
    else:
        known, classes = _one_class(file, options, report), lambda part, pair, image: None
    void = None
    if survey(masks, decoder.by_color, MaskValues.exceed).is_black_and_white:
        decoder = replace(decoder, cut=True)
        if as_objects:
            report.warn("the masks are black and white, so all that is white in an image is one object.")
    elif not options.mask_white:
        void = settle_white(masks, decoder.by_color, has_classes, report)
    background = _background(known.categories)

    def of(part: FolderSplit, pair: MaskPair, image: Path) -> InstanceMask:
        mask, ignore = only(pair.masks), None if as_objects else known.ignore
        return InstanceMask(
            mask, image, decoder, classes(part, pair, image), options.mask_white, background, ignore, void
        )

    things = [
        replace(category, thing=True)
        for label, category in enumerate(known.categories)
        if label != background
    ]
    return SplitReaders(things if as_objects else known.categories, known.ignore, of)


def _background(categories: Sequence[Category]) -> int | None:
    """The label of the class that is named as a background, or else of a first class with the value 0."""
    named = (label for label, category in enumerate(categories) if is_background(category.name))
    return next(named, 0 if categories[0].source_id == 0 else None)


def _from_class_masks(
    parts: Sequence[FolderSplit], file: Path | None, options: ConvertOptions, report: Report
) -> tuple[SplitReaders, _ObjectClasses]:
    readers = _class_readers(parts, file, options, report)
    pairs = {
        (part.name, pair.key): (part, pair) for part in parts for pair in part.pairs().pairs if pair.masks
    }

    def classes(part: FolderSplit, pair: MaskPair, image: Path) -> FromClassMask:
        if (part.name, pair.key) not in pairs:
            raise BadItem(Kind.MISSING_LABEL, f"{parts[0].masks} has no mask of its objects' classes", image)
        reader = readers.of(*pairs[part.name, pair.key], image)
        return FromClassMask(reader, _background(readers.categories), readers.ignore)

    return readers, classes


def _from_xml(
    files: Mapping[str, Path], file: Path | None, report: Report
) -> tuple[ClassTable, _ObjectClasses]:
    if file:
        table = read_table(file, report)
        table = table if any(map(is_background, table.names)) else table.with_background()
    else:
        names: set[str] = set()
        for path in files.values():
            with suppress(BadItem):  # The file is reported when its turn comes to be converted.
                names.update(name for name, _ in voc.read_objects(path))
        own = [BACKGROUND, *sorted(names - {BACKGROUND})]
        table = ClassTable.of(numbered(VOC_CLASSES if names <= set(VOC_CLASSES) else own), "the XML files")
    label_of = {name: label for label, name in enumerate(table.names)}
    return table, lambda part, pair, image: FromXml(files[pair.key], label_of)


def _one_class(file: Path | None, options: ConvertOptions, report: Report) -> ClassTable:
    names = read_table(file).names if file else options.classes or ["object"]
    names = [name for name in names if not is_background(name)]
    if len(names) != 1:
        raise DataError(
            f"the masks number the objects, and nothing says which of the {len(names)} classes of "
            f"{file or 'the option classes'} each one has",
            "Put the masks of instances in instances/, and masks of their classes in masks/. Or name one "
            "class for all.",
        )
    if not (file or options.classes):
        report.warn("nothing names the objects' class, so it is 'object'. Name it with --classes.")
    return ClassTable.of(numbered([BACKGROUND, *names]), "the masks")
