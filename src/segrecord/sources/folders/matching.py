"""Which mask belongs to which image, by their names alone."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from segrecord.core.errors import DataError
from segrecord.sources.folders.roles import MASK_WORD
from segrecord.sources.image_search import Named, stem

Files = Mapping[Path, str]  # each with its path from its folder

_USUAL_SUFFIX = re.compile(r"[_.-](mask|label|seg|segmentation|gt|L)$", re.I)
_MASK_SUFFIX = re.compile(rf"[_. -]({MASK_WORD})$", re.I)
_FURTHER = re.compile(rf"([_. -](?:{MASK_WORD}))[_ -]?\d$", re.I)
_MASK_WORD = re.compile(rf"(?<![a-z])({MASK_WORD})(?![a-z])", re.I)
_LOSSY = (".jpg", ".jpeg")


class Pair(NamedTuple):
    """The files of one name. Unless masks come in a folder per class, there should be one of each."""

    key: str
    file_name: str
    images: Sequence[Path]
    masks: Sequence[Path]


@dataclass
class Pairs:
    """One split's pairs, in order."""

    pairs: list[Pair]
    unpaired: dict[str, list[Path]] = field(default_factory=dict)  # masks that have no image
    across_folders: bool = False  # The masks lie in subfolders that the images lack.
    warnings: list[str] = field(default_factory=list)


def match(images: Files, masks: Files, suffix: str | None) -> Pairs:
    """By path from their folders, or else by name wherever they lie. `suffix` is the option `masks`."""
    if suffix and (chosen := {path: name for path, name in masks.items() if stem(name).endswith(suffix)}):
        masks = chosen
    keys = Named(images).paths
    key_of = _keys({stem(name) for name in masks.values()}, keys)
    across = bool(masks) and not key_of
    if across:
        key_of = _keys_across_folders(masks, keys)
    # a_mask_1.png holds more of a's labels, so a_mask.png alone must not pass for them.
    others = (name for name in map(stem, masks.values()) if name not in key_of)
    key_of |= {name: key_of[first] for name in others if (first := _FURTHER.sub(r"\1", name)) in key_of}
    named = Named(masks, lambda name: key_of.get(stem(name), stem(name))).paths
    pairs = [Pair(key, images[paths[0]], paths, named.pop(key, ())) for key, paths in keys.items()]
    return Pairs(pairs, named, across and any("/" in name for name in key_of))


def _keys_across_folders(masks: Files, keys: Collection[str]) -> dict[str, str]:
    """Each folder's masks may have a suffix of their own. Images of one name in two folders get none."""
    counts = Counter(key.rpartition("/")[2] for key in keys)
    by_name = {key.rpartition("/")[2]: key for key in keys if counts[key.rpartition("/")[2]] == 1}
    folders: dict[str, set[str]] = {}
    for relative in masks.values():
        folder, _, name = stem(relative).partition("/") if "/" in relative else ("", "", stem(relative))
        folders.setdefault(folder and f"{folder}/", set()).add(name)
    key_of: dict[str, str] = {}
    for folder, names in folders.items():
        found = _keys(names, keys)
        if not found:
            bare = _keys({name.rpartition("/")[2] for name in names}, by_name)
            found = {name: by_name[bare[end]] for name in names if (end := name.rpartition("/")[2]) in bare}
        key_of |= {folder + name: key for name, key in found.items()}
    return key_of


def _keys(masks: Collection[str], images: Collection[str]) -> dict[str, str]:
    """The image of each mask that has one: a.png, a.jpg.png and a_mask.png all belong to a.jpg."""
    usual = {}
    for name in masks:
        key = next((each for each in (name, stem(name), _USUAL_SUFFIX.sub("", name)) if each in images), None)
        if key is not None:
            usual[name] = key
    if 2 * len(usual) >= min(len(masks), len(images)):
        return usual
    if suffix := _shared_suffix(masks, images):
        keys = {name: name.removesuffix(suffix) for name in masks if name.endswith(suffix)}
        return {name: key for name, key in keys.items() if key in images} | usual
    return usual or _by_cores(masks, images)


def _suffixes(masks: Iterable[str], images: Collection[str]) -> Counter[str]:
    """What follows an image's name in the masks' names. A digit or a folder would make it another name."""
    found: Counter[str] = Counter()
    for name in masks:
        ends = range(len(name) - 1, name.rfind("/") + 1, -1)
        end = next((end for end in ends if name[:end] in images and not name[end].isdigit()), None)
        if end:
            found[name[end:]] += 1
    return found


def _shared_suffix(masks: Collection[str], images: Collection[str]) -> str | None:
    found = _suffixes(masks, images)
    if not found:
        return None
    best = max(found, key=lambda suffix: (found[suffix], -len(suffix)))
    rivals = sorted(suffix for suffix in found if not suffix.endswith(best))
    if rivals and 2 * (found[best] + sum(found[suffix] for suffix in rivals)) > len(masks):
        raise DataError(
            f"the masks' names have several suffixes: {', '.join([best, *rivals[:4]])}",
            f"Choose one, as in --masks={best}. If each stands for a class, move the masks into a folder "
            "per class.",
        )
    return best if 2 * sum(name.endswith(best) for name in masks) > len(masks) else None


def _by_cores(masks: Collection[str], images: Collection[str]) -> dict[str, str]:
    """Where both have words of their own around a shared part: img_7 and mask_7, 7_sat and 7_mask."""
    for cut in (_without_last_word, _without_first_word):
        mask_words, mask_cores = cut(masks)
        image_cores = {core: name for name, core in cut(images)[1].items()}
        for keys in (image_cores, {name: name for name in images}):
            found = {name: keys[core] for name, core in mask_cores.items() if core in keys}
            if found and _MASK_WORD.search(mask_words):
                return found
    return {}


def _shared_start(names: Sequence[str]) -> str:
    first, last = min(names, default=""), max(names, default="")
    return first[: next((at for at, (one, other) in enumerate(zip(first, last)) if one != other), len(first))]


def _without_last_word(names: Collection[str]) -> tuple[str, dict[str, str]]:
    shared = _shared_start([name[::-1] for name in names])[::-1]
    found = re.search(r"(?:[_. -][a-z]+\d?)+$", shared, re.I)
    words = found[0] if found else ""
    return words, {name: name.removesuffix(words) for name in names}


def _without_first_word(names: Collection[str]) -> tuple[str, dict[str, str]]:
    shared = _shared_start([name.rpartition("/")[2] for name in names])
    found = re.match(r"[a-z]+(?:[_. -]|(?=\d|$))", shared, re.I)
    words = found[0] if found else ""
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
    extras = tuple(each for each, count in _suffixes(others, others).items() if 2 * count >= len(masks) > 0)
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
    if suffix and (chosen := {path for path, name in names.items() if name.endswith(suffix)}):
        return chosen
    named = {path for path, name in names.items() if _MASK_SUFFIX.search(name) or stem(name) != name}
    if named and len(names) <= 4 * len(named) < 4 * len(names):
        first = {names[path] for path in named}
        return {path for path, name in names.items() if _FURTHER.sub(r"\1", name) in first}
    exact = {path: name for path, name in names.items() if path.suffix.lower() not in _LOSSY}
    stems = set(names.values())
    found = _suffixes(set(exact.values()), stems)
    if found and 4 * max(found.values()) >= len(names):
        suffixed = [name for name in exact.values() if name.endswith(tuple(dict(found.most_common(5))))]
        shared = _shared_suffix(suffixed, stems)
        return {path for path, name in exact.items() if shared and name.endswith(shared)}
    photos = {name for path, name in names.items() if path not in exact}
    twins = sum(name in photos for name in exact.values())
    return set(exact) if 2 * twins > len(exact) else set()
