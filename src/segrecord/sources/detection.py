"""Choosing the format that fits a path."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from segrecord.config.conversion import ConvertOptions
from segrecord.core.errors import DataError, UsageError, suggest
from segrecord.core.tasks import Task
from segrecord.formats.directories import IMAGE_SUFFIXES, folders_in, listing_once, walk
from segrecord.sources import FORMATS, load, unsupported
from segrecord.sources.base import Source
from segrecord.sources.split_names import is_split

_WRAPPERS = 2  # how many folders deep unzipping may have left a dataset
_MOST_FOLDERS = 200  # A folder with more subfolders than this holds data, and is not a wrapper.


class Fit(NamedTuple):
    """A format, and the path at which it fits."""

    format: str
    source: Source
    path: Path
    parts: Sequence[Path] = ()  # where it fits instead in each of these folders, which are named as splits

    def default_task(self) -> Task:
        of_path = getattr(self.source, "default_task", None)
        return of_path(self.parts[0] if self.parts else self.path) if of_path else self.source.TASKS[0]


def choose(path: Path, options: ConvertOptions, images_given: bool = False) -> Fit:
    """The one format that fits at `path`, or in a folder that it wraps."""
    format = "folders" if options.masks and options.format == "auto" else options.format
    if format != "auto" and format not in FORMATS:
        raise UsageError(f"there is no format '{format}'", suggest(format, ["auto", *FORMATS]))
    if not path.exists():
        raise UsageError(f"{path} does not exist", "Give a dataset's folder or its annotation file.")
    sources = {name: load(name) for name in (FORMATS if format == "auto" else [format])}
    with listing_once():
        fits = _nearest(path, sources, "detect")
        if not fits and images_given:
            fits = _nearest(path, sources, "detect_labels")
        if not images_given and any(map(_yields, fits)):
            fits = [fit for fit in fits if not _is_bare_copy(fit)]
    if not fits and options.masks and format == "folders":
        fits = [Fit(format, sources[format], path)]
    if fits:
        return _only(path, _able(fits, options.task))
    if foreign := unsupported.recognise(path):
        raise DataError(foreign)
    looked_for = "\n".join(f"  {name}: {source.LOOKS_FOR}" for name, source in sources.items())
    raise DataError(
        f"{path} holds no dataset of a known layout. Looked for:\n{looked_for}\n"
        "Give the dataset's own folder, unpacked, or its annotation file."
    )


def _levels(path: Path) -> Iterator[list[Path]]:
    level = [path]
    yield level
    for _ in range(_WRAPPERS):
        level = [at for inner in map(folders_in, level) if len(inner) <= _MOST_FOLDERS for at in inner]
        yield level


def _nearest(path: Path, sources: Mapping[str, Source], method: str) -> list[Fit]:
    """The fits at the shallowest level that has any, and deeper ones to which all of those yield."""
    tests = {name: getattr(source, method) for name, source in sources.items() if hasattr(source, method)}
    fits: list[Fit] = []
    for level in _levels(path):
        fits += [Fit(name, sources[name], at) for at in level for name, test in tests.items() if test(at)]
        tests = {name: test for name, test in tests.items() if all(name in _yields(fit) for fit in fits)}
    return fits


def _yields(fit: Fit) -> Sequence[str]:
    return getattr(fit.source, "YIELDS_TO", ())


def _is_bare_copy(fit: Fit) -> bool:
    """Whether this is a COCO file that has no images, such as a conversion of another format's labels."""
    return (
        fit.format == "coco"
        and fit.path.is_dir()
        and not any(at.suffix.lower() in IMAGE_SUFFIXES for at in walk(fit.path))
    )


def _able(fits: list[Fit], task: Task | None) -> list[Fit]:
    """Those that have the task themselves, or else those whose objects can be painted for it."""
    able = [fit for fit in fits if task is None or task in fit.source.TASKS]
    if task and task.has_objects:  # Masks beside a file of objects are masks of classes.
        able = [fit for fit in able if fit.format != "folders"] or able
    if not able and task is Task.SEMANTIC:
        able = [fit for fit in fits if Task.INSTANCE in fit.source.TASKS]
    if not able:
        name, source, at, _ = fits[0]
        tasks = dict.fromkeys([*source.TASKS, *[Task.SEMANTIC] * (Task.INSTANCE in source.TASKS)])
        raise UsageError(f"{at} is {name}, which has no task '{task}'", suggest(task, map(str, tasks)))
    return able


def _only(path: Path, fits: list[Fit]) -> Fit:
    if path.is_file():  # COCO takes any JSON file, so that reading it can say what is wrong.
        fits = [fit for fit in fits if fit.format != "coco"] or fits
    outranked = {(name, fit.path) for fit in fits for name in getattr(fit.source, "OUTRANKS", ())}
    fits = [fit for fit in fits if (fit.format, fit.path) not in outranked]
    formats = {fit.format for fit in fits}
    yielding = [fit for fit in fits if formats.intersection(_yields(fit))]
    best = [fit for fit in fits if fit not in yielding]
    if len(best) > 1 and _are_splits(best):
        best = [best[0]._replace(path=best[0].path.parent, parts=[fit.path for fit in best])]
    if len(best) != 1:
        found = "\n".join(f"  {fit.format} at {fit.path}: {fit.source.LOOKS_FOR}" for fit in fits)
        raise DataError(
            f"{path} fits more than one dataset:\n{found}\nChoose with --format, or give one folder."
        )
    for other in dict.fromkeys(fit.format for fit in yielding):
        logging.getLogger("segrecord").warning(
            "%s is read as %s. It also holds %s labels, which --format %s reads.",
            *(best[0].path, best[0].format, other, other),
        )
    return best[0]


def _are_splits(fits: Sequence[Fit]) -> bool:
    """Whether these are exports of one kind, unpacked side by side into train/, val/ and the like."""
    alike = len({(fit.format, fit.path.parent) for fit in fits}) == 1
    return alike and fits[0].source.TASKS[0].has_objects and all(is_split(fit.path.name) for fit in fits)
