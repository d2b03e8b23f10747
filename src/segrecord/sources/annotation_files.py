"""Where annotation files lie, and where their images do.

COCO, CVAT and VIA have a file for each split, which `name_files` names. labelme and SA-1B have a *sidecar*,
a JSON file for each image, and `by_split` groups those.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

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
from segrecord.sources.image_search import AMONG_COPIES, ImageFinder, in_folders_of_copies
from segrecord.sources.split_names import is_split, split_kind, split_word, splits_of_folders

MOST_OPENED = 50  # A folder of thousands of other files is not worth opening one by one.

_IMAGE_FOLDERS = ("", "images", "data", "JPEGImages")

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
    if request.path.is_file():
        files = [request.path]
    else:
        with listing_once():
            files = find(root)
            _warn_of_deeper_files(root, find, request.report)
    names = [split_name(file, root) for file in files]
    if len(files) > 1 and names.count("") == 1 and any(name.lower().startswith("train") for name in names):
        names[names.index("")] = "default"  # Only a set with no other training split is taken for one.
    return [(name, file, image_finder(file, name, request)) for name, file in zip(names, files)]


def _warn_of_deeper_files(root: Path, find: Callable[[Path], list[Path]], report: Report) -> None:
    """An annotation file outside `annotation_folders`, such as batch2/annotations.xml, is not read."""
    searched = annotation_folders(root)
    for folder in folders_in(root)[:MOST_OPENED]:
        for file in find(folder):
            if file.parent not in searched:
                report.warn(f"{file} was not read. To convert it too, give it as SRC.")


def root_of(path: Path) -> Path:
    """The dataset's folder, where the user may have given one of its annotation files."""
    if not path.is_file():
        return path
    return path.parent.parent if path.parent.name.lower() == "annotations" else path.parent


def split_name(file: Path, root: Path) -> str:
    """As an annotation file's name or folder spells it, such as `train2017`. It is empty if neither does."""
    if file.stem == "instances_default":
        return file.parent.name if _is_in_split_folder(file, root) and file.parent.name != "default" else ""
    if file.stem.startswith("instances_"):
        return file.stem.removeprefix("instances_")
    if _is_in_split_folder(file, root):
        return file.parent.name
    return split_word(file.stem) or (split_word(file.parent.name) if is_split(file.parent.name) else "")


def image_finder(file: Path, split: str, request: Request) -> ImageFinder:
    """If the split has its own folder, only that is searched: val/1.jpg must not stand in for train/1.jpg."""
    root = root_of(request.path)
    top = request.images or root
    folder = "default" if split in ("", "..") or "/" in split else split  # CVAT's XML may name a split.
    own = [top / folder, top / "images" / folder]
    if request.images is None and _is_in_split_folder(file, root):
        own.insert(0, file.parent)
    own = list(filter(os.path.isdir, own))
    kind = split_kind(split)
    beside = [] if own or not kind else [*folders_in(top), *folders_in(top / "images")]
    near = [*own, *(folder for folder in beside if split_kind(folder.name) == kind), top]
    return ImageFinder(own or [top], [place / inner for place in near for inner in _IMAGE_FOLDERS])


def _is_in_split_folder(file: Path, root: Path) -> bool:
    return file.parent != root and file.parent.name.lower() != "annotations"


def holds_sidecars(path: Path, fits: Callable[[Path], bool], depth: int = 2) -> bool:
    """Whether this file, or some of the first JSON files near the top of this folder, fit a format."""
    if path.is_file():
        return path.suffix.lower() == ".json" and fits(path)
    return any(fits(path / name) for name in names_in(path, (".json",))[:_MOST_FILES]) or (
        depth > 0 and any(holds_sidecars(at, fits, depth - 1) for at in folders_in(path)[:_MOST_FOLDERS])
    )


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
        images = self._by_stem.get(file.stem, [])
        if 1 < len(images) <= _MOST_NAMESAKES:
            folders = set(file.parts[len(self._root.parts) : -1])
            shared = [
                (at.parent == file.parent, len(folders.intersection(at.parts[len(self._top.parts) : -1])))
                for at in images
            ]
            images = [path for path, count in zip(images, shared) if count == max(shared)]
        elif len(images) > 1:  # Every video may have a 0001.jpg.
            images = self._by_stem.get(f"{file.parent.name}/{file.stem}", [])
        return images[0] if len(images) == 1 else None

    def named(self, file: Path, name: str) -> Path | None:
        """The image at a path from a JSON file's folder, if it is one of this dataset's."""
        path = Path(os.path.normpath(file.parent / name.replace("\\", "/")))
        return path if self._beside and is_below(path, self._root) and os.path.isfile(path) else None

    def search(self, name: str) -> Path:
        """The image whose path ends most like a stale one. Raises `BadItem`."""
        return self._finder.find(name)

    def reject_false_matches(self, items: Sequence[Item], report: Report) -> list[Item]:
        """The items whose images are surely their own. The others are reported as missing.

        When two/1.jpg is missing, the search for two/1.json finds one/1.jpg, which belongs to one/1.json.
        """
        counts = Counter(item.image for item in items)
        copies = in_folders_of_copies([(item.key.rpartition("/")[0], item.image) for item in items])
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

    def warn_of_unlabelled(self, items: Sequence[Item], report: Report) -> None:
        """Warn of images that lie among the labelled ones and have no JSON file."""
        used = {item.image for item in items}
        folders = {image.parent for image in used if isinstance(image, Path)}
        stems = {file.stem for file in self.files}
        rest = [
            path
            for path in self._images
            if path not in used and path.parent in folders and path.stem not in stems
        ]
        if rest and not self.origin.is_file():
            report.warn(f"{len(rest):,} images have no JSON file, such as {rest[0]}, and were left out.")

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem: dict[str, list[Path]] = {}
        for path in self._images:
            by_stem.setdefault(path.stem, []).append(path)
        for paths in [paths for paths in by_stem.values() if len(paths) > _MOST_NAMESAKES]:
            for path in paths:
                by_stem.setdefault(f"{path.parent.name}/{path.stem}", []).append(path)
        return by_stem

    @cached_property
    def _finder(self) -> ImageFinder:
        return ImageFinder([self._top], [], among=self._images)


def by_split(request: Request, fits: Callable[[Path], bool]) -> list[Sidecars]:
    """The files below a path, by the first of their folders that has a split's name."""
    root = root_of(request.path)
    below = list(walk(root))
    sidecars = (
        [request.path] if request.path.is_file() else [at for at in below if at.suffix.lower() == ".json"]
    )
    top = request.images or root
    images = [at for at in (below if top == root else walk(top)) if at.suffix.lower() in IMAGE_SUFFIXES]
    stems = {path.stem for path in images}
    # A file that is named after an image is taken even if broken, so that reading it says what is wrong.
    sidecars = [file for file in sidecars if file.stem in stems or fits(file)]
    files: dict[str, list[Path]] = {}
    for file, name in zip(sidecars, _splits_of(sidecars, root)):
        files.setdefault(name, []).append(file)
    kinds = list(map(split_kind, _splits_of(images, top)))
    splits = []
    for name, own in files.items():
        # A namesake in another split's folder must not stand in for an image.
        wanted = ("", split_kind(name))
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
