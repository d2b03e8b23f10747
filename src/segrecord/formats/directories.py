"""Listing a dataset's files, without the litter that systems and tools leave in it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".npy")
_LITTER = {
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "lost+found",
    "@eadir",
    "$recycle.bin",
    "system volume information",
}


class _FolderContent(NamedTuple):
    files: list[str]
    folders: list[Path]  # in natural order
    aside: list[str]  # `.npy` files that count only where a pattern or an annotation names them


_LISTED: ContextVar[dict[Path, _FolderContent] | None] = ContextVar("listed", default=None)


def natural_key(name: str) -> tuple[list[int | str], str]:
    """Sorts 2 before 10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))], name


def files_in(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """The files with one of these endings, in any case, in natural order. Broken links count."""
    return [folder / name for name in sorted(names_in(folder, suffixes), key=natural_key)]


def names_in(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[str]:
    """The names that `files_in` gives, in plain order. On a large folder this is many times quicker."""
    return [name for name in _entries(folder).files if name.lower().endswith(suffixes)]


def folders_in(folder: Path) -> list[Path]:
    """The subfolders, in natural order."""
    return list(_entries(folder).folders)


def arrays_aside(folder: Path) -> list[str]:
    """The names of the `.npy` files that the other functions pass over."""
    return _entries(folder).aside


def walk(folder: Path, every_array: bool = False, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file below a folder. Links are followed, except back up into a loop."""
    real = folder.resolve()
    if real in _above:
        return
    files, folders, aside = _entries(folder)
    inner = {at.name for at in folders}
    for name in sorted([*files, *inner, *(aside if every_array else ())]):
        if name in inner:
            yield from walk(folder / name, every_array, _above | {real})
        else:
            yield folder / name


def is_below(path: Path, folder: Path) -> bool:
    """As `folder in path.parents`, which is too slow to ask of every file."""
    return path.parts[: len(folder.parts)] == folder.parts


def shared_depth(files: Iterable[Path]) -> int:
    """How many parts of their paths make up the deepest folder that holds all of these files."""
    folders = {file.parts[:-1] for file in files}
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*folders)))


@contextmanager
def listing_once() -> Iterator[None]:
    """Within this block, each folder is read from the disk once, however many formats ask about it."""
    token = _LISTED.set({} if _LISTED.get() is None else _LISTED.get())
    try:
        yield
    finally:
        _LISTED.reset(token)


def _entries(folder: Path) -> _FolderContent:
    listed = _LISTED.get()
    if listed is not None and folder in listed:
        return listed[folder]
    files: list[str] = []
    folders: list[str] = []
    if folder.is_dir():
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name[0] != "." and entry.name.lower() not in _LITTER:
                    (folders if entry.is_dir() else files).append(entry.name)
    files.sort()
    aside = _arrays_aside(files)
    files = sorted(set(files).difference(aside)) if aside else files
    content = _FolderContent(files, [folder / name for name in sorted(folders, key=natural_key)], aside)
    if listed is not None:
        listed[folder] = content
    return content


def _arrays_aside(files: list[str]) -> list[str]:
    """Arrays beside pictures are caches, embeddings or a tool's notes. MindYOLO leaves a cache anywhere."""
    arrays = [name for name in files if name.endswith(".npy")]
    if arrays and any(name.lower().endswith(IMAGE_SUFFIXES[:-1]) for name in files):
        return arrays
    return [name for name in arrays if name.endswith(".cache.npy")]
