"""Which mask belongs to which image. No image is opened for that.

`match` pairs files by their names: a.jpg with a.png, a.jpg.png, a_mask.png or the files in a/. `separate`
first tells images from masks where they share a folder.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from segrecord.core.errors import Stop
from segrecord.formats.directories import names_in
from segrecord.sources.masks.folder_names import MASK_WORD, PREVIEW_WORD, RENDERING_WORD, says
from segrecord.sources.named_files import LABEL_SUFFIXES, Named, stem

Files = Mapping[Path, str]  # each file, and its path relative to the folder of images or masks

_USUAL_SUFFIX = re.compile(r"[_.-](mask|label|seg|segmentation|gt|L)$", re.I)
_MASK_SUFFIX = re.compile(rf"[_. -]({MASK_WORD})$", re.I)
# The ending of a further mask of one image, as in a_mask_1.
_NUMBERED_MASK = re.compile(rf"([_. -](?:{MASK_WORD}))[_ -]?\d+$", re.I)
_LAST_WORDS = re.compile(r"(?:[_. -][a-z]+\d?){1,2}$", re.I)
_FIRST_WORD = re.compile(r"(?<![^/])[a-z]+(?:[_. -]|(?=\d))(?=[^/]*$)", re.I)
_LOSSY = (".jpg", ".jpeg")
_SAMPLE_NAMES = 200  # that tell whether a folder has masks beside its images


class MaskPair(NamedTuple):
    """An image and its masks. Several images of one name are an error."""

    key: str
    file_name: str
    images: Sequence[Path]
    masks: Sequence[Path]
    classes: Sequence[str] = ()  # of each mask, where its path names one
    may_merge: bool = False  # Several masks add up, and are not rivals.
    blank: bool = False  # Its place says that it has nothing to label.


@dataclass
class Pairing:
    """One split's pairs, in order."""

    pairs: list[MaskPair] = field(default_factory=list)
    unpaired: dict[str, list[Path]] = field(default_factory=dict)  # masks that have no image
    across_folders: bool = False  # The masks lie in subfolders that the images lack.
    per_object: bool = False  # Each image has a folder of masks.
    homes: list[Path] = field(default_factory=list)  # the folders of the masks
    listed_in: Path | None = None

    @property
    def masks(self) -> list[Path]:
        return list(dict.fromkeys(mask for pair in self.pairs for mask in pair.masks))

    def second_masks(self) -> dict[str, str]:
        """The unpaired masks that are named after an image, as a_fixed or old/a, each with what it adds."""
        keys = {pair.key for pair in self.pairs if pair.masks}
        in_folders = {name: "" for name in self.unpaired if name.partition("/")[2] in keys}
        suffixes = ((name, suffix) for name in self.unpaired for suffix in _suffixes([name], keys))
        return in_folders | {name: suffix for name, suffix in suffixes if re.search(r"[^\W\d_]", suffix)}

    def extend(self, part: Pairing, prefix: str = "") -> None:
        """Add a part's pairs, with keys such as urban/7. An image that is named as its part has no prefix."""
        for pair in part.pairs:
            start = prefix.removesuffix(f"{pair.key}/") if part.per_object else prefix
            self.pairs.append(pair._replace(key=start + pair.key, file_name=start + pair.file_name))
        self.unpaired |= {prefix + name: paths for name, paths in part.unpaired.items()}
        self.across_folders |= part.across_folders
        self.per_object |= part.per_object
        self.homes += part.homes
        self.listed_in = part.listed_in


def match(images: Files, masks: Files, suffix: str | None = None, own_folder: str = "") -> Pairing:
    """Pairs by relative path, or else by name wherever the files lie. Masks of several suffixes are a stop.

    `suffix` is the option `masks`. A lone image that is named `own_folder` has all the masks.
    """
    if suffix and (chosen := {path: name for path, name in masks.items() if stem(name).endswith(suffix)}):
        masks = chosen
    keys = Named(images).paths
    names = {stem(name) for name in masks.values()}
    names -= {name for name in names if name not in keys and _is_preview(name, keys, names)}
    keys = {key: paths for key, paths in keys.items() if key in names or not _is_preview(key, keys, ())}
    key_of = {name: key for name in names if (key := name.rpartition("/")[0]) in keys}
    if list(keys) == [own_folder] and (len(names) > 1 or not _keys(names, keys)):
        key_of = dict.fromkeys(names, own_folder)
    per_object = bool(key_of)
    key_of = key_of or _keys(names, keys)
    across = bool(names) and not key_of
    if across:
        key_of = _keys_across_folders(names, keys)
    # a_mask_1.png holds more of a's labels than a_mask.png alone.
    firsts = {name: _NUMBERED_MASK.sub(r"\1", name) for name in names - {*key_of}}
    further = {name: key_of[first] for name, first in firsts.items() if first in key_of}
    key_of, merged = key_of | further, keys if per_object else set(further.values())
    kept = {path: name for path, name in masks.items() if stem(name) in names}
    named = Named(kept, lambda name: key_of.get(stem(name), stem(name))).paths
    own = ((key, paths, named.pop(key, ())) for key, paths in keys.items())
    pairs = [MaskPair(key, images[paths[0]], paths, masks, (), key in merged) for key, paths, masks in own]
    return Pairing(pairs, named, across and any("/" in name for name in key_of), per_object)


def _is_preview(name: str, images: Collection[str], masks: Collection[str]) -> bool:
    """Whether this is a picture of an image's labels: a_overlay, colormaps/a, or a_pseudo beside a."""
    ending, (folder, _, inner) = re.search(r"[_. -]([a-z]+)$", name, re.I), name.partition("/")
    readings = [(ending[1], name[: ending.start()])] if ending else []
    return any(
        rest in images and says(word, RENDERING_WORD if rest in masks else PREVIEW_WORD)
        for word, rest in (*readings, (folder, inner))
    )


def _keys_across_folders(masks: Collection[str], keys: Collection[str]) -> dict[str, str]:
    """The image of each mask, where masks lie in subfolders that the images lack.

    Each subfolder's masks may have a suffix of their own. Images of one name in two folders get no mask.
    """
    counts = Counter(key.rpartition("/")[2] for key in keys)
    by_name = {key.rpartition("/")[2]: key for key in keys if counts[key.rpartition("/")[2]] == 1}
    folders: dict[str, set[str]] = {}
    for relative in masks:
        folder, _, name = relative.partition("/") if "/" in relative else ("", "", relative)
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
    """The suffix that most masks have. It is a stop if several compete."""
    counts = _suffixes(masks, images)
    if not counts:
        return None
    best = max(counts, key=lambda suffix: (counts[suffix], -len(suffix)))
    rivals = sorted(suffix for suffix in counts if not suffix.endswith(best))
    if rivals and 2 * (counts[best] + sum(counts[suffix] for suffix in rivals)) > len(masks):
        readings = {f"--masks={suffix}": "these are the masks" for suffix in (best, *rivals[:4])}
        cause = "the masks' names have several suffixes. If each is a class, give patterns such as"
        raise Stop(f"{cause} --images 'a/{{n}}.jpg' --masks 'b/{{n}}_{{class}}.png'", readings)
    return best if 2 * sum(name.endswith(best) for name in masks) > len(masks) else None


def _keys_by_shared_part(masks: Collection[str], images: Collection[str]) -> dict[str, str]:
    """The image of each mask, where both have words of their own: img_7 and mask_7, or 7_sat and 7_mask."""
    for place in (_LAST_WORDS, _FIRST_WORD):
        mask_words, mask_cores = _cores(masks, place)
        for keys in (_cores(images, place)[1], {name: name for name in images}):
            matched = {name: keys[core] for core, name in mask_cores.items() if core in keys}
            if matched and says(mask_words, MASK_WORD):
                return matched
    return {}


def _cores(names: Collection[str], place: re.Pattern[str]) -> tuple[str, dict[str, str]]:
    """The words that all of the names have in this place, and the names by what is left of them."""
    words = {"".join(place.findall(name)) for name in names}
    return (words.pop(), {place.sub("", name): name for name in names}) if len(words) == 1 else ("", {})


def separate(files: Files, suffix: str | None = None) -> tuple[Files, Files]:
    """The images and the masks of a folder that holds both."""
    names = {path: stem(relative) for path, relative in files.items()}
    masks = _masks_among(names, suffix)
    # Other images that were made from an image, such as a_overlay.png, are neither.
    others = {name for path, name in names.items() if path not in masks}
    extras = tuple(end for end, count in _suffixes(others, others).items() if 2 * count >= len(masks) > 0)
    masked = {names[path] for path in masks}
    labelled = set(_keys(masked, others).values()) if extras else ()
    rest = (path for path in files if path not in masks and path.suffix.lower() != ".gif")
    images = {at: files[at] for at in rest if names[at] in labelled or not names[at].endswith(extras)}
    return images, {path: relative for path, relative in files.items() if path in masks}


def _masks_among(names: Mapping[Path, str], suffix: str | None) -> set[Path]:
    """A heuristic for which files of a mixed folder are masks. The first rule that applies decides:

    1. Those with the suffix that the user gave.
    2. Those named like a_mask or a.jpg.png, if they are at least a quarter of the files, but not all.
    3. The lossless files that extend other files' names by one suffix, if they are at least a quarter.
    4. The PNG and GIF files, or else all lossless ones, if most have an image of the same name.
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
    exact = {path: name for path, name in exact.items() if path.suffix.lower() in (".png", ".gif")} or exact
    photos = {name for path, name in names.items() if path not in exact}
    twins = sum(name in photos for name in exact.values())
    return set(exact) if 2 * twins > len(exact) else set()


def is_mixed(folder: Path) -> bool:
    """Whether at least half of a folder's first images have a mask beside them."""
    files = {folder / name: name for name in names_in(folder, LABEL_SUFFIXES)[:_SAMPLE_NAMES]}
    try:
        paired = match(*separate(files), None)
    except Stop:  # The masks have several suffixes, which reading the folder will report.
        return True
    return 2 * sum(bool(pair.masks) for pair in paired.pairs) >= max(len(paired.pairs), 1)
