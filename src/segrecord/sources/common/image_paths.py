"""From the file names in annotations to files inside the dataset."""

from __future__ import annotations

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from segrecord.core.problems import BadItem, Kind, Report
from segrecord.sources.base import Item
from segrecord.sources.common.walking import IMAGE_SUFFIXES, walk
from segrecord.utils.files import storable

_DEEPEST = 8  # folders that are compared to tell namesakes apart
_MOST_RANKED = 16  # More namesakes than this are ambiguous wherever they lie.
_COMPARED = 3  # folders, and images of each, that show whether another folder holds copies

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
AMONG_COPIES = "is not in the folder that the other images were taken from"


class ImageFinder:
    """Tries a name in the `likely` folders, then searches `roots` for it. It never looks anywhere else."""

    def __init__(
        self, roots: Sequence[Path], likely: Sequence[Path], among: Sequence[Path] | None = None
    ) -> None:
        """With `among`, only those files below the roots are searched."""
        self._roots, self._among = roots, among
        self._likely = [folder for folder in dict.fromkeys([*likely, *roots]) if folder.is_dir()]
        self._tails: dict[str, dict[tuple[str, ...], list[Path]]] = {}

    def find(self, *names: str) -> Path:
        """The file that the first of `names` to match anything means. Raises `BadItem`."""
        paths = [_parts(name) for name in names]
        for name, parts in zip(names, paths):
            if parts and ".." not in parts and name[0] not in "/\\":
                for folder in self._likely:
                    if os.path.isfile(os.path.join(folder, *parts)):
                        return folder.joinpath(*parts)
        for name in names:
            for parts in (_parts(name), _parts(unquote(name))):
                matches = self._closest(parts) if parts else []
                if len(matches) == 1:
                    matches = matches + self._photos_of(matches[0], parts)
                if len(matches) > 1:
                    listed = ", ".join(map(str, matches[:3]))
                    raise BadItem(Kind.AMBIGUOUS_FILE, f"'{name}' matches {len(matches)} files: {listed}")
                if matches:
                    return matches[0]
        roots = " or ".join(map(str, self._roots))
        raise BadItem(Kind.MISSING_FILE, f"the image '{names[0]}' is missing: no such file is under {roots}")

    def images(self) -> list[Path]:
        """Every image that a search may find."""
        return [
            path for name, paths in self._by_name.items() if name.endswith(IMAGE_SUFFIXES) for path in paths
        ]

    def _closest(self, parts: list[str]) -> list[Path]:
        """The files of this name whose folders agree longest with `parts`, in the likeliest place."""
        wanted = tuple(map(_fold, parts))
        tails = self._tails_of(wanted[-1])
        longest = min(len(wanted), _DEEPEST)
        paths = next((tails[wanted[-n:]] for n in range(longest, 0, -1) if wanted[-n:] in tails), [])
        if len(paths) < 2 or len(paths) > _MOST_RANKED:
            return paths

        def rank(path: Path) -> tuple[int, bool]:
            place = next(n for n, folder in enumerate(self._likely) if folder in path.parents)
            return place, path.name != parts[-1]

        best = min(map(rank, paths))
        return [path for path in paths if rank(path) == best]

    def _photos_of(self, found: Path, parts: list[str]) -> list[Path]:
        """Where images/1.png has become images/1.jpg, a search finds masks/1.png. This finds its rival."""

        def holds_images(folder: Path) -> bool:
            return folder.name.lower() in IMAGE_FOLDERS or folder in self._likely

        if (
            found.suffix.lower() != ".png"
            or parts[-2:-1] == [found.parent.name]
            or holds_images(found.parent)
        ):
            return []
        namesakes = (at for end in IMAGE_SUFFIXES for at in self._by_name.get(_fold(found.stem) + end, ()))
        return [at for at in namesakes if at.suffix.lower() != ".png" and holds_images(at.parent)]

    def _tails_of(self, name: str) -> dict[tuple[str, ...], list[Path]]:
        """The files of one name, under each ending of their paths. Every video may have a 0001.jpg."""
        paths = self._by_name.get(name, [])
        if len(paths) < 2:
            return {(name,): paths}
        if name not in self._tails:
            tails = self._tails[name] = defaultdict(list)
            for path in paths:
                folded = tuple(map(_fold, path.parts[-_DEEPEST:]))
                for start in range(len(folded)):
                    tails[folded[start:]].append(path)
        return self._tails[name]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        below = (path for root in self._roots for path in walk(root))
        for path in dict.fromkeys(below if self._among is None else self._among):
            files[_fold(path.name)].append(path)
        return files


def keyed_by_name(items: Sequence[Item]) -> list[Item]:
    """Items whose keys are their file names: without the ending, unless two differ only in that."""
    names = ["/".join(_parts(item.file_name)) for item in items]
    stems = [name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name for name in names]
    counts = Counter(stems)
    return [
        replace(item, key=stem if counts[stem] == 1 else name)
        for item, name, stem in zip(items, names, stems)
    ]


def without_borrowers(origin: Path, items: list[Item], report: Report) -> tuple[list[Item], list[Item]]:
    """The items that have their own images, and the rest.

    When b/1.jpg is missing, the search finds a/1.jpg. If another entry means that file, it is no match.
    """
    names: dict[object, dict[str, None]] = defaultdict(dict)
    for item in items:
        names[item.image][item.file_name] = None
    copies = among_copies([(tuple(_parts(item.file_name)[:-1]), item.image) for item in items])
    kept, borrowers = [], []
    for item in items:
        others = (name for name in names[item.image] if name != item.file_name)
        if len(names[item.image]) > 1 and not is_tail(item.file_name, Path(str(item.image))):
            nearest = f"its namesake {item.image} also matches '{next(others)}'"
        elif item.image in copies:
            nearest = f"its namesake {item.image} {AMONG_COPIES}"
        else:
            kept.append(item)
            continue
        borrowers.append(item)
        with report.item(origin, f"image {item.key}"):
            report.add(Kind.MISSING_FILE, f"the image '{item.file_name}' is missing, and {nearest}")
    return kept, borrowers


def among_copies(found: Sequence[tuple[Hashable, object]]) -> set[object]:
    """The files that stand in for missing images, from the folder that each was said to be in and its path.

    Visualization/3.jpg is no match if the entries beside it passed over Visualization/1.jpg for another file.
    """
    groups: dict[Hashable, dict[Path, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for stated, path in found:
        if isinstance(path, Path):
            groups[stated][path.parent].append(path)
    used = {path for _, path in found}
    copies: set[object] = set()
    for folders in groups.values():
        some = [path for paths in list(folders.values())[:_COMPARED] for path in paths[:_COMPARED]]
        for folder, paths in folders.items():
            namesakes = (folder / (each.stem + paths[0].suffix) for each in some if each.parent != folder)
            if any(each not in used and os.path.isfile(each) for each in namesakes):
                copies.update(paths)
    return copies


def is_tail(name: str, path: Path) -> bool:
    """Whether the path ends with all of the name, as opposed to its last parts only."""
    parts = [_fold(part) for part in _parts(name)]
    return parts == [_fold(part) for part in path.parts[-len(parts) :]]


def _parts(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _fold(name: str) -> str:
    """Windows ignores case, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", storable(name)).casefold()
