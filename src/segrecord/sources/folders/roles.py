"""What a folder holds, to judge by its name: images, masks of classes, or masks of instances."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from segrecord.core.errors import DataError
from segrecord.formats.directories import folders_in, names_in
from segrecord.sources.image_search import LABEL_SUFFIXES, folder_named
from segrecord.sources.split_names import is_split, split_kind

SPLIT_KINDS = ("train", "val", "test")
VOC_FOLDERS = ("SegmentationClassPNG", "SegmentationClass", "SegmentationClassAug")
VOC_OBJECT_FOLDERS = ("SegmentationObjectPNG", "SegmentationObject")
MASK_WORD = (
    "masks?|labels?|annotations?|annot|anns?|gts?|groundtruths?|truths?|segs?|segmentations?|semantic|manual"
    "|trimaps?|targets?"
)

# The usual names, the best first. DRIVE's labels are in 1st_manual/, and its mask/ is the field of view.
_IMAGE_FOLDERS = ("JPEGImages", "images", "image", "imgs", "img", "img_dir")
_MASK_FOLDERS = (
    *(*VOC_FOLDERS, "1st_manual", "masks", "mask", "labels", "label", "annotations", "ann_dir", "ann", "gt"),
    "masks_machine",
)
_INSTANCE_FOLDERS = (*VOC_OBJECT_FOLDERS, "PedMasks")
_DEEPEST = 6  # folders below the one for images or masks
_IMAGE_WORD = "images?|imgs?|photos?|pictures?|frames?|rgb|inputs?|originals?"
_PICTURE_WORD = "vi[sz]|visuali[sz]ations?|overlays?|previews?|pred|predictions?"


def _words(name: str) -> list[str]:
    """Of PNGImages, train_masks or SegNet's trainannot."""
    name = re.sub(r"^(train|val|test)(annot)", r"\1_\2", name)
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _says(folder: Path, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in _words(folder.name))


def split_of(folder: Path) -> str:
    """The split that a name such as train_masks speaks of, or nothing."""
    return split_kind(" ".join(_words(folder.name)))


def split_folders(folder: Path) -> list[Path]:
    return [inner for inner in folders_in(folder) if is_split(inner.name)]


def holds_images(folder: Path, depth: int = _DEEPEST) -> bool:
    below = folders_in(folder) if depth else ()
    return bool(names_in(folder, LABEL_SUFFIXES)) or any(holds_images(inner, depth - 1) for inner in below)


def numbers_instances(folder: Path) -> bool:
    known = folder.name.lower() in map(str.lower, _INSTANCE_FOLDERS)
    return known or (_says(folder, "inst|instances?") and not _says(folder, _PICTURE_WORD))


def _is_for_masks(folder: Path) -> bool:
    if folder.name.startswith(("gtFine", "gtCoarse")):  # Cityscapes' ids need its own mapping.
        return False
    return is_usual(folder) or _says(folder, MASK_WORD) or numbers_instances(folder)


def image_folder(home: Path, split: str = "") -> Path | None:
    """The folder of images in `home`: of all of them, or of a split that is a part of its name."""
    if not split and (usual := folder_named(home, *_IMAGE_FOLDERS)):
        return usual
    others = [
        folder
        for folder in folders_in(home)
        if split_of(folder) == split and not _is_for_masks(folder) and not _says(folder, _PICTURE_WORD)
    ]
    named = [folder for folder in others if _says(folder, _IMAGE_WORD)]
    if split:
        named = named or [folder for folder in others if len(_words(folder.name)) == 1] or others
    elif folder_named(home, "masks"):
        named = named or others
    found = [folder for folder in named if holds_images(folder)]
    return found[0] if len(found) == 1 else None


def is_image_folder(name: str) -> bool:
    return _says(Path(name), _IMAGE_WORD)


@dataclass(frozen=True)
class Wanted:
    """Which masks are looked for."""

    instances: bool = False
    name: str | None = None  # the option `masks`
    passed_over: frozenset[str] = frozenset()  # names of folders that another split has better ones than

    def candidates(self, home: Path, split: str = "") -> list[Path]:
        """The folders in `home` that may hold them, the best first."""
        found = [
            folder
            for folder in folders_in(home)
            if split_of(folder) == split
            and _is_for_masks(folder)
            and numbers_instances(folder) == self.instances
            and not _says(folder, _PICTURE_WORD)
            and (is_usual(folder) or not folder_named(folder, *_IMAGE_FOLDERS))  # not a whole dataset
            and holds_images(folder)
        ]
        return sorted(found, key=lambda folder: (_rank(folder) is None, _rank(folder)))

    def folder(self, home: Path, split: str = "") -> tuple[Path | None, list[str]]:
        """The one to read, and a warning if another could be meant."""
        if self.name and (home / self.name).is_dir() and split_of(home / self.name) == split:
            return home / self.name, []
        found = self.candidates(home, split)
        if found and found[0].name in self.passed_over:
            return None, []
        if self.name and (named := [folder for folder in found if self.name in folder.name]):
            found = named
        others = [folder.name for folder in found[1:] if folder.name not in VOC_FOLDERS + VOC_OBJECT_FOLDERS]
        if not others:
            return (found[0] if found else None), []
        choose = f"Choose with --masks, as in --masks {others[0]}."
        if not is_usual(found[0]):
            raise DataError(
                f"{home} has several folders of masks: {found[0].name}, {', '.join(others)}. {choose}"
            )
        return found[0], [f"the masks were read from {found[0]}, not from {' or '.join(others)}. {choose}"]


def is_usual(folder: Path) -> bool:
    """Whether its name leaves no doubt that it is for masks."""
    return _rank(folder) is not None


def _rank(folder: Path) -> int | None:
    names = [name.lower() for name in (*_MASK_FOLDERS, *_INSTANCE_FOLDERS)]
    return names.index(folder.name.lower()) if folder.name.lower() in names else None
