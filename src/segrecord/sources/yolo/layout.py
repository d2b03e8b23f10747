"""Where a YOLO dataset's images and label files lie, whatever stale paths its YAML file and lists have."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

from segrecord.core.problems import BadItem, Kind, Problem, Report
from segrecord.formats.directories import IMAGE_SUFFIXES, files_in, is_below, natural_key, walk
from segrecord.formats.text_files import read_lines
from segrecord.sources.image_search import IMAGE_FOLDERS, ImageFinder
from segrecord.sources.masks.class_tables import NAME_FILES
from segrecord.sources.split_names import is_split, split_kind, split_word, splits_of_folders
from segrecord.sources.yolo.description import Description

LABEL_FOLDERS = ("labels", "label")


class Part(NamedTuple):
    """One split: folders of images, and text files that list images."""

    name: str
    places: Sequence[Path]


class Layout:
    def __init__(self, root: Path, images: Path | None) -> None:
        self.root, self._top = root, images or root
        self._pairs: dict[str, tuple[dict[Path, Path | None], list[Problem]]] = {}

    def described(self, description: Description) -> tuple[list[Part], list[str]]:
        """The splits that a YAML file names and that are there, and the entries of those that are not."""
        parts, absent = [], []
        for name, entries in description.splits.items():
            found = {entry: self._place(description.path, entry) for entry in entries}
            absent += [f"{name}: {entry}" for entry, place in found.items() if place is None]
            if any(found.values()):
                parts.append(Part(name, [place for place in found.values() if place]))
        return parts, absent

    def as_it_lies(self) -> list[Part]:
        """The splits that lists at the top, or else the names of folders, show."""
        lists = [
            file for file in files_in(self.root, (".txt",)) if is_split(file.stem) and file.stem != "trainval"
        ]
        if lists := [file for file in lists if read_lines(file)]:
            return [Part(file.stem, [file]) for file in lists]
        folders = {image.parent for image in self._images}
        named = {folder for folder in folders if self._without(folder / "x", self._top, IMAGE_FOLDERS)[1]}
        labelled = {path.parent for path in self.labels.values()}
        kept = sorted(folders if self._top != self.root else named or folders & labelled)
        inner = [tuple(split_of(name) or name for name in at.parts[len(self._top.parts) :]) for at in kept]
        splits = splits_of_folders(inner)
        parts: dict[str, list[Path]] = {}
        for folder, names in zip(kept, inner):
            parts.setdefault(splits[names] or split_of(self.root.name), []).append(folder)
        return [Part(name, _outermost(places)) for name, places in parts.items()]

    def pairs(self, part: Part) -> tuple[dict[Path, Path | None], list[Problem]]:
        """A split's images, each with its label file; and the problems of those that were not found."""
        if part.name not in self._pairs:
            report = Report()
            pairs = {image: self._label_of(image) for image in self._images_of(part, report)}
            self._pairs[part.name] = pairs, report.problems
        return self._pairs[part.name]

    def _images_of(self, part: Part, report: Report) -> list[Path]:
        found: list[Path] = []
        for place in part.places:
            if place.is_dir():
                inside = [path for path in walk(place) if path.suffix.lower() in IMAGE_SUFFIXES]
                # A split's folder may hold images/ beside other things.
                named = [path for path in inside if self._without(path, place, IMAGE_FOLDERS)[1]]
                found += sorted(named or inside, key=lambda path: natural_key(str(path)))
                continue
            for line in read_lines(place):
                with report.item(place, f"image {line}"):
                    found.append(self._listed(line, place))
        return found

    def _label_of(self, image: Path) -> Path | None:
        """The text file whose path is the image's, but for the folders `images` and `labels`."""
        key = self._without(image, self._top, IMAGE_FOLDERS)[0]
        exact = self.labels.get(key) or self.labels.get(self._without(image, self._top, ())[0])
        return exact or self._spare.get(key.casefold()) or self._spare.get((key + image.suffix).casefold())

    @cached_property
    def _spare(self) -> dict[str, Path]:
        """The label files that no image names exactly. On Windows, a.txt is also the file of A.JPG."""
        taken = {self._without(image, self._top, IMAGE_FOLDERS)[0] for image in self._images}
        return {key.casefold(): path for key, path in self.labels.items() if key not in taken}

    @cached_property
    def labels(self) -> dict[str, Path]:
        """One in a folder of labels wins over a text file that lies beside its image."""
        found: dict[str, Path] = {}
        for path in walk(self.root):
            if path.suffix.lower() == ".txt" and path.name.lower() not in NAME_FILES:
                key, in_labels = self._without(path, self.root, LABEL_FOLDERS)
                if in_labels or key not in found:
                    found[key] = path
        return found

    def is_in_labels(self, path: Path) -> bool:
        return self._without(path, self.root, LABEL_FOLDERS)[1]

    def stray_labels(self, used: Sequence[Path]) -> list[Path]:
        """The other label files in the folders of these."""
        folders, paired = {path.parent for path in used} - {self.root}, set(used)
        return [path for path in self.labels.values() if path.parent in folders and path not in paired]

    def _place(self, base: str, entry: str) -> Path | None:
        """The longest ending of a path that exists in the dataset."""
        whole = entry if os.path.isabs(entry) else f"{base}/{entry}"
        parts = [part for part in whole.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        tails = [parts[start:] for start in range(len(parts))] or [[]]
        if self._top != self.root:
            tails += [[part for part in tail if part.lower() not in IMAGE_FOLDERS] for tail in tails]
        top = self.root if entry.lower().endswith(".txt") else self._top
        # train/images is not images/, which would be every split's.
        named = [name for name in entry.replace("\\", "/").split("/")[-2:] if is_split(name)]
        places = (top.joinpath(*tail) for tail in tails if set(named) <= {*tail, top.name})
        return next((place for place in places if os.path.exists(place)), None)

    def _listed(self, line: str, file: Path) -> Path:
        near = Path(os.path.normpath(file.parent / line))
        if is_below(near, self._top) and os.path.isfile(near):
            return near
        endings = () if line.lower().endswith(IMAGE_SUFFIXES) else IMAGE_SUFFIXES
        found = self._finder.find(line, *(line + ending for ending in endings))
        stated, lies = _splits_along(PureWindowsPath(line)), _splits_along(found.relative_to(self._top))
        if stated and lies and lies.isdisjoint({*stated, split_kind(file.stem)}):
            raise BadItem(Kind.MISSING_FILE, f"it is missing, and its namesake {found} is another split's")
        return found

    @cached_property
    def _finder(self) -> ImageFinder:
        return ImageFinder([self._top], [self._top / "images"])

    @cached_property
    def _images(self) -> list[Path]:
        return [path for path in walk(self._top) if path.suffix.lower() in IMAGE_SUFFIXES]

    @staticmethod
    def _without(path: Path, top: Path, names: Sequence[str]) -> tuple[str, bool]:
        """A file's path from `top`, less its ending and its last folder of these names; and if it had one."""
        folders = list(path.parts[len(top.parts) : -1])
        last = next((n for n in reversed(range(len(folders))) if folders[n].lower() in names), None)
        if last is not None:
            del folders[last]
        return unicodedata.normalize("NFC", "/".join([*folders, path.stem])), last is not None


def split_of(folder: str) -> str:
    """The split that a folder's name stands for, if any. CVAT's Darknet export has obj_train_data."""
    return folder if is_split(folder) else split_word(folder) * folder.startswith("obj_")


def _splits_along(path: PurePath) -> set[str]:
    return {split_kind(name) for name in path.parts[:-1] if is_split(name)}


def _outermost(folders: list[Path]) -> list[Path]:
    every = set(folders)
    return [folder for folder in folders if every.isdisjoint(folder.parents)]
