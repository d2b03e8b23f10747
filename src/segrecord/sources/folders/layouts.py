"""Where each split's images and masks lie."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from segrecord.core.errors import DataError
from segrecord.formats.directories import files_in, folders_in, names_in
from segrecord.sources.folders import lists, voc
from segrecord.sources.folders.matching import Pairs, match, separate
from segrecord.sources.folders.roles import SPLIT_KINDS, Wanted, image_folder, split_folders, split_of
from segrecord.sources.folders.signs import has_masks_beside, has_pair_lists, is_mixed
from segrecord.sources.image_search import LABEL_SUFFIXES, folder_named, images_below, left_out, some_of
from segrecord.sources.split_names import is_split, split_kind


@dataclass(frozen=True)
class Part:
    """One split. Its files are listed when `pairs` is first called."""

    name: str
    origin: Path
    images: Path
    masks: Path | None
    pairs: Callable[[], Pairs]

    def mask_files(self) -> Iterator[Path]:
        """The masks that belong to an image."""
        return (mask for pair in self.pairs().pairs for mask in pair.masks)


def find_parts(root: Path, given: Path | None, wanted: Wanted) -> list[Part]:
    """The splits of the first layout that fits. `given` is the option `images`."""
    images = given or image_folder(root)
    if not wanted.instances and not wanted.name and has_pair_lists(root):
        return _listed(root, images, next(iter(wanted.candidates(root)), None), wanted, [], as_pairs=True)
    masks, warnings = wanted.folder(root)
    if masks and images:
        return _inside(root, images, masks, wanted, [*warnings, *_splits_beside(root, wanted)])
    for layout in (_around, _side_by_side):
        parts = layout(root, given, wanted)
        if any(part.masks for part in parts):
            return parts
    if wanted.instances or not has_masks_beside(root):
        if given:  # The dataset's own folder is that of the masks.
            return _inside(root, given, root, wanted, [])
        if masks:
            raise _no_images(root)
    if split_folders(root) and not is_mixed(root):
        return [_part(at.name, at, at, at, wanted, _strays(root)) for at in split_folders(root)]
    if lists.find_lists(root):
        return _listed(root, root, root, wanted, [])
    return [_part(_name(root), root, root, root, wanted, lists.unread(root))]


def _strays(folder: Path) -> list[str]:
    names = names_in(folder)
    return [f"images that lie in {folder} and in no split were left out: {some_of(names)}."] if names else []


def _splits_beside(root: Path, wanted: Wanted) -> list[str]:
    """A warning for split folders with masks of their own, where images/ and masks/ lie at the top."""
    return [
        f"{folder} has masks of its own, and was left out. Convert that folder too, into the same records."
        for folder in split_folders(root)
        if wanted.candidates(folder)
    ]


def _name(folder: Path) -> str:
    return folder.name if is_split(folder.name) else ""


def _no_images(folder: Path) -> DataError:
    return DataError(f"{folder} has masks but no images/ folder", "Say where the images are with --images.")


def _part(
    name: str, origin: Path, images: Path, masks: Path | None, wanted: Wanted, warnings: Sequence[str]
) -> Part:
    @cache
    def pairs() -> Pairs:
        if images == masks:
            found = _beside(images, wanted.name)
        else:
            found = match(images_below(images), images_below(masks, LABEL_SUFFIXES), wanted.name)
        return replace(found, warnings=[*warnings, *found.warnings])

    return Part(name, origin, images, masks, pairs)


def _beside(folder: Path, suffix: str | None) -> Pairs:
    files = images_below(folder, LABEL_SUFFIXES)
    images, masks = separate(files, suffix)
    others = [name for path, name in files.items() if path not in images and path not in masks]
    warning = f"files that seem to be neither images nor their masks were left out: {some_of(others)}."
    return replace(match(images, masks, suffix), warnings=[warning] if others else [])


def _same_split(parent: Path, name: str) -> Path | None:
    """The subfolder of this name, or the only one that is another spelling of it."""
    alike = [inner for inner in split_folders(parent) if split_kind(inner.name) == split_kind(name) != ""]
    return folder_named(parent, name) or (alike[0] if len(alike) == 1 and name.isalpha() else None)


def _inside(root: Path, images: Path, masks: Path, wanted: Wanted, warnings: list[str]) -> list[Part]:
    """images/train and masks/train, or one pair of folders with or without lists."""
    masks_by_split = split_folders(masks) and not names_in(masks)
    if split_folders(images) and (masks_by_split or not names_in(images)):
        warnings = [*warnings, *_strays(images)]
        return [
            _part(at.name, at, at, _same_split(masks, at.name), wanted, warnings) for at in folders_in(images)
        ]
    if masks_by_split:
        parts = [_part(at.name, at, images, at, wanted, warnings) for at in folders_in(masks)]
        return [replace(part, pairs=cache(partial(_with_masks, part, parts))) for part in parts]
    if lists.find_lists(root, masks):
        return _listed(root, images, masks, wanted, warnings)
    whole = _part(_name(root), root, images, masks, wanted, [*warnings, *lists.unread(root)])
    return [replace(whole, pairs=cache(lambda: voc.without_boxes_only(whole.pairs(), root)))]


def _with_masks(part: Part, parts: Sequence[Part]) -> Pairs:
    """Where the splits share one folder of images, each has those that it has masks for."""
    found = part.pairs()
    masked = {pair.key for each in parts for pair in each.pairs().pairs if pair.masks}
    bare = [pair.key for pair in found.pairs if pair.key not in masked]
    warnings = [f"images that no split has a mask for were left out: {some_of(bare)}."] if bare else []
    pairs = [pair for pair in found.pairs if pair.masks]
    return replace(found, pairs=pairs, warnings=[*found.warnings, *warnings])


def _side_by_side(root: Path, given: Path | None, wanted: Wanted) -> list[Part]:
    """train and train_masks, or train_images and train_labels."""
    masks = {kind: wanted.folder(root, kind) for kind in SPLIT_KINDS}
    if not any(folder for folder, _ in masks.values()):
        return []
    parts = []
    for kind, (folder, warnings) in masks.items():
        images = image_folder(given or root, kind) or (given if folder else None)
        if images:
            parts.append(_part(kind, folder or images, images, folder, wanted, warnings))
        elif folder:
            raise _no_images(root)
    return parts


def _around(root: Path, given: Path | None, wanted: Wanted) -> list[Part]:
    """train/images and train/masks, also with a level between: train/urban/images."""
    if not wanted.name:  # DRIVE's test split has only the field of view, which train has beside its labels.
        ranked = [wanted.candidates(folder) for folder in split_folders(root)]
        wanted = replace(wanted, passed_over=frozenset(at.name for found in ranked for at in found[1:]))
    parts = []
    for folder in folders_in(root):
        home = (folder_named(given, folder.name) or given) if given else folder
        part = _pair_of_folders(folder, home, bool(given), wanted)
        if part and (part.masks or is_split(folder.name)):
            parts.append(part)
        elif is_split(folder.name):
            groups = [_pair_of_folders(at, at, False, wanted) for at in folders_in(folder)]
            if found := [group for group in groups if group]:
                masks = folder if any(group.masks for group in found) else None
                parts.append(Part(folder.name, folder, folder, masks, cache(partial(_joined, found))))
    return parts


def _pair_of_folders(folder: Path, home: Path, given: bool, wanted: Wanted) -> Part | None:
    kind = split_of(folder)  # as in train/train_masks
    masks, warnings = wanted.folder(folder)
    if not masks and kind:
        masks, warnings = wanted.folder(folder, kind)
    images = image_folder(home) or (image_folder(home, kind) if kind else None)
    images = images or (home if given and masks else None)
    if masks and not images and is_split(folder.name):
        raise _no_images(folder)
    return _part(folder.name, folder, images, masks, wanted, warnings) if images else None


def _joined(groups: Sequence[Part]) -> Pairs:
    joined = Pairs([])
    for group in groups:
        found, prefix = group.pairs(), f"{group.name}/"
        joined.pairs += [
            pair._replace(key=prefix + pair.key, file_name=prefix + pair.file_name) for pair in found.pairs
        ]
        joined.unpaired |= {prefix + name: paths for name, paths in found.unpaired.items()}
        joined.warnings += found.warnings
    return joined


def _listed(
    root: Path,
    images: Path | None,
    masks: Path | None,
    wanted: Wanted,
    warnings: list[str],
    as_pairs: bool = False,
) -> list[Part]:
    """A split for each list. `as_pairs` takes the masks that its lines name, and not those in `masks`."""
    lines_of = lists.find_lists(root, masks)
    locator = lists.Locator(root, images, masks)
    extra = not wanted.instances and folder_named(root, "SegmentationClassAug")  # SBD's, for train_aug.txt

    @cache
    def whole(folder: Path | None) -> Pairs:
        try:
            return _part("", root, images, folder, wanted, []).pairs() if images else Pairs([])
        except DataError:
            if as_pairs:  # The lines choose among masks of several suffixes.
                return Pairs([])
            raise

    def masks_of(file: Path) -> Path | None:
        return extra if extra and "aug" in file.stem else masks

    @cache
    def listed(file: Path) -> Pairs:
        found = whole(masks_of(file))
        by_name = {pair.key: pair for pair in found.pairs}
        columns = lists.has_columns(lines_of[file])
        pairs = (locator.pair(line, by_name, as_pairs, columns) for line in lines_of[file])
        unique = {(pair.key, *pair.images, *pair.masks): pair for pair in pairs}
        return Pairs(list(unique.values()), across_folders=found.across_folders)

    def pairs(file: Path) -> Pairs:
        used = {mask for each in lines_of for pair in listed(each).pairs for mask in pair.masks}
        if masks and images:
            named = {pair.key: pair.masks for pair in whole(masks).pairs} | whole(masks).unpaired
            keys = {pair.key for each in lines_of for pair in listed(each).pairs}
            unlisted = [key for key, paths in named.items() if paths and not (key in keys or used & {*paths})]
        else:
            folders = {mask.parent for mask in used}
            used |= {image for each in lines_of for pair in listed(each).pairs for image in pair.images}
            unlisted = [path.stem for at in sorted(folders) for path in files_in(at) if path not in used]
        return replace(listed(file), warnings=[*warnings, *left_out(unlisted, "masks", file.parent)])

    return [
        Part(
            lists.split_name(file), file, images or root, masks_of(file) or root, cache(partial(pairs, file))
        )
        for file in lines_of
    ]
