"""Datasets with a JSON file for each image: beside it, or in a folder of their own."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from segrecord.core.problems import Kind, Report
from segrecord.sources.base import Item, Request
from segrecord.sources.common.annotation_files import root_of
from segrecord.sources.common.image_paths import AMONG_COPIES, ImageFinder, among_copies
from segrecord.sources.common.json_files import peek
from segrecord.sources.common.split_names import is_split, split_kind, splits_of_folders
from segrecord.sources.common.walking import (
    IMAGE_SUFFIXES,
    folders_in,
    is_below,
    names_in,
    natural_key,
    shared_depth,
    walk,
)
from segrecord.utils.files import storable

Fits = Callable[[bytes], bool]

_PEEKED = 4096
_MOST_NAMESAKES = 16  # that are compared one by one
_MOST_FILES, _MOST_FOLDERS = 5, 20  # that detection looks at, in each folder


def holds_sidecars(path: Path, fits: Fits, depth: int = 2) -> bool:
    """Whether this file, or some of the first JSON files near the top of this folder, fit a format."""
    if path.is_file():
        return path.suffix.lower() == ".json" and is_sidecar(path, fits)
    return any(is_sidecar(path / name, fits) for name in names_in(path, (".json",))[:_MOST_FILES]) or (
        depth > 0 and any(holds_sidecars(at, fits, depth - 1) for at in folders_in(path)[:_MOST_FOLDERS])
    )


def is_sidecar(file: Path, fits: Fits) -> bool:
    return fits(peek(file, _PEEKED))


class Sidecars:
    """The JSON files of one split, and the images that they may belong to."""

    def __init__(self, name: str, files: Sequence[Path], images: Sequence[Path], request: Request) -> None:
        self.name, self.files, self._images = name, files, images
        self._root = root_of(request.path)
        self._top = request.images or self._root
        self._beside = request.images is None
        self._depth = shared_depth(files)
        self.origin = files[0] if request.path.is_file() else Path(*files[0].parts[: self._depth])

    def key(self, file: Path) -> str:
        """A JSON file's path from the split's folder, without its ending."""
        return "/".join(file.parts[self._depth :])[: -len(".json")]

    def namesake(self, file: Path) -> Path | None:
        """The one image that has a JSON file's own name, or the one of them in the most similar folder."""
        found = self._by_stem.get(file.stem, [])
        if 1 < len(found) <= _MOST_NAMESAKES:
            folders = set(file.parts[len(self._root.parts) : -1])
            shared = [
                (at.parent == file.parent, len(folders.intersection(at.parts[len(self._top.parts) : -1])))
                for at in found
            ]
            found = [path for path, count in zip(found, shared) if count == max(shared)]
        elif len(found) > 1:  # Every video may have a 0001.jpg.
            found = self._by_stem.get(f"{file.parent.name}/{file.stem}", [])
        return found[0] if len(found) == 1 else None

    def named(self, file: Path, name: str) -> Path | None:
        """The image at a path from a JSON file's folder, if it is one of this dataset's."""
        path = Path(os.path.normpath(file.parent / name.replace("\\", "/")))
        return path if self._beside and is_below(path, self._root) and os.path.isfile(path) else None

    def search(self, name: str) -> Path:
        """The image whose path ends most like a stale one. Raises `BadItem`."""
        return self._finder.find(name)

    def without_borrowers(self, items: Sequence[Item], report: Report) -> list[Item]:
        """When two/1.jpg is missing, one/1.jpg is found. If another file means that image, it is no match."""
        counts = Counter(item.image for item in items)
        copies = among_copies([(item.key.rpartition("/")[0], item.image) for item in items])
        kept = []
        for item in items:
            file = self.origin / f"{item.key}.json"
            own = isinstance(item.image, Path) and _is_own(item.image, file)
            if own or (counts[item.image] == 1 and item.image not in copies):
                kept.append(item)
            else:
                why = AMONG_COPIES if item.image in copies else "is another file's"
                with report.item(file, f"image {item.key}"):
                    report.add(Kind.MISSING_FILE, f"its image is missing, and {item.image} {why}")
        return kept

    def unlabelled(self, items: Sequence[Item]) -> list[str]:
        """A warning, if any is due, about images that lie among the labelled ones and have no JSON file."""
        used = {item.image for item in items}
        folders = {image.parent for image in used if isinstance(image, Path)}
        stems = {file.stem for file in self.files}
        rest = [
            each
            for each in self._images
            if each not in used and each.parent in folders and each.stem not in stems
        ]
        if not rest or self.origin.is_file():
            return []
        return [
            f"{len(rest):,} images have no JSON file, such as {storable(str(rest[0]))}, and were left out."
        ]

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path in self._images:
            found.setdefault(path.stem, []).append(path)
        for paths in [paths for paths in found.values() if len(paths) > _MOST_NAMESAKES]:
            for path in paths:
                found.setdefault(f"{path.parent.name}/{path.stem}", []).append(path)
        return found

    @cached_property
    def _finder(self) -> ImageFinder:
        return ImageFinder([self._top], [], among=self._images)


def by_split(request: Request, fits: Fits) -> list[Sidecars]:
    """The files below a path, by the first of their folders that has a split's name."""
    root = root_of(request.path)
    below = list(walk(root))
    found = [request.path] if request.path.is_file() else [at for at in below if at.suffix.lower() == ".json"]
    top = request.images or root
    images = [at for at in (below if top == root else walk(top)) if at.suffix.lower() in IMAGE_SUFFIXES]
    stems = {path.stem for path in images}
    # A file that is named after an image is taken even if broken, so that reading it says what is wrong.
    found = [file for file in found if file.stem in stems or is_sidecar(file, fits)]
    files: dict[str, list[Path]] = {}
    for file, name in zip(found, _splits_of(found, root)):
        files.setdefault(name, []).append(file)
    kinds = list(map(split_kind, _splits_of(images, top)))
    splits = []
    for name, own in files.items():
        wanted = (
            "",
            split_kind(name),
        )  # A namesake in another split's folder must not stand in for an image.
        near = [image for image, kind in zip(images, kinds) if not name or kind in wanted]
        splits.append(Sidecars(name, sorted(own, key=lambda file: natural_key(str(file))), near, request))
    return splits


def _is_own(image: Path, file: Path) -> bool:
    return (image.parent.name, image.stem) == (file.parent.name, file.stem)


def _splits_of(files: Sequence[Path], root: Path) -> list[str]:
    depth = len(root.parts)
    names = splits_of_folders({file.parts[depth:-1] for file in files})
    own = root.name if is_split(root.name) else ""
    return [names[file.parts[depth:-1]] or own for file in files]
