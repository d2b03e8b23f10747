"""Where each split's images and masks lie. The layouts are tried in this order:

    train.txt with lines `images/a.jpg masks/a.png`                  _listed
    images/[train/]a.jpg        masks/[train/]a.png                  _inside, with or without lists
    train/[urban/]images/a.jpg  train/[urban/]masks/a.png            _around
    train/a.jpg                 train_masks/a.png                    _side_by_side
    [train/]a.jpg               [train/]a_mask.png                   masks beside their images

`find_folder_splits` finds the splits. The `has_...` functions foretell its result cheaply, for detecting the
format. All go by names, and open no image.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from segrecord.core.errors import DataError
from segrecord.core.problems import Report
from segrecord.formats import voc
from segrecord.formats.directories import files_in, folders_in, names_in
from segrecord.sources.masks.folder_names import (
    SPLIT_KINDS,
    VOC_FOLDERS,
    VOC_OBJECT_FOLDERS,
    MaskSearch,
    holds_images,
    image_folder,
    split_folders,
    split_of,
)
from segrecord.sources.masks.pairs import (
    ListedFiles,
    Pairing,
    find_lists,
    has_columns,
    match,
    separate,
    split_name,
    warn_of_unread_list,
)
from segrecord.sources.named_files import LABEL_SUFFIXES, folder_named, images_below, some_of
from segrecord.sources.split_names import is_split, split_kind

_SAMPLE_NAMES = 200  # that tell whether a folder has masks beside its images


@dataclass(frozen=True)
class FolderSplit:
    """One split. Its files are listed when `pairs` is first called."""

    name: str
    origin: Path
    images: Path
    masks: Path | None
    pairs: Callable[[], Pairing]
    report: Report  # the warnings of finding and listing this split, kept until it is read

    def mask_files(self) -> Iterator[Path]:
        """The masks that belong to an image."""
        return (mask for pair in self.pairs().pairs for mask in pair.masks)


def find_folder_splits(
    root: Path, given: Path | None, search: MaskSearch, report: Report
) -> list[FolderSplit]:
    """The splits of the first layout that fits.

    `given` is the option `images`, and `report` takes the warnings that concern the whole dataset.
    """
    images = given or image_folder(root)
    if not search.instances and not search.name and has_pair_lists(root):
        return _listed(root, images, next(iter(search.candidates(root)), None), search, as_pairs=True)
    masks = search.folder(root, "", report if images else Report())  # With no images, they are not read.
    if masks and images:
        for folder in filter(search.candidates, split_folders(root)):
            advice = "Convert that folder too, into the same records."
            report.warn(f"{folder} has masks of its own, and was left out. {advice}")
        return _inside(root, images, masks, search, report)
    for layout in (_around, _side_by_side):
        parts = layout(root, given, search)
        if any(part.masks for part in parts):
            return parts
    if search.instances or not has_masks_beside(root):
        if given:  # The dataset's own folder is that of the masks.
            return _inside(root, given, root, search, report)
        if masks:
            raise _no_images(root)
    if split_folders(root) and not is_mixed(root):
        _warn_of_loose_images(root, report)
        return [_part(at.name, at, at, at, search, Report()) for at in split_folders(root)]
    if find_lists(root):
        return _listed(root, root, root, search)
    warn_of_unread_list(root, report)
    return [_part(_name(root), root, root, root, search, Report())]


def _warn_of_loose_images(folder: Path, report: Report) -> None:
    if names := names_in(folder):
        report.warn(f"images that lie in {folder} and in no split were left out: {some_of(names)}.")


def _name(folder: Path) -> str:
    return folder.name if is_split(folder.name) else ""


def _no_images(folder: Path) -> DataError:
    return DataError(f"{folder} has masks but no images/ folder", "Say where the images are with --images.")


def _part(
    name: str, origin: Path, images: Path, masks: Path | None, search: MaskSearch, report: Report
) -> FolderSplit:
    """A split of one folder of images and one of masks, which may be the same."""

    @cache
    def pairs() -> Pairing:
        if images == masks:
            return _pairs_in_mixed_folder(images, search.name, report)
        return match(images_below(images), images_below(masks, LABEL_SUFFIXES), search.name)

    return FolderSplit(name, origin, images, masks, pairs, report)


def _pairs_in_mixed_folder(folder: Path, suffix: str | None, report: Report) -> Pairing:
    files = images_below(folder, LABEL_SUFFIXES)
    images, masks = separate(files, suffix)
    if others := [name for path, name in files.items() if path not in images and path not in masks]:
        report.warn(f"files that seem to be neither images nor their masks were left out: {some_of(others)}.")
    return match(images, masks, suffix)


def _same_split(parent: Path, name: str) -> Path | None:
    """The subfolder of this name, or the only one that is another spelling of it."""
    alike = [inner for inner in split_folders(parent) if split_kind(inner.name) == split_kind(name) != ""]
    return folder_named(parent, name) or (alike[0] if len(alike) == 1 and name.isalpha() else None)


def _inside(root: Path, images: Path, masks: Path, search: MaskSearch, report: Report) -> list[FolderSplit]:
    """images/train and masks/train, or one pair of folders with or without lists."""
    masks_by_split = split_folders(masks) and not names_in(masks)
    if split_folders(images) and (masks_by_split or not names_in(images)):
        _warn_of_loose_images(images, report)
        return [
            _part(at.name, at, at, _same_split(masks, at.name), search, Report()) for at in folders_in(images)
        ]
    if masks_by_split:
        parts = [_part(at.name, at, images, at, search, Report()) for at in folders_in(masks)]
        return [replace(part, pairs=cache(partial(_with_masks, part, parts))) for part in parts]
    if find_lists(root, masks):
        return _listed(root, images, masks, search)
    warn_of_unread_list(root, report)
    whole = _part(_name(root), root, images, masks, search, Report())
    return [replace(whole, pairs=cache(partial(_without_unsegmented, whole, root)))]


def _with_masks(part: FolderSplit, parts: Sequence[FolderSplit]) -> Pairing:
    """Where the splits share one folder of images, a split has the images that it has masks for."""
    paired = part.pairs()
    masked = {pair.key for other in parts for pair in other.pairs().pairs if pair.masks}
    if bare := [pair.key for pair in paired.pairs if pair.key not in masked]:
        part.report.warn(f"images that no split has a mask for were left out: {some_of(bare)}.")
    return replace(paired, pairs=[pair for pair in paired.pairs if pair.masks])


def _without_unsegmented(part: FolderSplit, root: Path) -> Pairing:
    """Most of VOC's images have boxes and no masks. Their XML says so, and they are left out."""
    paired, xml = part.pairs(), folder_named(root, voc.XML_FOLDER)
    if xml is None or not any(pair.masks for pair in paired.pairs):
        return paired
    bare = (pair.key for pair in paired.pairs if not pair.masks)
    keys = [key for key in bare if voc.is_unsegmented(xml / f"{key}.xml")]
    if keys:
        part.report.warn(
            f"images that have no mask, and no <segmented>1 in their XML, were left out: {some_of(keys)}."
        )
    unsegmented = set(keys)
    return replace(paired, pairs=[pair for pair in paired.pairs if pair.key not in unsegmented])


def _side_by_side(root: Path, given: Path | None, search: MaskSearch) -> list[FolderSplit]:
    """train and train_masks, or train_images and train_labels."""
    reports = {kind: Report() for kind in SPLIT_KINDS}
    masks = {kind: search.folder(root, kind, reports[kind]) for kind in SPLIT_KINDS}
    if not any(masks.values()):
        return []
    parts = []
    for kind, folder in masks.items():
        images = image_folder(given or root, kind) or (given if folder else None)
        if images:
            parts.append(_part(kind, folder or images, images, folder, search, reports[kind]))
        elif folder:
            raise _no_images(root)
    return parts


def _around(root: Path, given: Path | None, search: MaskSearch) -> list[FolderSplit]:
    """train/images and train/masks, also with a level between: train/urban/images."""
    if not search.name:
        # DRIVE's mask/ is the field of view. Its train split has better labels beside it, and its test split
        # has none, so a folder that loses in one split is read in no split.
        rankings = [search.candidates(folder) for folder in split_folders(root)]
        search = replace(search, passed_over=frozenset(at.name for ranked in rankings for at in ranked[1:]))
    parts = []
    for folder in folders_in(root):
        home = (folder_named(given, folder.name) or given) if given else folder
        part = _pair_of_folders(folder, home, bool(given), search, Report())
        if part and (part.masks or is_split(folder.name)):
            parts.append(part)
        elif is_split(folder.name):
            report = Report()
            inner = (_pair_of_folders(at, at, False, search, report) for at in folders_in(folder))
            if groups := [group for group in inner if group]:
                masks = folder if any(group.masks for group in groups) else None
                parts.append(
                    FolderSplit(folder.name, folder, folder, masks, cache(partial(_joined, groups)), report)
                )
    return parts


def _pair_of_folders(
    folder: Path, home: Path, given: bool, search: MaskSearch, report: Report
) -> FolderSplit | None:
    """The masks' folder in `folder`, with the images' folder in `home`. `given`: the user named `home`."""
    kind = split_of(folder)  # as in train/train_masks
    masks = search.folder(folder, "", report) or (search.folder(folder, kind, report) if kind else None)
    images = image_folder(home) or (image_folder(home, kind) if kind else None)
    images = images or (home if given and masks else None)
    if masks and not images and is_split(folder.name):
        raise _no_images(folder)
    return _part(folder.name, folder, images, masks, search, report) if images else None


def _joined(groups: Sequence[FolderSplit]) -> Pairing:
    """The pairs of a split's groups, with keys such as urban/7."""
    joined = Pairing([])
    for group in groups:
        paired, prefix = group.pairs(), f"{group.name}/"
        joined.pairs += [
            pair._replace(key=prefix + pair.key, file_name=prefix + pair.file_name) for pair in paired.pairs
        ]
        joined.unpaired |= {prefix + name: paths for name, paths in paired.unpaired.items()}
    return joined


def _listed(
    root: Path, images: Path | None, masks: Path | None, search: MaskSearch, as_pairs: bool = False
) -> list[FolderSplit]:
    """A split for each list. `as_pairs` takes the masks that its lines name, and not those in `masks`."""
    lines_of = find_lists(root, masks)
    locator = ListedFiles(root, images, masks)
    extra = not search.instances and folder_named(root, "SegmentationClassAug")  # SBD's, for train_aug.txt

    @cache
    def whole(folder: Path | None) -> Pairing:
        try:
            return _part("", root, images, folder, search, Report()).pairs() if images else Pairing([])
        except DataError:
            if as_pairs:  # The lines choose among masks of several suffixes.
                return Pairing([])
            raise

    def masks_of(file: Path) -> Path | None:
        return extra if extra and "aug" in file.stem else masks

    @cache
    def listed(file: Path) -> Pairing:
        paired = whole(masks_of(file))
        by_name = {pair.key: pair for pair in paired.pairs}
        columns = has_columns(lines_of[file])
        pairs = (locator.pair(line, by_name, as_pairs, columns) for line in lines_of[file])
        unique = {(pair.key, *pair.images, *pair.masks): pair for pair in pairs}
        return Pairing(list(unique.values()), across_folders=paired.across_folders)

    def pairs(file: Path, report: Report) -> Pairing:
        used = {mask for other in lines_of for pair in listed(other).pairs for mask in pair.masks}
        if masks and images:
            named = {pair.key: pair.masks for pair in whole(masks).pairs} | whole(masks).unpaired
            keys = {pair.key for other in lines_of for pair in listed(other).pairs}
            unlisted = [key for key, paths in named.items() if paths and not (key in keys or used & {*paths})]
        else:
            folders = {mask.parent for mask in used}
            used |= {image for other in lines_of for pair in listed(other).pairs for image in pair.images}
            unlisted = [path.stem for at in sorted(folders) for path in files_in(at) if path not in used]
        if unlisted:
            report.warn(f"masks that no list in {file.parent} names were left out: {some_of(unlisted)}.")
        return listed(file)

    def part(file: Path, report: Report) -> FolderSplit:
        name, cached = split_name(file), cache(partial(pairs, file, report))
        return FolderSplit(name, file, images or root, masks_of(file) or root, cached, report)

    return [part(file, Report()) for file in lines_of]


def has_mask_folders(root: Path, search: MaskSearch, with_images: bool = True) -> bool:
    """Whether `find_folder_splits` would find folders of such masks. Keep the two in step.

    Unless `with_images`, masks count even if no folder of images lies beside them.
    """
    splits = split_folders(root)
    # A split's only subfolder is a wrapper, and several are groups such as train/urban and train/rural.
    groups = [inner[:3] for inner in map(folders_in, splits) if len(inner) > 1]
    homes = [root, *splits, *(folder for some in groups for folder in some)]
    places = [*((home, "") for home in homes), *((root, kind) for kind in SPLIT_KINDS)]
    for home, split in [*places, *((folder, split_of(folder)) for folder in splits)]:
        if masks := search.candidates(home, split):
            alone = masks[0].name in (*VOC_FOLDERS, *VOC_OBJECT_FOLDERS, "masks") and home in (root, *splits)
            if alone or not with_images or image_folder(home, split):
                return True
    return False


def has_pair_lists(root: Path) -> bool:
    """Whether a list of `image mask` lines names masks that exist."""
    try:
        return any(map(ListedFiles(root).names_masks, find_lists(root).values()))
    except DataError:  # The text files may belong to another format, and hold anything.
        return False


def has_masks_beside(root: Path) -> bool:
    """Whether masks lie beside their images: in the root, in a split folder, or in every subfolder."""
    inner = folders_in(root)
    in_all = len(inner) > 1 and all(map(is_mixed, inner[:3]))
    return in_all or any(map(is_mixed, (root, *split_folders(root))))


def is_mixed(folder: Path) -> bool:
    """Whether at least half of a folder's first images have a mask beside them."""
    files = {folder / name: name for name in names_in(folder, LABEL_SUFFIXES)[:_SAMPLE_NAMES]}
    try:
        paired = match(*separate(files), None)
    except DataError:  # The masks have several suffixes, which reading the folder will report.
        return True
    return 2 * sum(bool(pair.masks) for pair in paired.pairs) >= max(len(paired.pairs), 1)


def holds_only_masks(root: Path) -> bool:
    """Whether a folder could be that of the masks itself, for images that lie elsewhere."""
    return bool(names_in(root, LABEL_SUFFIXES)) or any(map(holds_images, split_folders(root)))
