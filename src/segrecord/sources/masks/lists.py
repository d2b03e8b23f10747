"""Lists of a split's images: VOC's names, or the `image mask` pairs of PaddleSeg, SegNet and DeepLab."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from segrecord.core.errors import DataError
from segrecord.formats.directories import files_in, folders_in, is_below
from segrecord.formats.file_index import FileIndex, path_parts
from segrecord.formats.text_files import peek
from segrecord.sources.masks.folder_names import says, says_images
from segrecord.sources.masks.pairs import MaskPair, Pairing
from segrecord.sources.named_files import LABEL_SUFFIXES, split_lists, stem
from segrecord.sources.split_names import is_split

Lists = dict[Path, list[str]]  # the lines of each

_FILE = rf".+?(?:{'|'.join(map(re.escape, LABEL_SUFFIXES))})"
_PAIR = re.compile(rf'"?({_FILE})"?[\s,;|]+"?({_FILE})"?(?:[\s,;|].*)?', re.I)
_LIST_WORD = re.compile(r"^list[-_]?|[-_]?(list|ids?|names|files)$", re.I)
_LIST_SUFFIXES = (".txt", ".lst", ".csv")
_SAMPLE_LINES = 20  # that tell whether a list is of pairs


def split_name(file: Path) -> str:
    """The split that a list is named for: "train" for train_list.txt."""
    name = _LIST_WORD.sub("", file.stem)
    return name if is_split(name) else file.stem


def find_lists(root: Path, masks: Path | None = None) -> Lists:
    """The lines of each list, in the first place that has any."""
    own = [root / "ImageSets/Segmentation", root / "splits"]
    for folder in filter(None, (*own, root, root / "list", root / "lists", masks, root / "ImageSets")):
        files = files_in(folder, _LIST_SUFFIXES)
        files = [at for at in files if is_split(split_name(at)) or (folder in own and at.suffix == ".txt")]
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


def unread_list(root: Path, keys: Collection[str]) -> Path | None:
    """For a dataset with no splits: a file near its top that seems to say that some images are held out."""
    folders = [root, root / "ImageSets/Main", *folders_in(root)[:_SAMPLE_LINES]]
    for file in (file for at in folders for file in files_in(at, (*_LIST_SUFFIXES, ".yaml", ".json"))):
        if says(file.stem, "val|valid|validation|test"):
            words = re.findall(r"[\w-]+", peek(file).decode(errors="replace"))
            if says(file.stem, "splits?") or any(word in keys for word in words[:_SAMPLE_LINES]):
                return file
    return None


def has_pair_lists(root: Path) -> bool:
    """Whether a list of `image mask` lines names masks that exist."""
    try:
        lines = [line for lines in find_lists(root).values() for line in lines[:_SAMPLE_LINES]]
    except DataError:  # The text files may belong to another format, and hold anything.
        return False
    index = FileIndex([root])
    return any(_find(index, pair[2], root) for pair in filter(None, map(_PAIR.fullmatch, lines)))


def follow_lists(
    root: Path, lists: Lists, whole: Pairing, images: Path | None, masks: Path | None, as_pairs: bool = False
) -> dict[str, Pairing]:
    """A split for each list. An image has the mask that it has in `whole`, or if `as_pairs`, its line's."""
    index = FileIndex([root, *([images] if images and not is_below(images, root) else [])])
    by_key = {pair.key: pair for pair in whole.pairs}

    def pair_of(line: str, has_columns: bool) -> MaskPair:
        texts = _PAIR.fullmatch(line)
        image_text = texts[1] if texts else line
        candidates = (line, line.split()[0]) if has_columns and not texts else (image_text,)
        known = by_key.get(_name_in(candidates, by_key))
        mask = _find(index, texts[2], masks or root) if texts and as_pairs else None
        same_name = not texts or Path(stem(texts[1])).name in Path(stem(texts[2])).name
        if known and not mask and (same_name or not as_pairs):
            return known
        image = _find(index, image_text, images or root) or (known.images[0] if known else None)
        if image is None:
            return MaskPair(image_text, image_text, (), ())
        inside = images and is_below(image, images)
        parts = list(image.relative_to(images if images and inside else root).parts)
        while len(parts) > 1 and (is_split(parts[0]) or (says_images(parts[0]) and not inside)):
            parts.pop(0)  # All images of the split share such a folder, so it is no part of the key.
        return MaskPair(stem("/".join(parts)), "/".join(parts), [image], [mask] if mask else ())

    splits, listed = {}, replace(whole, unpaired={}, homes=whole.homes or [masks or root])
    for file, lines in lists.items():
        has_columns = all(len(line.split()) > 1 for line in lines)  # If one is a word, a space is in a name.
        pairs = {(at.key, *at.images, *at.masks): at for at in (pair_of(line, has_columns) for line in lines)}
        splits[split_name(file)] = replace(listed, pairs=list(pairs.values()), listed_in=file)
    return splits


def _find(index: FileIndex, text: str, folder: Path) -> Path | None:
    """The file that a path means. Its last folder tells an image from its mask, so that must match."""
    above = [name.lower() for name in path_parts(text)[-2:-1]]
    matches = [exact] if (exact := index.exact(text)) else index.longest_tail(text)
    matches = [at for at in matches if ([at.parent.name.lower()] == above if above else is_below(at, folder))]
    return matches[0] if len(matches) == 1 else None


def _name_in(candidates: Sequence[str], names: Collection[str]) -> str:
    """The key of the first candidate that names an image, by its name or its path."""
    tails = ("/".join(parts[at:]) for parts in map(path_parts, candidates) for at in range(len(parts)))
    return next((name for tail in tails for name in (tail, stem(tail)) if name in names), candidates[0])
