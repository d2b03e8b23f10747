"""Listing a dataset's files, without the litter that systems and tools leave in it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_LITTER = {
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "lost+found",
    "@eadir",
    "$recycle.bin",
    "system volume information",
}


def natural_key(name: str) -> tuple[list[int | str], str]:
    """Sorts 2 before 10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))], name


def files_in(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """The files with one of these endings, in any case, in natural order. Broken links count."""
    found = [each for each in _entries(folder) if each.name.lower().endswith(suffixes) and not each.is_dir()]
    return _in_order(folder, found)


def folders_in(folder: Path) -> list[Path]:
    """The subfolders, in natural order."""
    return _in_order(folder, [each for each in _entries(folder) if each.is_dir()])


def walk(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file below a folder. Links are followed, except back up into a loop."""
    real = folder.resolve()
    if real in _above:
        return
    for entry in sorted(_entries(folder), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from walk(folder / entry.name, _above | {real})
        else:
            yield folder / entry.name


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        return [each for each in entries if each.name[0] != "." and each.name.lower() not in _LITTER]


def _in_order(folder: Path, entries: list[os.DirEntry[str]]) -> list[Path]:
    return [folder / name for name in sorted((each.name for each in entries), key=natural_key)]
