"""Lists of a split's images: VOC's names, or the `image mask` pairs of PaddleSeg, SegNet and DeepLab."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import dropwhile
from pathlib import Path

from segrecord.formats.directories import files_in
from segrecord.sources.folders.matching import Pair
from segrecord.sources.folders.roles import is_image_folder
from segrecord.sources.image_search import LABEL_SUFFIXES, split_lists, stem
from segrecord.sources.split_names import is_split, split_kind

_FILE = rf".+?(?:{'|'.join(map(re.escape, LABEL_SUFFIXES))})"
_PAIR = re.compile(rf'"?({_FILE})"?[\s,;|]+"?({_FILE})"?(?:[\s,;|].*)?', re.I)
_LIST_WORD = re.compile(r"^list[-_]?|[-_]?list$", re.I)
_SUFFIXES = (".txt", ".lst", ".csv")
_SAMPLE = 20  # lines that tell whether a list is of pairs


def split_name(file: Path) -> str:
    name = _LIST_WORD.sub("", file.stem)
    return name if is_split(name) else file.stem


def find_lists(root: Path, masks: Path | None = None) -> dict[Path, list[str]]:
    """The lines of each list, in the first place that has any."""
    own = [root / "ImageSets/Segmentation", root / "splits"]
    for folder in filter(None, (*own, root, root / "list", root / "lists", masks, root / "ImageSets")):
        files = [
            file
            for file in files_in(folder, _SUFFIXES)
            if is_split(split_name(file)) or (folder in own and file.suffix.lower() == ".txt")
        ]
        lists = {}
        for file, lines in split_lists(files).items():
            if file.suffix.lower() != ".csv":
                lists[file] = lines
            elif rows := list(dropwhile(lambda line: not _PAIR.fullmatch(line), lines)):
                # Any other table is not a list. This one may have a heading, and empty rows.
                lists[file] = [row for row in rows if any(map(str.isalnum, row))]
        if lists:
            return lists
    return {}


def unread(root: Path) -> list[str]:
    """For a dataset with no splits: a warning if a file seems to say that some images are held out."""
    return [
        f"{file} was not read as a list of images, so all images are in one split. To split them, list their "
        f"names, one on each line, in train.txt and val.txt in {root}."
        for folder in (root, root / "ImageSets/Main")
        for file in files_in(folder, _SUFFIXES)
        if is_split(split_name(file)) and split_kind(file.stem) in ("val", "test") and file.stat().st_size
    ][:1]


def has_columns(lines: Sequence[str]) -> bool:
    """Whether other columns follow each name. If any line is one word, a space is part of a name."""
    return all(len(line.split()) > 1 for line in lines)


class Locator:
    """Finds the files that lines name. Lists often start their paths on another machine."""

    def __init__(self, root: Path, images: Path | None = None, masks: Path | None = None) -> None:
        self._root, self._images, self._masks = root, images, masks

    def names_masks(self, lines: Sequence[str]) -> bool:
        """Whether these lines are pairs whose masks are there."""
        pairs = filter(None, map(_PAIR.fullmatch, lines[:_SAMPLE]))
        return any(self._find(pair[2], self._masks) for pair in pairs)

    def pair(self, line: str, by_name: Mapping[str, Pair], follow: bool, columns: bool) -> Pair:
        """A line's files. The mask that it names is taken only if `follow`; otherwise `by_name` has it."""
        texts = _PAIR.fullmatch(line)
        image_text = texts[1] if texts else line
        readings = (line, line.split()[0]) if columns and not texts else (image_text,)
        known = by_name.get(_name_in(readings, by_name))
        mask = self._find(texts[2], self._masks) if texts and follow else None
        same_name = not texts or Path(stem(texts[1])).name in Path(stem(texts[2])).name
        if known and not mask and (same_name or not follow):
            return known
        image = self._find(image_text, self._images) or (known.images[0] if known else None)
        if image is None:
            return Pair(image_text, image_text, (), ())
        relative = self._relative(image)
        return Pair(stem(relative), relative, [image], [mask] if mask else ())

    def _relative(self, image: Path) -> str:
        """Its path below the folders that all images of a split share."""
        inside = self._images and self._images in image.parents
        parts = list(image.relative_to(self._images if self._images and inside else self._root).parts)
        while len(parts) > 1 and (is_split(parts[0]) or (is_image_folder(parts[0]) and not inside)):
            parts.pop(0)
        return "/".join(parts)

    def _find(self, text: str, folder: Path | None) -> Path | None:
        """The longest end of the path that is a file. It keeps its last folder, which tells its kind."""
        parts = [part for part in text.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        tails = [parts[start:] for start in range(max(len(parts) - 1, 1))]
        places = [(self._root, tail) for tail in tails]
        if folder and (len(parts) == 1 or self._root not in folder.parents):
            places = [*((folder, parts[start:]) for start in range(len(parts))), *places]
        return next(
            (top.joinpath(*tail) for top, tail in places if os.path.isfile(os.path.join(top, *tail))), None
        )


def _name_in(readings: Sequence[str], names: Collection[str]) -> str:
    """The image that the first fitting reading of a line means, by its name or its path."""
    for text in readings:
        parts = text.replace("\\", "/").split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            if tail in names or stem(tail) in names:
                return tail if tail in names else stem(tail)
    return readings[0]
