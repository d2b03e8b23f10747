"""Which mask belongs to which image. No image is opened for that.

`match` pairs files by their names: a.jpg with a.png, a.jpg.png or a_mask.png. `separate` first tells images
from masks where they share a folder. `find_lists` and `ListedFiles` follow a split's list, whose lines are
VOC's names, or the `image mask` pairs of PaddleSeg, SegNet and DeepLab.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from segrecord.core.errors import DataError
from segrecord.core.problems import Report
from segrecord.formats.directories import files_in
from segrecord.sources.masks.folder_names import MASK_WORD, is_image_folder
from segrecord.sources.named_files import LABEL_SUFFIXES, Named, split_lists, stem
from segrecord.sources.split_names import is_split, split_kind

Files = Mapping[Path, str]  # each file, and its path relative to the folder of images or masks

_USUAL_SUFFIX = re.compile(r"[_.-](mask|label|seg|segmentation|gt|L)$", re.I)
_MASK_SUFFIX = re.compile(rf"[_. -]({MASK_WORD})$", re.I)
# The ending of a further mask of one image, as in a_mask_1.
_NUMBERED_MASK = re.compile(rf"([_. -](?:{MASK_WORD}))[_ -]?\d$", re.I)
_MASK_WORD = re.compile(rf"(?<![a-z])({MASK_WORD})(?![a-z])", re.I)
_LOSSY = (".jpg", ".jpeg")

_FILE = rf".+?(?:{'|'.join(map(re.escape, LABEL_SUFFIXES))})"
_PAIR = re.compile(rf'"?({_FILE})"?[\s,;|]+"?({_FILE})"?(?:[\s,;|].*)?', re.I)
_LIST_WORD = re.compile(r"^list[-_]?|[-_]?list$", re.I)
_LIST_SUFFIXES = (".txt", ".lst", ".csv")
_SAMPLE_LINES = 20  # that tell whether a list is of pairs


class MaskPair(NamedTuple):
    """An image and its mask. More files of one name are an error, unless masks have a folder per class."""

    key: str
    file_name: str
    images: Sequence[Path]
    masks: Sequence[Path]


@dataclass
class Pairing:
    """One split's pairs, in order."""

    pairs: list[MaskPair]
    unpaired: dict[str, list[Path]] = field(default_factory=dict)  # masks that have no image
    across_folders: bool = False  # The masks lie in subfolders that the images lack.


def match(images: Files, masks: Files, suffix: str | None) -> Pairing:
    """Pairs by relative path, or else by name wherever the files lie. `suffix` is the option `masks`."""
    if suffix and (chosen := {path: name for path, name in masks.items() if stem(name).endswith(suffix)}):
        masks = chosen
    keys = Named(images).paths
    key_of = _keys({stem(name) for name in masks.values()}, keys)
    across = bool(masks) and not key_of
    if across:
        key_of = _keys_across_folders(masks, keys)
    # a_mask_1.png holds more of a's labels, so a_mask.png alone must not pass for them.
    others = (name for name in map(stem, masks.values()) if name not in key_of)
    key_of |= {name: key_of[first] for name in others if (first := _NUMBERED_MASK.sub(r"\1", name)) in key_of}
    named = Named(masks, lambda name: key_of.get(stem(name), stem(name))).paths
    pairs = [MaskPair(key, images[paths[0]], paths, named.pop(key, ())) for key, paths in keys.items()]
    return Pairing(pairs, named, across and any("/" in name for name in key_of))


def _keys_across_folders(masks: Files, keys: Collection[str]) -> dict[str, str]:
    """The image of each mask, where masks lie in subfolders that the images lack.

    Each subfolder's masks may have a suffix of their own. Images of one name in two folders get no mask.
    """
    counts = Counter(key.rpartition("/")[2] for key in keys)
    by_name = {key.rpartition("/")[2]: key for key in keys if counts[key.rpartition("/")[2]] == 1}
    folders: dict[str, set[str]] = {}
    for relative in masks.values():
        folder, _, name = stem(relative).partition("/") if "/" in relative else ("", "", stem(relative))
        folders.setdefault(folder and f"{folder}/", set()).add(name)
    key_of: dict[str, str] = {}
    for folder, names in folders.items():
        matched = _keys(names, keys)
        if not matched:
            bare = _keys({name.rpartition("/")[2] for name in names}, by_name)
            matched = {name: by_name[bare[end]] for name in names if (end := name.rpartition("/")[2]) in bare}
        key_of |= {folder + name: key for name, key in matched.items()}
    return key_of


def _keys(masks: Collection[str], images: Collection[str]) -> dict[str, str]:
    """The image of each mask that has one: a.png, a.jpg.png and a_mask.png all belong to a.jpg."""
    usual = {}
    for name in masks:
        key = next((form for form in (name, stem(name), _USUAL_SUFFIX.sub("", name)) if form in images), None)
        if key is not None:
            usual[name] = key
    if 2 * len(usual) >= min(len(masks), len(images)):
        return usual
    if suffix := _shared_suffix(masks, images):
        keys = {name: name.removesuffix(suffix) for name in masks if name.endswith(suffix)}
        return {name: key for name, key in keys.items() if key in images} | usual
    return usual or _keys_by_shared_part(masks, images)


def _suffixes(masks: Iterable[str], images: Collection[str]) -> Counter[str]:
    """Counts the suffixes by which masks' names extend an image's name, such as _P in a_P.

    A suffix does not start with a digit or span folders, since a1 is another image than a.
    """
    counts: Counter[str] = Counter()
    for name in masks:
        ends = range(len(name) - 1, name.rfind("/") + 1, -1)
        end = next((end for end in ends if name[:end] in images and not name[end].isdigit()), None)
        if end:
            counts[name[end:]] += 1
    return counts


def _shared_suffix(masks: Collection[str], images: Collection[str]) -> str | None:
    """The suffix that most masks have. Raises `DataError` if several compete."""
    counts = _suffixes(masks, images)
    if not counts:
        return None
    best = max(counts, key=lambda suffix: (counts[suffix], -len(suffix)))
    rivals = sorted(suffix for suffix in counts if not suffix.endswith(best))
    if rivals and 2 * (counts[best] + sum(counts[suffix] for suffix in rivals)) > len(masks):
        raise DataError(
            f"the masks' names have several suffixes: {', '.join([best, *rivals[:4]])}",
            f"Choose one, as in --masks={best}. If each stands for a class, move the masks into a folder "
            "per class.",
        )
    return best if 2 * sum(name.endswith(best) for name in masks) > len(masks) else None


def _keys_by_shared_part(masks: Collection[str], images: Collection[str]) -> dict[str, str]:
    """The image of each mask, where both have words of their own: img_7 and mask_7, or 7_sat and 7_mask."""
    for cut in (_without_last_word, _without_first_word):
        mask_words, mask_cores = cut(masks)
        image_cores = {core: name for name, core in cut(images)[1].items()}
        for keys in (image_cores, {name: name for name in images}):
            matched = {name: keys[core] for name, core in mask_cores.items() if core in keys}
            if matched and _MASK_WORD.search(mask_words):
                return matched
    return {}


def _shared_start(names: Sequence[str]) -> str:
    first, last = min(names, default=""), max(names, default="")
    return first[: next((at for at, (one, other) in enumerate(zip(first, last)) if one != other), len(first))]


def _without_last_word(names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The words that end all of the names, and each name without them."""
    shared = _shared_start([name[::-1] for name in names])[::-1]
    ending = re.search(r"(?:[_. -][a-z]+\d?)+$", shared, re.I)
    words = ending[0] if ending else ""
    return words, {name: name.removesuffix(words) for name in names}


def _without_first_word(names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The word that starts all of the file names, and each name without it."""
    shared = _shared_start([name.rpartition("/")[2] for name in names])
    start = re.match(r"[a-z]+(?:[_. -]|(?=\d|$))", shared, re.I)
    words = start[0] if start else ""
    parts = {name: name.rpartition("/") for name in names}
    return words, {
        name: folder + slash + end.removeprefix(words) for name, (folder, slash, end) in parts.items()
    }


def separate(files: Files, suffix: str | None = None) -> tuple[Files, Files]:
    """The images and the masks of a folder that holds both."""
    names = {path: stem(relative) for path, relative in files.items()}
    masks = _masks_among(names, suffix)
    # Other images that were made from an image, such as a_overlay.png, are neither.
    others = {name for path, name in names.items() if path not in masks}
    extras = tuple(
        ending for ending, count in _suffixes(others, others).items() if 2 * count >= len(masks) > 0
    )
    masked = {names[path] for path in masks}
    labelled = set(_keys(masked, others).values()) if extras else ()
    return (
        {
            path: relative
            for path, relative in files.items()
            if path not in masks
            and not path.name.lower().endswith(".gif")
            and (names[path] in labelled or not names[path].endswith(extras))
        },
        {path: relative for path, relative in files.items() if path in masks},
    )


def _masks_among(names: Mapping[Path, str], suffix: str | None) -> set[Path]:
    """A heuristic for which files of a mixed folder are masks. The first rule that applies decides:

    1. Those with the suffix that the user gave.
    2. Those named like a_mask or a.jpg.png, if they are at least a quarter of the files, but not all.
    3. The lossless files that extend other files' names by one suffix, if they are at least a quarter.
    4. The lossless files, if most of them have a JPEG of the same name.
    """
    if suffix and (chosen := {path for path, name in names.items() if name.endswith(suffix)}):
        return chosen
    named = {path for path, name in names.items() if _MASK_SUFFIX.search(name) or stem(name) != name}
    if named and len(names) <= 4 * len(named) < 4 * len(names):
        first = {names[path] for path in named}
        return {path for path, name in names.items() if _NUMBERED_MASK.sub(r"\1", name) in first}
    exact = {path: name for path, name in names.items() if path.suffix.lower() not in _LOSSY}
    stems = set(names.values())
    counts = _suffixes(set(exact.values()), stems)
    if counts and 4 * max(counts.values()) >= len(names):
        suffixed = [name for name in exact.values() if name.endswith(tuple(dict(counts.most_common(5))))]
        shared = _shared_suffix(suffixed, stems)
        return {path for path, name in exact.items() if shared and name.endswith(shared)}
    photos = {name for path, name in names.items() if path not in exact}
    twins = sum(name in photos for name in exact.values())
    return set(exact) if 2 * twins > len(exact) else set()


def split_name(file: Path) -> str:
    """The split that a list is named for: "train" for train_list.txt."""
    name = _LIST_WORD.sub("", file.stem)
    return name if is_split(name) else file.stem


def find_lists(root: Path, masks: Path | None = None) -> dict[Path, list[str]]:
    """The lines of each list, in the first place that has any."""
    own = [root / "ImageSets/Segmentation", root / "splits"]
    for folder in filter(None, (*own, root, root / "list", root / "lists", masks, root / "ImageSets")):
        files = [
            file
            for file in files_in(folder, _LIST_SUFFIXES)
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


def warn_of_unread_list(root: Path, report: Report) -> None:
    """For a dataset with no splits: warn if a file seems to say that some images are held out."""
    for folder in (root, root / "ImageSets/Main"):
        for file in files_in(folder, _LIST_SUFFIXES):
            if (
                is_split(split_name(file))
                and split_kind(file.stem) in ("val", "test")
                and file.stat().st_size
            ):
                report.warn(
                    f"{file} was not read as a list of images, so all images are in one split. To split "
                    f"them, list their names, one on each line, in train.txt and val.txt in {root}."
                )
                return


def has_columns(lines: Sequence[str]) -> bool:
    """Whether other columns follow each name. If any line is one word, a space is part of a name."""
    return all(len(line.split()) > 1 for line in lines)


class ListedFiles:
    """Finds the files that the lines of a list name. Their paths often start on another machine."""

    def __init__(self, root: Path, images: Path | None = None, masks: Path | None = None) -> None:
        self._root, self._images, self._masks = root, images, masks

    def names_masks(self, lines: Sequence[str]) -> bool:
        """Whether these lines are pairs whose masks are there."""
        pairs = filter(None, map(_PAIR.fullmatch, lines[:_SAMPLE_LINES]))
        return any(self._find(pair[2], self._masks) for pair in pairs)

    def pair(self, line: str, by_name: Mapping[str, MaskPair], follow: bool, columns: bool) -> MaskPair:
        """A line's image and mask. The mask is the one that the line names if `follow`, else `by_name`'s."""
        texts = _PAIR.fullmatch(line)
        image_text = texts[1] if texts else line
        candidates = (line, line.split()[0]) if columns and not texts else (image_text,)
        known = by_name.get(_name_in(candidates, by_name))
        mask = self._find(texts[2], self._masks) if texts and follow else None
        same_name = not texts or Path(stem(texts[1])).name in Path(stem(texts[2])).name
        if known and not mask and (same_name or not follow):
            return known
        image = self._find(image_text, self._images) or (known.images[0] if known else None)
        if image is None:
            return MaskPair(image_text, image_text, (), ())
        relative = self._relative(image)
        return MaskPair(stem(relative), relative, [image], [mask] if mask else ())

    def _relative(self, image: Path) -> str:
        """An image's path below the folders that all images of a split share."""
        inside = self._images and self._images in image.parents
        parts = list(image.relative_to(self._images if self._images and inside else self._root).parts)
        while len(parts) > 1 and (is_split(parts[0]) or (is_image_folder(parts[0]) and not inside)):
            parts.pop(0)
        return "/".join(parts)

    def _find(self, text: str, folder: Path | None) -> Path | None:
        """The longest tail of a path that is a file. The last folder stays, as it tells image from mask."""
        parts = [part for part in text.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        tails = [parts[start:] for start in range(max(len(parts) - 1, 1))]
        places = [(self._root, tail) for tail in tails]
        if folder and (len(parts) == 1 or self._root not in folder.parents):
            places = [*((folder, parts[start:]) for start in range(len(parts))), *places]
        return next(
            (top.joinpath(*tail) for top, tail in places if os.path.isfile(os.path.join(top, *tail))), None
        )


def _name_in(candidates: Sequence[str], names: Collection[str]) -> str:
    """The key of the first candidate that names an image, by its name or its path."""
    for text in candidates:
        parts = text.replace("\\", "/").split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            if tail in names or stem(tail) in names:
                return tail if tail in names else stem(tail)
    return candidates[0]
