"""Pairing images with label files that have their names."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats.directories import IMAGE_SUFFIXES, folders_in, natural_key, walk
from segrecord.formats.text_files import read_lines

LABEL_SUFFIXES = (*IMAGE_SUFFIXES, ".gif")


def folder_named(parent: Path, *names: str) -> Path | None:
    """The subfolder with the first of these names that exists, in any case."""
    folders = {folder.name.lower(): folder for folder in folders_in(parent)}
    return next((folders[name.lower()] for name in names if name.lower() in folders), None)


def images_below(folder: Path | None, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> dict[Path, str]:
    """Each image at any depth, with its path from the folder, in natural order."""
    if folder is None:
        return {}
    depth = len(folder.parts)
    images = {path: "/".join(path.parts[depth:]) for path in walk(folder) if path.suffix.lower() in suffixes}
    return dict(sorted(images.items(), key=lambda pair: natural_key(pair[1])))


def stem(name: str) -> str:
    """A relative path without its image ending, with accents spelt as every system but macOS does."""
    name = unicodedata.normalize("NFC", name)
    return name.rpartition(".")[0] if name.lower().endswith(LABEL_SUFFIXES) else name


class Named:
    """Files under the names by which they are paired."""

    def __init__(self, files: Mapping[Path, str], name_of: Callable[[str], str] = stem) -> None:
        self.paths: dict[str, list[Path]] = {}
        for path, relative in files.items():
            self.paths.setdefault(name_of(relative), []).append(path)

    def get(self, name: str) -> Path | None:
        """The one file of this name, if any. Raises `BadItem` if there are more."""
        return only(self.paths[name]) if name in self.paths else None

    def report_unpaired(self, images: Collection[str], report: Report) -> None:
        """Note each of these label files that belongs to none of the images."""
        unpaired = {name: paths for name, paths in self.paths.items() if name not in images}
        report_unpaired(unpaired, report, len(self.paths) - len(unpaired))


def only(paths: Sequence[Path]) -> Path:
    """The one file among some of the same name. Raises `BadItem` if there are more."""
    if len(paths) > 1:
        cause = f"{len(paths)} files have this name: {', '.join(map(str, paths[:3]))}"
        raise BadItem(Kind.AMBIGUOUS_FILE, cause, paths[0], "Remove or rename all but one.")
    return paths[0]


def report_unpaired(labels: Mapping[str, Sequence[Path]], report: Report, paired: int) -> None:
    """Note label files that belong to no image. If they outnumber the `paired`, that is an error."""
    kind = Kind.MISSING_FILE if len(labels) > paired else Kind.UNPAIRED_LABEL
    for name, paths in labels.items():
        with report.item(paths[0], f"label {name}"):
            report.add(kind, "no image has this name")


def split_lists(files: Iterable[Path]) -> dict[Path, list[str]]:
    """The lines of each list. Empty lists are left out, and so is a `trainval` that only repeats others."""
    lists = {file: read_lines(file) for file in files}
    others = {line for file, lines in lists.items() if file.stem != "trainval" for line in lines}
    repeats = {file for file, lines in lists.items() if file.stem == "trainval" and others.issuperset(lines)}
    return {file: lines for file, lines in lists.items() if lines and file not in repeats}


def some_of(names: Sequence[object]) -> str:
    """How many there are, and the first few: "7 (a, b, c, d, e, ...)"."""
    return f"{len(names):,} ({', '.join(map(str, names[:5]))}{', ...' if names[5:] else ''})"
