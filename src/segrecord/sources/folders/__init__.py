"""Images with a mask file each, as in Pascal VOC and ADE20K."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from segrecord.core.errors import DataError, UsageError
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.sources.base import Item, Listing, Request, Split
from segrecord.sources.folders import layouts, signs
from segrecord.sources.folders.instances import InstanceMask
from segrecord.sources.folders.layouts import Part
from segrecord.sources.folders.readers import Readers, class_readers, instance_readers
from segrecord.sources.folders.roles import Wanted, numbers_instances
from segrecord.sources.image_search import only, report_unpaired
from segrecord.sources.masks.class_tables import TABLE_FILES, find_table, read_table
from segrecord.sources.split_names import is_split, is_test

TASKS: tuple[Task, ...] = (Task.SEMANTIC, Task.INSTANCE)
LOOKS_FOR = (
    "images/ beside masks/, labels/, annotations/ or instances/, with split folders inside or around them or "
    "none; JPEGImages/ beside SegmentationClass/; masks beside their images; or lists of `image mask` pairs"
)

_CLASSES, _INSTANCES = Wanted(), Wanted(instances=True)


def detect(path: Path) -> bool:
    return _has_class_masks(path) or signs.has_mask_folders(path, _INSTANCES) or signs.has_masks_beside(path)


def detect_labels(path: Path) -> bool:
    folders = (signs.has_mask_folders(path, wanted, with_images=False) for wanted in (_CLASSES, _INSTANCES))
    return any(folders) or signs.holds_only_masks(path)


def default_task(path: Path) -> Task:
    return Task.INSTANCE if _has_instances(path) and not _has_class_masks(path, False) else Task.SEMANTIC


def _has_class_masks(path: Path, with_images: bool = True) -> bool:
    return signs.has_mask_folders(path, _CLASSES, with_images) or signs.has_pair_lists(path)


def _has_instances(path: Path) -> bool:
    return signs.has_mask_folders(path, _INSTANCES, with_images=False)


def find_splits(request: Request) -> list[Split]:
    root, options, as_objects = request.path, request.options, request.task.has_objects
    has_classes = _has_class_masks(root, with_images=False)
    if options.masks:
        in_own_folder = numbers_instances(Path(options.masks)) and _has_instances(root)
    else:
        in_own_folder = _has_instances(root) and (as_objects or not has_classes)
    parts = layouts.find_parts(root, request.images, Wanted(in_own_folder, options.masks))
    class_parts = layouts.find_parts(root, request.images, _CLASSES) if in_own_folder and has_classes else []
    _check_chosen(options.masks, parts, root)
    tables = [_table_file(part, parts, request) for part in parts]

    @cache
    def readers(file: Path | None) -> Readers:
        """Splits whose tables say the same are decided together."""
        sharing = [part for part, table in zip(parts, tables) if _content(table) == _content(file)]
        if in_own_folder or as_objects:
            return instance_readers(root, sharing, class_parts, file, options, as_objects)
        return class_readers(sharing, file, options)

    first = {_content(file): file for file in reversed(tables)}
    return [
        Split(
            "" if part.name == "default" else part.name,
            part.origin,
            partial(_read, part, partial(readers, first[_content(file)]), [*_far(file, root), *_rival(file)]),
        )
        for part, file in zip(parts, tables)
    ]


def _check_chosen(name: str | None, parts: Sequence[Part], root: Path) -> None:
    masks = (mask for part in parts for mask in part.mask_files())
    if name and not any(name.strip("/") in mask.as_posix().removeprefix(root.as_posix()) for mask in masks):
        raise UsageError(
            f"{root} has no masks in a folder '{name}' or with that suffix", "Correct the option 'masks'."
        )


def _content(file: Path | None) -> bytes | None:
    return file.read_bytes() if file else None


def _table_file(part: Part, parts: Sequence[Part], request: Request) -> Path | None:
    """The split's own table, or else the dataset's, another split's, or the one a folder up."""
    root, chosen = request.path, request.options.classes

    def around(each: Part) -> list[Path]:
        return (
            [at for at in (each.masks.parent, each.masks) if root in (at, *at.parents)] if each.masks else []
        )

    batches = _tables_of_batches([part], root)
    if len(batches) > 1:
        return _agreed(batches)
    own = [at for at in around(part) if is_split(at.name) or at.name == part.name]
    near = find_table(*own, root, *around(part), *(at for each in parts for at in around(each)))
    near = near or _agreed(batches or _tables_of_batches(parts, root))
    above = None if near else find_table(root.parent)
    if above and chosen and not is_split(root.name):  # It may be another dataset's.
        return above if set(read_table(above).names) >= set(chosen) else None
    return near or above


def _tables_of_batches(parts: Sequence[Part], root: Path) -> list[Path]:
    """The tables that lie with the masks of each batch, as in train/<batch>/classes.txt."""
    folders = {mask.parent for part in parts for mask in part.mask_files()}
    places = sorted({at for folder in folders for at in (folder, folder.parent) if root in at.parents})
    shared = {at for part in parts if part.masks for at in (part.masks, part.masks.parent)}
    return list(filter(None, (find_table(at) for at in places if at not in shared)))


def _agreed(files: Sequence[Path]) -> Path | None:
    """The first of some tables that must give the same names, values and colors."""
    tables = [replace(read_table(file), origin="", warnings=(), numbered=True) for file in files]
    for file, table in zip(files, tables):
        if table != tables[0]:
            raise DataError(
                f"{files[0]} and {file} list different classes or colors", "Convert each batch by itself."
            )
    return files[0] if files else None


def _far(file: Path | None, root: Path) -> list[str]:
    above = file and file.parent == root.parent and not is_split(root.name)
    return [f"the class table is {file}, one folder above the dataset."] if above else []


def _rival(file: Path | None) -> list[str]:
    """A warning if a second table lies beside the one that is read, and has its classes in another order."""
    if file is None:
        return []
    other = find_table(file.parent, names=[name for name in TABLE_FILES if name != file.name.lower()])
    if other is None:
        return []
    try:
        used, unused = (
            {each.name: each.source_id for each in read_table(at).categories} for at in (file, other)
        )
    except DataError:
        return []
    moved = [name for name, value in used.items() if unused.get(name, value) != value]
    return [
        f"the class table is {file}, but {other.name} gives '{name}' another value. Remove the wrong one."
        for name in moved[:1]
    ]


def _read(part: Part, readers_of: Callable[[], Readers], warnings: Sequence[str], report: Report) -> Listing:
    readers, found = readers_of(), part.pairs()
    report_unpaired(found.unpaired, report)
    held_back = is_test(part.name) and not found.unpaired and not any(pair.masks for pair in found.pairs)
    items = []
    for pair in found.pairs:
        with report.item(part.origin, f"image {pair.key}"):
            if not pair.images:
                raise BadItem(Kind.MISSING_FILE, f"it is listed, but missing from {part.images}")
            image = only(pair.images)
            if not pair.masks and not held_back:
                where = part.masks or "a mask folder for this split"
                raise BadItem(Kind.MISSING_LABEL, f"there is no mask of this name in {where}", image)
            labels = readers.of(part, pair, image) if pair.masks else None
            size = labels.size() if isinstance(labels, InstanceMask) else None
            items.append(Item(pair.key, image, pair.file_name, labels, size))
    warnings = [*warnings, *readers.warnings, *found.warnings]
    return Listing(readers.categories, items, readers.ignore, warnings=warnings)
