"""What a folder holds, to judge by its name: images, masks of classes, masks of instances, or previews."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from segrecord.formats.directories import folders_in, names_in
from segrecord.sources.named_files import LABEL_SUFFIXES, folder_named
from segrecord.sources.split_names import is_split, split_kind

VOC_FOLDERS = ("SegmentationClassPNG", "SegmentationClass", "SegmentationClassAug")
VOC_OBJECT_FOLDERS = ("SegmentationObjectPNG", "SegmentationObject")
MASK_WORD = (
    "masks?|labels?|annotations?|annot|anns?|gts?|groundtruths?|truths?|segs?|segmentations?|semantic|manual"
    "|trimaps?|targets?"
)
# A name with one of these words is that of pictures for people to look at.
PREVIEW_WORD = "vi[sz]|visuali[sz]ations?|overlays?|previews?|pred|predict(ed|ions?)?|colormaps?"
# These say so only beside other masks.
RENDERING_WORD = f"{PREVIEW_WORD}|pseudo|cutout|human|colou?r(s|ed)?|rgb"

_IMAGE_FOLDERS = ("JPEGImages", "images", "image", "imgs", "img", "img_dir")  # the best first
_IMAGE_WORD = "images?|imgs?|photos?|pictures?|frames?|rgb|inputs?|originals?"
# A known dataset's own labels, which win over any folder beside them. DRIVE's mask/ is the field of view.
_KNOWN = (*VOC_FOLDERS, *VOC_OBJECT_FOLDERS, "1st_manual", "masks_machine")
_INSTANCE_FOLDERS = (*VOC_OBJECT_FOLDERS, "PedMasks")
_DEEPEST = 6  # folders below the one for images or masks


def _words(name: str) -> list[str]:
    """The words of a name such as PNGImages, train_masks or SegNet's trainannot, in lower case."""
    name = re.sub(r"^(train|val|test)(annot)", r"\1_\2", name)
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def says(name: str, pattern: str) -> bool:
    """Whether a word of the name matches the pattern."""
    return any(re.fullmatch(pattern, word) for word in _words(name))


def says_images(name: str) -> bool:
    return says(name, _IMAGE_WORD)


def says_masks(name: str) -> bool:
    """Cityscapes' folders are left to its own source, as their ids need its mapping."""
    return not name.startswith(("gtFine", "gtCoarse")) and (says(name, MASK_WORD) or says_instances(name))


def says_instances(name: str) -> bool:
    return name.lower() in map(str.lower, _INSTANCE_FOLDERS) or says(name, "inst|instances?")


def split_of(name: str) -> str:
    """The split that a name such as train_masks or DUTS-TE speaks of, or nothing."""
    short = re.search(r"[-_]T([RE])\b", name)
    return {"R": "train", "E": "test"}[short[1]] if short else split_kind(" ".join(_words(name)))


def split_folders(folder: Path) -> list[Path]:
    return [inner for inner in folders_in(folder) if is_split(inner.name)]


def holds_images(folder: Path, depth: int = _DEEPEST) -> bool:
    below = folders_in(folder) if depth else ()
    return bool(names_in(folder, LABEL_SUFFIXES)) or any(holds_images(inner, depth - 1) for inner in below)


def image_folder(home: Path, split: str = "") -> Path | None:
    """The folder of images in `home`: of all of them, or of a split that is a part of its name."""
    if not split and (usual := folder_named(home, *_IMAGE_FOLDERS)):
        return usual
    unnamed = (at for at in folders_in(home) if not (says_masks(at.name) or says(at.name, PREVIEW_WORD)))
    others = [folder for folder in unnamed if split_of(folder.name) == split]
    named = [folder for folder in others if says_images(folder.name)]
    if split:
        named = named or [folder for folder in others if len(_words(folder.name)) == 1] or others
    elif folder_named(home, "masks", "labels"):
        named = named or others
    filled = [folder for folder in named if holds_images(folder)]
    return filled[0] if len(filled) == 1 else None


@dataclass(frozen=True)
class MaskSearch:
    """Finds the folders of one kind of mask: of classes, or of instances."""

    instances: bool = False
    name: str | None = None  # the option `masks`
    passed_over: frozenset[str] = frozenset()  # names of folders that lose to a known one in some split

    def folders(self, home: Path, split: str = "") -> list[Path]:
        """The folders in `home` that may be meant. More than one is a question for the caller."""
        if self.name and (home / self.name).is_dir() and split_of(Path(self.name).name) == split:
            return [home / self.name]
        folders = self.candidates(home, split)
        named = [folder for folder in folders if self.name and self.name in folder.name]
        known = [folder for name in _KNOWN for folder in folders if folder.name.lower() == name.lower()]
        plain = [folder for folder in folders if not says(folder.name, RENDERING_WORD)]
        return named or known[:1] or plain or folders

    def candidates(self, home: Path, split: str = "") -> list[Path]:
        some = (at for at in folders_in(home) if says_masks(at.name) and not says(at.name, PREVIEW_WORD))
        own = (at for at in some if split_of(at.name) == split and says_instances(at.name) == self.instances)
        # A folder such as lung_segmentation/ that has images/ is a whole dataset.
        parts = (at for at in own if len(_words(at.name)) == 1 or not folder_named(at, *_IMAGE_FOLDERS))
        return [folder for folder in parts if folder.name not in self.passed_over and holds_images(folder)]
