"""Where annotation files lie, and where their images do.

COCO, CVAT and VIA have a file for each split. labelme, ISAT and SA-1B have a *sidecar* for each image.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path, PureWindowsPath
from typing import Any, Optional

from segrecord.core.errors import Stop
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats import directories
from segrecord.formats.directories import IMAGE_SUFFIXES, folders_in, names_in, walk
from segrecord.formats.text_files import peek
from segrecord.sources.base import Item, Listing, Request, Split
from segrecord.sources.image_search import IMAGE_FOLDERS, RENDERINGS, ImageIndex, with_own_images
from segrecord.sources.named_files import only
from segrecord.sources.shapes import ShapeLabels
from segrecord.sources.split_names import is_split, split_kind, split_word, splits_of_folders

MOST_OPENED = 50  # A folder of thousands of other files is not worth opening one by one.

_IMAGE_FOLDERS = ("", "images", "data", "JPEGImages")
_MOST_FILES, _MOST_FOLDERS = 5, 20  # that detection looks at, in each folder


def annotation_folders(root: Path) -> list[Path]:
    """The top, `annotations/`, and the splits' own folders."""
    return [root, *(at for at in folders_in(root) if at.name.lower() == "annotations" or is_split(at.name))]


def first_files(path: Path, suffix: str) -> list[Path]:
    """The file itself, or the first few of each of a dataset's `annotation_folders`."""
    if path.is_file():
        return [path] if path.suffix.lower() == suffix else []
    return [at / name for at in annotation_folders(path) for name in names_in(at, (suffix,))[:MOST_OPENED]]


def files_that(fits: Callable[[bytes], bool], suffix: str, path: Path) -> list[Path]:
    """Those whose first and last bytes fit a format."""
    return [file for file in first_files(path, suffix) if fits(peek(file, 2**16))]


def name_files(request: Request, find: Callable[[Path], list[Path]]) -> list[tuple[str, Path]]:
    """Each annotation file, with its split's name. One elsewhere, as batch2/annotations.xml is, is a stop."""
    root, files = root_of(request.path), [request.path]
    if request.path.is_dir():
        files, searched = find(root), annotation_folders(root)
        deeper = [file for folder in folders_in(root)[:MOST_OPENED] for file in find(folder)]
        stop_at_unread([file for file in deeper if file.parent not in searched], request)
    names = [split_name(file, root) for file in files]
    if len(files) > 1 and names.count("") == 1 and any(name.lower().startswith("train") for name in names):
        names[names.index("")] = "default"  # Only a set with no other training split is taken for one.
    return list(zip(names, files))


def stop_at_unread(files: Sequence[Path], request: Request) -> None:
    if files and not request.options.skip_unread:
        cause = "it holds further labels, which are not read. To convert them, give it as SRC"
        raise Stop(cause, {"--skip-unread": "convert the rest without them"}, file=files[0])
    for file in files:
        request.report.state("not read", relative(file, request), "--skip-unread")


def relative(path: Path, request: Request) -> str:
    """For the description, which stays true when the dataset is moved."""
    return os.path.relpath(path, root_of(request.path))


def root_of(path: Path) -> Path:
    """The dataset's folder, where the user may have given one of its annotation files."""
    if not path.is_file():
        return path
    return path.parent.parent if path.parent.name.lower() == "annotations" else path.parent


def split_name(file: Path, root: Path) -> str:
    """As an annotation file's name or folder spells it, such as `train2017`. It is empty if neither does."""
    parent = file.parent.name
    folder = parent if _is_in_split_folder(file, root) else ""
    if file.stem == "instances_default":
        return "" if folder == "default" else folder
    if file.stem.startswith("instances_"):
        return file.stem.removeprefix("instances_")
    return folder or split_word(file.stem) or split_word(parent if is_split(parent) else "")


def image_index(file: Path, split: str, request: Request) -> ImageIndex:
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
    near = [*own, *(at for at in beside if split_kind(at.name) == kind and not RENDERINGS.fullmatch(at.name))]
    return ImageIndex(own or [top], [place / inner for place in [*near, top] for inner in _IMAGE_FOLDERS])


def _is_in_split_folder(file: Path, root: Path) -> bool:
    return file.parent != root and file.parent.name.lower() != "annotations"


# Sidecars

# What a sidecar says: its image (a path, or an `Embedded` one with a `name`), height, width and classes.
Described = tuple[Any, Optional[int], Optional[int], Iterable[str]]


def holds_sidecars(path: Path, fits: Callable[[Path], bool], depth: int = 2) -> bool:
    """Whether this file, or some of the first JSON files near the top of this folder, fit a format."""
    if path.is_file():
        return path.suffix.lower() == ".json" and fits(path)
    return any(fits(path / name) for name in names_in(path, (".json",))[:_MOST_FILES]) or (
        depth > 0 and any(holds_sidecars(at, fits, depth - 1) for at in folders_in(path)[:_MOST_FOLDERS])
    )


class Sidecars:
    """The JSON files of one split, and the images that they may belong to."""

    def __init__(self, files: Sequence[Path], images: Sequence[Path], request: Request) -> None:
        self.request, self._files, self._images = request, files, images
        self._root = root_of(request.path)
        self._top = request.images or self._root
        self._index = ImageIndex([self._top], among=images)
        self._depth = directories.shared_depth(files)
        self.origin = files[0] if request.path.is_file() else Path(*files[0].parts[: self._depth])
        self.folders = [self.origin, self._root, self.origin.parent, self._root.parent]  # for a class table
        self._items: dict[Path, Item] = {}

    def survey(self, describe: Callable[[Path, Sidecars], Described], report: Report) -> set[str]:
        """Find each file's image, and return the classes in use. A key is the file's path in the split."""
        report.state("labels", f"{len(self._files):,} JSON files in {relative(self.origin, self.request)}/")
        used: set[str] = set()
        for file in self._files:
            key = "/".join(file.parts[self._depth :])[: -len(".json")]
            with report.item(file, f"image {key}"):
                image, height, width, classes = describe(file, self)
                used.update(classes)
                size = (height, width) if height and width and min(height, width) > 0 else None
                self._items[file] = Item(key, image, image.name, None, size)
        return used

    def items(self, reader: ShapeLabels, exif: str | None, report: Report) -> list[Item]:
        items = [replace(it, labels=replace(reader, files=[at]), exif=exif) for at, it in self._items.items()]
        folders = {item.image_file.parent for item in items}
        stems = {path.stem for path in [*self._files, *(item.image_file for item in items)]}
        rest = [at for at in self._images if at.parent in folders and at.stem not in stems]
        if rest and self.origin.is_dir():
            report.warn(f"{len(rest):,} images have no JSON file, such as {rest[0]}, and were left out.")
        return with_own_images(self.origin, items, report, lambda item: item.key)

    def own_images(self, file: Path, stated: str) -> list[Path]:
        """The images with a JSON file's name: at the path that it states, beside it, or in images/ nearby."""
        named = self._named(file, stated)
        if named and named.stem == file.stem:
            return [named]
        folders = file.parts[len(self._root.parts) : -1]
        places = [folders, *(folders[:n] + folders[n + 1 :] for n in reversed(range(len(folders))))]
        images = next(filter(None, (self._by_place.get((*place, file.stem)) for place in places)), [])
        return [image for image in images if image.name == PureWindowsPath(stated).name] or images

    def image(self, file: Path, field: str, stated: str) -> Path:
        """A JSON file's image. Its own name counts before a stale path that it states. Raises `BadItem`."""
        own, named = self.own_images(file, stated), self._named(file, stated)
        if own and named and named not in own:
            cause = f"its {field} is {named}, but it is named after {own[0]}"
            raise BadItem(Kind.AMBIGUOUS_FILE, cause, remedy=f"Correct its {field}, or rename it.")
        if own or named:
            return named or only(own)
        path, index = PureWindowsPath(stated), self._index
        names = [f"{file.parent}/{file.stem}{path.suffix}", *(file.stem + it for it in IMAGE_SUFFIXES)]
        names.insert(0 if path.stem == file.stem else len(names), stated)
        return index.find(*[name for name in names if len(index.longest_tail(name)) == 1] or names)

    def _named(self, file: Path, name: str) -> Path | None:
        path = Path(os.path.normpath(file.parent / name.replace("\\", "/")))
        inside = not self.request.images and directories.is_below(path, self._root)
        return path if inside and os.path.isfile(path) else None

    @cached_property
    def _by_place(self) -> dict[tuple[str, ...], list[Path]]:
        """a/images/1.jpg and images/a/1.jpg are both at (a, 1), as a/labels/1.json is without a folder."""
        places = defaultdict(list)
        for image in self._images:
            folders = (it for it in image.parts[len(self._top.parts) : -1] if it.lower() not in IMAGE_FOLDERS)
            places[(*folders, image.stem)].append(image)
        return places


def sidecar_splits(
    request: Request, fits: Callable[[Path], bool], read: Callable[[Sidecars, Report], Listing]
) -> list[Split]:
    """The files below a path, by the first of their folders that has a split's name."""
    root = root_of(request.path)
    top, below = request.images or root, [request.path] if request.path.is_file() else walk(root)
    images = [at for at in walk(top) if at.suffix.lower() in IMAGE_SUFFIXES]
    stems = {path.stem for path in images}
    # A file that is named after an image is taken even if broken, so that reading it says what is wrong.
    jsons = [at for at in below if at.suffix.lower() == ".json" and (at.stem in stems or fits(at))]
    files = defaultdict(list)
    for file, name in zip(jsons, _splits_of(jsons, root)):
        files[name].append(file)
    kinds = list(map(split_kind, _splits_of(images, top)))
    splits = []
    for name, own in files.items():
        # A namesake in another split's folder must not stand in for an image.
        near = [image for image, kind in zip(images, kinds) if not name or kind in ("", split_kind(name))]
        sidecars = Sidecars(sorted(own, key=lambda file: directories.natural_key(str(file))), near, request)
        splits.append(Split(name, sidecars.origin, partial(read, sidecars)))
    return splits


def _splits_of(files: Sequence[Path], root: Path) -> list[str]:
    depth = len(root.parts)
    names = splits_of_folders({file.parts[depth:-1] for file in files})
    own = root.name if is_split(root.name) else ""
    return [names[file.parts[depth:-1]] or own for file in files]
