"""Datasets with one annotation file for each split: where those lie, and where their images do."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from segrecord.core.files import storable
from segrecord.core.problems import Kind, Report
from segrecord.formats.directories import (
    IMAGE_SUFFIXES,
    folders_in,
    is_below,
    listing_once,
    names_in,
    natural_key,
    shared_depth,
    walk,
)
from segrecord.formats.text_files import peek
from segrecord.sources.base import Item, Request
from segrecord.sources.image_search import AMONG_COPIES, ImageFinder, among_copies
from segrecord.sources.split_names import is_split, split_kind, split_word, splits_of_folders

MOST_OPENED = 50  # A folder of thousands of other files is not worth opening one by one.

_IMAGE_FOLDERS = ("", "images", "data", "JPEGImages")

Fits = Callable[[bytes], bool]

_PEEKED = 4096
_MOST_NAMESAKES = 16  # that are compared one by one
_MOST_FILES, _MOST_FOLDERS = 5, 20  # that detection looks at, in each folder


def annotation_folders(root: Path) -> list[Path]:
    """The top, `annotations/`, and the splits' own folders."""
    return [root, *(at for at in folders_in(root) if at.name.lower() == "annotations" or is_split(at.name))]


def files_that(fits: Callable[[bytes], bool], suffix: str, path: Path) -> list[Path]:
    """The annotation files at a path whose first and last bytes fit a format."""
    if path.is_file():
        files = [path] if path.suffix.lower() == suffix else []
    else:
        files = [
            at / name for at in annotation_folders(path) for name in names_in(at, (suffix,))[:MOST_OPENED]
        ]
    return [file for file in files if fits(peek(file, 2**16))]


def name_files(request: Request, find: Callable[[Path], list[Path]]) -> list[tuple[str, Path, ImageFinder]]:
    """Each annotation file, with its split's name and the way to its images."""
    root = root_of(request.path)
    files = [request.path] if request.path.is_file() else _found_aloud(root, find)
    names = [split_name(file, root) for file in files]
    if len(files) > 1 and names.count("") == 1 and any(name.lower().startswith("train") for name in names):
        names[names.index("")] = "default"  # Only a set with no other training split is taken for one.
    return [(name, file, image_finder(file, name, request)) for name, file in zip(names, files)]


def _found_aloud(root: Path, find: Callable[[Path], list[Path]]) -> list[Path]:
    """The files of a dataset, with a warning for each that lies in a further folder and is not read."""
    with listing_once():
        files = find(root)
        inner = [file for folder in folders_in(root)[:MOST_OPENED] for file in find(folder)]
    read = annotation_folders(root)
    for file in (file for file in inner if file.parent not in read):
        logging.getLogger("segrecord").warning("%s was not read. To convert it too, give it as SRC.", file)
    return files


def root_of(path: Path) -> Path:
    """The dataset's folder, where the user may have given one of its annotation files."""
    if not path.is_file():
        return path
    return path.parent.parent if path.parent.name.lower() == "annotations" else path.parent


def split_name(file: Path, root: Path) -> str:
    if file.stem == "instances_default":
        return file.parent.name if _is_in_split_folder(file, root) and file.parent.name != "default" else ""
    if file.stem.startswith("instances_"):
        return file.stem.removeprefix("instances_")
    if _is_in_split_folder(file, root):
        return file.parent.name
    return split_word(file.stem) or (split_word(file.parent.name) if is_split(file.parent.name) else "")


def image_finder(file: Path, split: str, request: Request) -> ImageFinder:
    """Where a split has a folder of its own, a namesake in another split's must not stand in for an image."""
    root = root_of(request.path)
    top = request.images or root
    folder = "default" if split in ("", "..") or "/" in split else split  # It may come from a file's text.
    own = [top / folder, top / "images" / folder]
    if request.images is None and _is_in_split_folder(file, root):
        own.insert(0, file.parent)
    own = [each for each in own if os.path.isdir(each)]
    kind = split_kind(split)
    beside = [] if own or not kind else [*folders_in(top), *folders_in(top / "images")]
    near = [*own, *(folder for folder in beside if split_kind(folder.name) == kind), top]
    return ImageFinder(own or [top], [each / inner for each in near for inner in _IMAGE_FOLDERS])


def _is_in_split_folder(file: Path, root: Path) -> bool:
    return file.parent != root and file.parent.name.lower() != "annotations"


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
