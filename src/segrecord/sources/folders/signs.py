"""The signs by which each layout is known. They go by names, and open no image."""

from __future__ import annotations

from pathlib import Path

from segrecord.core.errors import DataError
from segrecord.formats.directories import folders_in, names_in
from segrecord.sources.folders import lists
from segrecord.sources.folders.matching import match, separate
from segrecord.sources.folders.roles import (
    SPLIT_KINDS,
    VOC_FOLDERS,
    VOC_OBJECT_FOLDERS,
    Wanted,
    holds_images,
    image_folder,
    split_folders,
    split_of,
)
from segrecord.sources.image_search import LABEL_SUFFIXES

_SAMPLE = 200  # names that tell whether a folder has masks beside its images


def has_mask_folders(root: Path, wanted: Wanted, with_images: bool = True) -> bool:
    """Whether `layouts.find_parts` finds folders of such masks; unless `with_images`, also with no images."""
    splits = split_folders(root)
    # A split's only subfolder is a wrapper, and several are groups such as train/urban and train/rural.
    groups = [inner[:3] for inner in map(folders_in, splits) if len(inner) > 1]
    homes = [root, *splits, *(folder for some in groups for folder in some)]
    places = [*((home, "") for home in homes), *((root, kind) for kind in SPLIT_KINDS)]
    for home, split in [*places, *((folder, split_of(folder)) for folder in splits)]:
        if masks := wanted.candidates(home, split):
            alone = masks[0].name in (*VOC_FOLDERS, *VOC_OBJECT_FOLDERS, "masks") and home in (root, *splits)
            if alone or not with_images or image_folder(home, split):
                return True
    return False


def has_pair_lists(root: Path) -> bool:
    try:
        return any(map(lists.Locator(root).names_masks, lists.find_lists(root).values()))
    except DataError:  # They may be another format's, and of any content.
        return False


def has_masks_beside(root: Path) -> bool:
    """In the folder itself, in its split folders, or in each of its other folders."""
    inner = folders_in(root)
    each = len(inner) > 1 and all(map(is_mixed, inner[:3]))
    return each or any(map(is_mixed, (root, *split_folders(root))))


def is_mixed(folder: Path) -> bool:
    """Whether most of its first images have a mask beside them."""
    files = {folder / name: name for name in names_in(folder, LABEL_SUFFIXES)[:_SAMPLE]}
    try:
        found = match(*separate(files), None)
    except DataError:  # It has masks with several suffixes, which reading it will say.
        return True
    return 2 * sum(bool(pair.masks) for pair in found.pairs) >= max(len(found.pairs), 1)


def holds_only_masks(root: Path) -> bool:
    """Whether a folder could be that of the masks itself, for images that lie elsewhere."""
    return bool(names_in(root, LABEL_SUFFIXES)) or any(map(holds_images, split_folders(root)))
