"""Choosing the format that fits a path."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from segrecord.core.errors import DataError, UsageError, suggest
from segrecord.core.tasks import Task
from segrecord.sources import FORMATS, load
from segrecord.sources.base import Source
from segrecord.sources.common.walking import folders_in, listing_once

_WRAPPERS = 2  # how many folders deep unzipping may have left a dataset
_MOST_FOLDERS = 200  # A folder with more subfolders than this holds data, and is not a wrapper.


class Fit(NamedTuple):
    """A format, and the path at which it fits."""

    format: str
    source: Source
    path: Path


def choose(path: Path, format: str, task: Task | None, images_given: bool = False) -> Fit:
    """The one format that fits at `path`, or in a folder that it wraps."""
    if format != "auto" and format not in FORMATS:
        raise UsageError(f"there is no format '{format}'. {suggest(format, ['auto', *FORMATS])}")
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give a dataset's folder or its annotation file.")
    sources = {name: load(name) for name in (FORMATS if format == "auto" else [format])}
    with listing_once():
        fits = _nearest(path, sources, "detect")
        if not fits and images_given:
            fits = _nearest(path, sources, "detect_labels")
    if fits:
        return _only(path, fits, task)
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
    """The fits at the shallowest level that has any."""
    tests = {name: getattr(source, method) for name, source in sources.items() if hasattr(source, method)}
    for level in _levels(path):
        if fits := [Fit(name, sources[name], at) for at in level for name, test in tests.items() if test(at)]:
            return fits
    return []


def _only(path: Path, fits: list[Fit], task: Task | None) -> Fit:
    able = [fit for fit in fits if task is None or task in fit.source.TASKS]
    if not able:
        name, source, at = fits[0]
        raise UsageError(f"{at} is {name}, which has no task '{task}'. {suggest(task, source.TASKS)}")
    outranked = {(name, fit.path) for fit in able for name in getattr(fit.source, "OUTRANKS", ())}
    able = [fit for fit in able if (fit.format, fit.path) not in outranked]
    formats = {fit.format for fit in able}
    yielding = [fit for fit in able if formats.intersection(getattr(fit.source, "YIELDS_TO", ()))]
    best = [fit for fit in able if fit not in yielding]
    if len(best) != 1:
        found = "\n".join(f"  {name} at {at}: {source.LOOKS_FOR}" for name, source, at in able)
        raise DataError(
            f"{path} fits more than one dataset:\n{found}\nChoose with --format, or give one folder."
        )
    for other in dict.fromkeys(fit.format for fit in yielding):
        logging.getLogger("segrecord").warning(
            "%s is read as %s. It also holds %s labels, which --format %s reads.",
            *(path, best[0].format, other, other),
        )
    return best[0]
