"""Images with mask files, as in Pascal VOC and ADE20K.

    classes.txt
    images/a.jpg
    masks/a.png

`masks.layouts` or the user's patterns pair the files. This module has them surveyed, and chooses how they are
read: as classes, as a mask for each class, or as objects.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

from segrecord.core.errors import DataError, Stop, UsageError, suggest
from segrecord.core.labels import is_background
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import BACKGROUND
from segrecord.core.tasks import Task
from segrecord.formats import voc
from segrecord.formats.directories import folders_in, is_below, names_in, natural_key
from segrecord.formats.label_images import COLOR, VOC_PALETTE, WHITES
from segrecord.sources.base import Category, Item, LabelReader, Listing, Request, Split
from segrecord.sources.masks.class_tables import ClassTable, TableEntry, numbered, read_table
from segrecord.sources.masks.folder_names import VOC_FOLDERS, MaskSearch, says_instances, split_folders
from segrecord.sources.masks.instances import FromClassMask, FromXml, InstanceMasks
from segrecord.sources.masks.layouts import Layout, find_layout, find_places, first_pairs, unread_masks
from segrecord.sources.masks.lists import has_pair_lists, unread_list
from segrecord.sources.masks.pairs import MaskPair, Pairing
from segrecord.sources.masks.patterns import file_groups, groups_and_command, is_pattern, pair_files
from segrecord.sources.masks.readers import MaskDecoder, MaskLabels
from segrecord.sources.masks.rules import Evidence, describe_classes, describe_objects
from segrecord.sources.masks.survey import Survey, survey
from segrecord.sources.masks.table_choice import choose_table, in_use, stated_or_above, tables_near
from segrecord.sources.named_files import LABEL_SUFFIXES, folder_named, only, report_unpaired, some_of
from segrecord.sources.split_names import is_test

TASKS: tuple[Task, ...] = (Task.SEMANTIC, Task.INSTANCE)
LOOKS_FOR = "images/ beside masks/ or the like, masks beside their images, or lists of `image mask` pairs"

_CLASSES, _INSTANCES = MaskSearch(), MaskSearch(instances=True)
_VOC_NAME, _ADE_NAME, _ADE_CLASSES = (
    re.compile(r"20\d\d_\d{6}|\d{6}"),
    re.compile(r"ADE_(train|val)_\d{8}"),
    150,
)
_MANY_PARTS = 200  # Detection looks into fewer subfolders than this by itself.


def detect(path: Path) -> bool:
    inner = folders_in(path)
    many = len(inner) > _MANY_PARTS and all(find_places(folder, _CLASSES) for folder in inner[:3])
    return many or _has_class_masks(path) or bool(find_places(path, _INSTANCES))


def detect_labels(path: Path) -> bool:
    homes = [path, *split_folders(path)]
    folders = any(search.folders(home) for search in (_CLASSES, _INSTANCES) for home in homes)
    return folders or any(names_in(home, LABEL_SUFFIXES) for home in homes)


def default_task(path: Path) -> Task:
    only_instances = find_places(path, _INSTANCES, path, 2) and not _has_class_masks(path, path)
    return Task.INSTANCE if only_instances or first_pairs(path).per_object else Task.SEMANTIC


def _has_class_masks(path: Path, images: Path | None = None) -> bool:
    return bool(find_places(path, _CLASSES, images)) or has_pair_lists(path)


def find_splits(request: Request) -> list[Split]:
    root, options, report = request.path, request.options, request.report
    class_layout, numbers_objects = None, request.task.has_objects
    if is_pattern(options.masks) or is_pattern(request.images):
        layout = _of_patterns(request)
    else:
        of_instances = bool(find_places(root, _INSTANCES, request.images, 2))
        if of_instances and (not options.masks or says_instances(options.masks)):
            class_layout = find_layout(root, _CLASSES, request.images)
        own = says_instances(options.masks) if options.masks else numbers_objects or not class_layout
        search = MaskSearch(of_instances and own, options.masks)
        layout, numbers_objects = _of_folders(request, search), numbers_objects or search.instances
        class_layout = class_layout if search.instances else None
    _state_files(layout, request)
    near = {name: tables_near(split.homes, root) for name, split in layout.splits.items()}
    any_near = next(filter(None, near.values()), [])
    tables = {name: stated_or_above(root, files or any_near, options) for name, files in near.items()}
    texts = {name: tuple(file.read_bytes() for file in files) for name, files in tables.items()}

    @cache
    def describe(text: tuple[bytes, ...]) -> _Readers:
        """What the masks mean is decided once for all splits whose tables say the same."""
        names = [name for name in texts if texts[name] == text]
        splits = [layout.splits[name] for name in names]
        if numbers_objects:
            return _object_readers(request, splits, class_layout, tables[names[0]])
        return _class_readers(request, splits, tables[names[0]], report)

    def read(name: str, report: Report) -> Listing:
        readers = describe(texts[name])
        return Listing(
            readers.categories, _items(name, layout.splits[name], readers, request, report), readers.ignore
        )

    return [
        Split("" if name == "default" else name, split.listed_in or split.homes[0], partial(read, name))
        for name, split in layout.splits.items()
    ]


def _of_patterns(request: Request) -> Layout:
    root, images, masks = request.path, request.images, request.options.masks or ""
    if not (is_pattern(images) and is_pattern(masks)):
        raise UsageError(
            "only one of --images and --masks is a pattern", f"Give both. {groups_and_command(root)}"
        )
    splits = pair_files(root, str(images), masks)
    pairs = [pair for split in splits.values() for pair in split.pairs]
    if not any(pair.masks for pair in pairs):
        cause = f"no mask '{masks}' belongs to an image" if pairs else f"no image is '{images}'"
        raise DataError(cause, groups_and_command(root), file=root)
    for split in splits.values():
        split.homes = sorted({mask.parent for pair in split.pairs for mask in pair.masks}) or [root]
    return Layout(splits)


def _of_folders(request: Request, search: MaskSearch) -> Layout:
    root, options = request.path, request.options
    layout = find_layout(root, search, request.images)
    masks = _masks(layout.splits.values()) if layout else []
    if layout is None or not masks:
        raise DataError("no mask there has the name of an image", groups_and_command(root), file=root)
    if search.name and not any(search.name.strip("/") in str(mask).removeprefix(str(root)) for mask in masks):
        cause = f"{root} has no masks in a folder '{search.name}' or with that suffix"
        raise UsageError(cause, groups_and_command(root))
    if layout.rivals:
        fitting = [name for name in layout.rivals if _fits_table(request, replace(search, name=name))]
        if len(fitting) != 1 or search.name in fitting:
            readings = {f"--masks {shlex.quote(name)}": "these are the labels" for name in layout.rivals}
            raise Stop("it has several folders of masks", readings, file=root)
        request.report.state(
            "mask folder", f"{fitting[0]}, the only one that the class table fits", "--masks NAME"
        )
        return _of_folders(request, replace(search, name=fitting[0]))
    if not options.skip_unread and (unread := unread_masks(root, layout, search)):
        names = some_of([path.relative_to(root) for path in unread])
        cause = f"further images have masks that would not be read: {names}. List them, or convert them too"
        raise Stop(cause, {"--skip-unread": "leave them out"}, file=root)
    if not options.skip_unread and list(layout.splits) == [""] and (file := unread_list(root)):
        cause = (
            f"it seems to hold out images, but is not a list that is read. Such a val.txt in {root} would be"
        )
        raise Stop(cause, {"--skip-unread": "all images are one split"}, file=file)
    return layout


def _fits_table(request: Request, search: MaskSearch) -> bool:
    """Whether the class table has all values of some masks of this folder, and they more than one class."""
    layout = find_layout(request.path, search, request.images)
    splits = list(layout.splits.values()) if layout else []
    files = (
        stated_or_above(request.path, tables_near(splits[0].homes, request.path), request.options)
        if splits
        else []
    )
    evidence = Evidence(survey(_masks(splits), sample=64), request.options)
    table = choose_table(files, evidence, Report())
    return table is not None and len(in_use(table, evidence) or ()) > 1


def _state_files(layout: Layout, request: Request) -> None:
    root, pairs = request.path, [pair for split in layout.splits.values() for pair in split.pairs]
    images = [path for pair in pairs for path in pair.images]
    for part, files in (("images", images), ("masks", _masks(layout.splits.values()))):
        some = files[:: len(files) // 2000 + 1]
        paths = [path.parts[len(root.parts) if is_below(path, root) else -2 :] for path in some]
        groups = [pattern for pattern, _ in file_groups(paths).most_common()]
        if part == "masks" and any(split.per_object for split in layout.splits.values()):
            groups = [re.sub(r"[^/]*\{name\}[^/.]*", "*", group) for group in groups]
        text = f"{len(set(files)):,} as {', '.join(groups[:3])}{', ...' * (len(groups) > 3)}"
        request.report.state(part, text, f"--{part} PATTERN")
    if layout.left_out:
        request.report.state("left out", f"images that have no mask in any split: {some_of(layout.left_out)}")


def _masks(splits: Iterable[Pairing]) -> list[Path]:
    return list(dict.fromkeys(mask for split in splits for pair in split.pairs for mask in pair.masks))


@dataclass(frozen=True)
class _Readers:
    """What the masks of some splits mean. `of` gives a pair's reader, or raises `BadItem`."""

    categories: Sequence[Category]
    ignore: int
    survey: Survey
    decoder: MaskDecoder
    of: Callable[[MaskPair, MaskDecoder], LabelReader]


def _items(name: str, split: Pairing, readers: _Readers, request: Request, report: Report) -> list[Item]:
    """A split's images, each with its label reader. A test split that has no mask at all is unlabelled."""
    masked = sum(bool(pair.masks) for pair in split.pairs)
    report_unpaired(split.unpaired, report, masked)
    no_mask = request.options.no_mask or (
        "unlabelled" if is_test(name) and not masked and not split.unpaired else None
    )
    items = []
    for pair in split.pairs:
        with report.item(split.listed_in or split.homes[0], f"image {pair.key}"):
            if not pair.images:
                raise BadItem(Kind.MISSING_FILE, "it is listed, but missing")
            item, decoder = Item(pair.key, only(pair.images), pair.file_name, None), readers.decoder
            if pair.masks:
                item, decoder = decoder.fitted(
                    item, pair.masks[0], readers.survey.probes, request.options.exif
                )
            elif not (no_mask or pair.blank):
                remedy = (
                    "Restore it. Or say what such images are, with --no-mask empty or --no-mask unlabelled."
                )
                raise BadItem(Kind.MISSING_LABEL, "there is no mask of this name", item.image_file, remedy)
            labelled = pair.masks or pair.blank or no_mask == "empty"
            items.append(replace(item, labels=readers.of(pair, decoder) if labelled else None))
    return items


def _files(pair: MaskPair) -> Sequence[Path]:
    return pair.masks if pair.may_merge or pair.classes or not pair.masks else [only(pair.masks)]


def _class_readers(
    request: Request, splits: Sequence[Pairing], tables: Sequence[Path], report: Report
) -> _Readers:
    """For masks that hold classes, or whose paths name them."""
    evidence = Evidence(survey(_masks(splits)), request.options)
    table = choose_table(tables, evidence, report)
    if named := _classes_in_paths(request, splits, table, evidence.survey):
        table, labels = _table_of_names(named, table, report)
        _, decoder = describe_objects(
            replace(evidence, kind="objects", options=replace(request.options, mask_white="object")), report
        )
        black = replace(table, categories=(), values={0: _background(table.categories) or 0})

        def of_classes(pair: MaskPair, decoder: MaskDecoder) -> MaskLabels:
            return MaskLabels(pair.masks, black, decoder, [labels[mask] for mask in pair.masks])

        return _Readers(table.categories, table.ignore, evidence.survey, decoder, of_classes)
    table, decoder = describe_classes(replace(evidence, table=_known_table(table, evidence, report)), report)
    lean = replace(table, categories=())  # Each image's reader is pickled with it.

    def of(pair: MaskPair, decoder: MaskDecoder) -> MaskLabels:
        return MaskLabels(_files(pair), lean, decoder)

    return _Readers(table.categories, table.ignore, evidence.survey, decoder, of)


def _known_table(table: ClassTable | None, evidence: Evidence, report: Report) -> ClassTable | None:
    """The table as it is, or that of the option `classes`, or of a dataset that the masks' names show."""
    options, masks, values = evidence.options, evidence.survey.probes, evidence.survey.values["indices"]
    names = table.names if table else None if options.mask_values == "renumber" else options.classes
    if not table and names and len(names) < 2:
        raise UsageError(f"'classes' names the masks' values from 0, so list two: {BACKGROUND}, {names[0]}.")
    guess = bool(masks) and not (options.mask_values or options.class_table == "none")
    # ADE20K counts its classes from 1, unless a tool has shifted them and written 255 for ignore.
    ade = guess and all(_ADE_NAME.fullmatch(mask.stem) for mask in masks) and max(values.used) <= _ADE_CLASSES
    if ade and (not names or (len(names) == _ADE_CLASSES and not (table and table.numbered))):
        report.state("classes", "ADE20K's, by the masks' names: 0 is ignore", "--mask-values keep")
        return ClassTable.of(numbered(names or map(str, range(1, 151)), 1), "ADE20K", [TableEntry("", 0)])
    in_voc = any(folder.name in VOC_FOLDERS for mask in islice(masks, 1) for folder in mask.parents)
    if not names and guess and in_voc and all(_VOC_NAME.fullmatch(mask.stem) for mask in masks):
        report.state("classes", "Pascal VOC's, by the folders' and the masks' names", "--class-table none")
        names = voc.CLASSES
    if table or not names:
        return table
    colors = dict(zip(VOC_PALETTE.values(), VOC_PALETTE)) if in_voc and len(names) < 256 else {}
    entries = [entry._replace(color=colors.get(entry.value)) for entry in numbered(names)]
    void = [TableEntry("", 255, colors[255])] if colors else []
    named = ClassTable.of(entries, "the option 'classes'" if options.classes else "Pascal VOC", void)
    return replace(named, numbered=False, named=named.named - WHITES if void else named.named)


def _classes_in_paths(
    request: Request, splits: Sequence[Pairing], table: ClassTable | None, surveyed: Survey
) -> dict[Path, str]:
    """Each mask's class, where its path names one. The docs have the rules, under "A mask for each class"."""
    pairs = [pair for split in splits for pair in split.pairs]
    if any(pair.classes for pair in pairs) or is_pattern(request.options.masks):
        return {mask: name for pair in pairs for mask, name in zip(pair.masks, pair.classes)}
    if any(split.per_object for split in splits):  # as a/cat_1.png, a/dog_1.png
        words = {mask: re.sub(r"[_ -]*\d+$", "", mask.stem) for mask in _masks(splits)}
        names = set(words.values())
        return words if len(names) > 1 and all(re.fullmatch(r"[^\d]+", name) for name in names) else {}
    homes = {home for split in splits for home in split.homes}
    folders = {mask: next((at for at in mask.parents if at.parent in homes), None) for mask in _masks(splits)}
    if None in folders.values():
        return {}
    classes = {mask: folder.name for mask, folder in folders.items() if folder}
    stated = {name.lower() for name in (table.names if table else request.options.classes or ())} - {
        BACKGROUND
    }
    across, values = any(split.across_folders for split in splits), surveyed.values["colors"]
    if across and any(len({classes[mask] for mask in pair.masks}) > 1 for pair in pairs):
        if values.several and len(values.solid - {0, 1, *WHITES}) > 0 and not values.thin:
            places = sorted({str(at.relative_to(at.parent.parent)) for at in folders.values() if at})
            readings = {f"--masks {shlex.quote(place)}": "these are the labels" for place in places}
            raise Stop(
                "an image has several masks, and this one has several values", readings, file=values.several
            )
        return classes
    binary = values.solid <= {0, *WHITES, *([1] if across else [])} and max(values.used, default=0) < COLOR
    names = {name.lower() for name in classes.values()}
    meant = stated & names or (across and not stated and len(names) > 1)
    return classes if binary and meant and (across or not (table and table.named & WHITES)) else {}


def _table_of_names(
    classes: Mapping[Path, str], table: ClassTable | None, report: Report
) -> tuple[ClassTable, dict[Path, int]]:
    """The table, with a background for what no mask covers, and the label of each mask."""
    own = sorted(set(classes.values()), key=natural_key)
    names = table.names if table else own
    if not table or not any(map(is_background, names)):
        names = [
            next(filter(is_background, names), BACKGROUND),
            *(at for at in names if not is_background(at)),
        ]
    label_of = {name.lower(): label for label, name in enumerate(names)}
    for name in own:
        if table and name.lower() not in label_of:
            raise DataError(f"the masks' class '{name}' is not among {table.origin}", suggest(name, names))
    report.state("mask classes", f"named by their paths: {some_of(own)}", "{class} in --masks")
    return ClassTable.of(numbered(names), "the masks"), {
        at: label_of[name.lower()] for at, name in classes.items()
    }


def _background(categories: Sequence[Category]) -> int | None:
    """The label of the class that is named as a background, or else of a first class with the value 0."""
    named = (label for label, category in enumerate(categories) if is_background(category.name))
    return next(named, 0 if categories[0].source_id == 0 else None)


def _object_readers(
    request: Request, splits: Sequence[Pairing], class_layout: Layout | None, tables: Sequence[Path]
) -> _Readers:
    """For masks of objects. Their classes come from other masks, their paths or VOC's XML, or are one."""
    options, report = request.options, request.report
    evidence = Evidence(survey(_masks(splits)), options, kind="objects")
    numbers, decoder = describe_objects(evidence, report)
    classes: Callable[[MaskPair], FromClassMask | FromXml | Sequence[int]]
    known: _Readers | ClassTable
    table = None if class_layout or not tables else read_table(tables[0])
    xml = folder_named(request.path, voc.XML_FOLDER)
    xml_files = {
        pair.key: xml / f"{pair.key}.xml" for split in splits for pair in split.pairs if xml and pair.masks
    }
    if class_layout:
        known = _class_readers(request, list(class_layout.splits.values()), tables, report)
        of_image = {
            at.images[0]: at for split in class_layout.splits.values() for at in split.pairs if at.masks
        }
        classes = partial(_from_class_mask, known, of_image)
    elif any(file.is_file() for file in xml_files.values()):
        known = _table_of_xml(xml_files.values(), table)
        label_of = {name: label for label, name in enumerate(known.names)}
        classes = lambda pair: FromXml(xml_files[pair.key], label_of)  # noqa: E731
    else:
        named = _classes_in_paths(request, splits, table, evidence.survey)
        known, labels = _table_of_names(named, table, report) if named else (_one_class(table, request), {})
        classes = lambda pair: [labels.get(mask, 1) for mask in pair.masks]  # noqa: E731
    background, ignore = _background(known.categories), None if request.task.has_objects else known.ignore

    def of(pair: MaskPair, decoder: MaskDecoder) -> InstanceMasks:
        return InstanceMasks(
            _files(pair), decoder, numbers, classes(pair) if pair.masks else (), background, ignore
        )

    things = [replace(at, thing=True) for label, at in enumerate(known.categories) if label != background]
    return _Readers(
        things if ignore is None else known.categories, known.ignore, evidence.survey, decoder, of
    )


def _from_class_mask(readers: _Readers, of_image: Mapping[Path, MaskPair], pair: MaskPair) -> FromClassMask:
    if pair.images[0] not in of_image:
        raise BadItem(Kind.MISSING_LABEL, "it has no mask of its objects' classes", pair.images[0])
    reader = readers.of(of_image[pair.images[0]], readers.decoder)
    return FromClassMask(reader, _background(readers.categories), readers.ignore)


def _table_of_xml(files: Iterable[Path], table: ClassTable | None) -> ClassTable:
    if table and any(map(is_background, table.names)):
        return table
    names = set()
    for path in () if table else files:
        with suppress(BadItem):  # The file is reported when its turn comes to be converted.
            names |= {name for name, _ in voc.read_objects(path)} - {BACKGROUND}
    own = table.names if table else voc.CLASSES[1:] if names.issubset(voc.CLASSES) else sorted(names)
    return ClassTable.of(numbered([BACKGROUND, *own]), "the XML files")


def _one_class(table: ClassTable | None, request: Request) -> ClassTable:
    names = [
        name
        for name in (table.names if table else request.options.classes or ["object"])
        if not is_background(name)
    ]
    if len(names) != 1:
        raise DataError(
            f"the masks number the objects, and nothing says which of the {len(names)} classes each one has",
            "Put the masks of instances in instances/, and masks of their classes in masks/. Or name one "
            "class for all.",
        )
    request.report.state("classes", f"all objects are '{names[0]}'", "--classes NAME")
    return ClassTable.of(numbered([BACKGROUND, *names]), "the masks")
