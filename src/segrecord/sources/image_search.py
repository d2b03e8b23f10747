"""Finding a dataset's images from the names that annotations give them, and pairing files by name.

Those names are often stale: `C:\\work\\images\\1.jpg` may now be `train/1.jpg`. `ImageFinder` takes the file
whose path ends most like the name. That can be another image's file, which `reject_false_matches` notices.
"""

from __future__ import annotations

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from segrecord.core.files import storable
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats.directories import IMAGE_SUFFIXES, walk
from segrecord.sources.base import Item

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

    def _photos_of(self, match: Path, parts: list[str]) -> list[Path]:
        """The photos that make a matched PNG ambiguous, because it may be their mask.

        Where images/1.png has become images/1.jpg, the search finds masks/1.png, and this finds images/1.jpg.
        """

        def holds_images(folder: Path) -> bool:
            return folder.name.lower() in IMAGE_FOLDERS or folder in self._likely

        if (
            match.suffix.lower() != ".png"
            or parts[-2:-1] == [match.parent.name]
            or holds_images(match.parent)
        ):
            return []
        namesakes = (at for end in IMAGE_SUFFIXES for at in self._by_name.get(_fold(match.stem) + end, ()))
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


def reject_false_matches(origin: Path, items: list[Item], report: Report) -> tuple[list[Item], list[Item]]:
    """The items whose images are surely their own; and the others, which are reported as missing.

    When b/1.jpg is missing, the search finds a/1.jpg. That match is false if another entry means that file.
    """
    names: dict[object, dict[str, None]] = defaultdict(dict)
    for item in items:
        names[item.image][item.file_name] = None
    copies = in_folders_of_copies([(tuple(_parts(item.file_name)[:-1]), item.image) for item in items])
    kept, rejected = [], []
    for item in items:
        others = (name for name in names[item.image] if name != item.file_name)
        if len(names[item.image]) > 1 and not is_tail(item.file_name, Path(str(item.image))):
            nearest = f"its namesake {item.image} also matches '{next(others)}'"
        elif item.image in copies:
            nearest = f"its namesake {item.image} {AMONG_COPIES}"
        else:
            kept.append(item)
            continue
        rejected.append(item)
        with report.item(origin, f"image {item.key}"):
            report.add(Kind.MISSING_FILE, f"the image '{item.file_name}' is missing, and {nearest}")
    return kept, rejected


def in_folders_of_copies(matches: Sequence[tuple[Hashable, object]]) -> set[object]:
    """The matched files that lie in a folder of copies, such as previews, and so are not the images.

    Each match is the folder that an entry states, and the file that was found for it. If 1.jpg was found in
    JPEGImages/ although Visualization/ has a 1.jpg too, then Visualization/3.jpg is no match for 3.jpg.
    """
    groups: dict[Hashable, dict[Path, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for stated, path in matches:
        if isinstance(path, Path):
            groups[stated][path.parent].append(path)
    used = {path for _, path in matches}
    copies: set[object] = set()
    for folders in groups.values():
        some = [path for paths in list(folders.values())[:_COMPARED] for path in paths[:_COMPARED]]
        for folder, paths in folders.items():
            namesakes = (folder / (path.stem + paths[0].suffix) for path in some if path.parent != folder)
            if any(path not in used and os.path.isfile(path) for path in namesakes):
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
