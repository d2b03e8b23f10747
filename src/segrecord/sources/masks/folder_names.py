"""What a folder holds, to judge by its name: images, masks of classes, or masks of instances."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from segrecord.core.errors import DataError
from segrecord.core.problems import Report
from segrecord.formats.directories import folders_in, names_in
from segrecord.sources.named_files import LABEL_SUFFIXES, folder_named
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
_PLAIN_MASK_FOLDERS = ("masks", "mask", "labels", "label", "annotations", "ann_dir", "ann", "gt")
_MASK_FOLDERS = (*VOC_FOLDERS, "1st_manual", *_PLAIN_MASK_FOLDERS, "masks_machine")
_INSTANCE_FOLDERS = (*VOC_OBJECT_FOLDERS, "PedMasks")
_DEEPEST = 6  # folders below the one for images or masks
_IMAGE_WORD = "images?|imgs?|photos?|pictures?|frames?|rgb|inputs?|originals?"
# A folder with one of these words holds pictures for people to look at.
_PICTURE_WORD = "vi[sz]|visuali[sz]ations?|overlays?|previews?|pred|predictions?"


def _words(name: str) -> list[str]:
    """The words of a name such as PNGImages, train_masks or SegNet's trainannot, in lower case."""
    name = re.sub(r"^(train|val|test)(annot)", r"\1_\2", name)
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _says(folder: Path, pattern: str) -> bool:
    """Whether a word of the folder's name matches the pattern."""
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
    """Whether a folder's name says that its masks number objects, as SegmentationObject does."""
    known = folder.name.lower() in map(str.lower, _INSTANCE_FOLDERS)
    return known or (_says(folder, "inst|instances?") and not _says(folder, _PICTURE_WORD))


def _is_for_masks(folder: Path) -> bool:
    if folder.name.startswith(("gtFine", "gtCoarse")):  # Cityscapes' ids need its own mapping.
        return False
    return _is_usual(folder) or _says(folder, MASK_WORD) or numbers_instances(folder)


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
    filled = [folder for folder in named if holds_images(folder)]
    return filled[0] if len(filled) == 1 else None


def is_image_folder(name: str) -> bool:
    return _says(Path(name), _IMAGE_WORD)


@dataclass(frozen=True)
class MaskSearch:
    """Finds the folders of one kind of mask: of classes, or of instances."""

    instances: bool = False
    name: str | None = None  # the option `masks`
    passed_over: frozenset[str] = frozenset()  # names of folders that lost to a better one in some split

    def candidates(self, home: Path, split: str = "") -> list[Path]:
        """The folders in `home` that may hold such masks, the best first."""
        folders = [
            folder
            for folder in folders_in(home)
            if split_of(folder) == split
            and _is_for_masks(folder)
            and numbers_instances(folder) == self.instances
            and not _says(folder, _PICTURE_WORD)
            and (_is_usual(folder) or not folder_named(folder, *_IMAGE_FOLDERS))  # not a whole dataset
            and holds_images(folder)
        ]
        return sorted(folders, key=lambda folder: (_rank(folder) is None, _rank(folder)))

    def folder(self, home: Path, split: str, report: Report) -> Path | None:
        """The folder to read. There is a warning if another could be meant."""
        if self.name and (home / self.name).is_dir() and split_of(home / self.name) == split:
            return home / self.name
        ranked = self.candidates(home, split)
        if ranked and ranked[0].name in self.passed_over:
            return None
        if self.name and (named := [folder for folder in ranked if self.name in folder.name]):
            ranked = named
        others = [folder.name for folder in ranked[1:] if folder.name not in VOC_FOLDERS + VOC_OBJECT_FOLDERS]
        if not others:
            return ranked[0] if ranked else None
        choose = f"Choose with --masks, as in --masks {others[0]}."
        if not _is_usual(ranked[0]):
            raise DataError(
                f"{home} has several folders of masks: {ranked[0].name}, {', '.join(others)}", choose
            )
        report.warn(f"the masks were read from {ranked[0]}, not from {' or '.join(others)}. {choose}")
        return ranked[0]


def _is_usual(folder: Path) -> bool:
    """Whether a folder's name leaves no doubt that it is for masks."""
    return _rank(folder) is not None


def _rank(folder: Path) -> int | None:
    names = [name.lower() for name in (*_MASK_FOLDERS, *_INSTANCE_FOLDERS)]
    return names.index(folder.name.lower()) if folder.name.lower() in names else None
