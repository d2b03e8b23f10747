"""Datasets with one annotation file for each split: where those lie, and where their images do."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from pathlib import Path

from segrecord.sources.base import Request
from segrecord.sources.common.image_paths import ImageFinder
from segrecord.sources.common.json_files import peek
from segrecord.sources.common.split_names import is_split, split_kind, split_word
from segrecord.sources.common.walking import folders_in, listing_once, names_in

MOST_OPENED = 50  # A folder of thousands of other files is not worth opening one by one.

_IMAGE_FOLDERS = ("", "images", "data", "JPEGImages")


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
