"""Finding a dataset's splits, naming them, and listing those that are wanted."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion.classes import as_label_maps, refuse_typos
from segrecord.core.errors import DataError, UsageError, suggest
from segrecord.core.problems import Problem, Report
from segrecord.core.tasks import Task
from segrecord.formats.text_files import encoded_as
from segrecord.sources.base import Listing, Request, Split
from segrecord.sources.detection import Fit, choose
from segrecord.sources.split_names import standard_name

_log = logging.getLogger("segrecord")


@dataclass(frozen=True)
class ListedSplit:
    name: str
    origin: Path  # its annotation file or folder
    format: str
    task: Task
    listing: Listing
    problems: Sequence[Problem]  # that listing it has found
    warnings: Sequence[str]
    # These have been logged already. Only the first split has them, for its manifest.
    dataset_warnings: Sequence[str]
    description: Sequence[str] = ()  # how the files are read; see `Report.state`


def list_splits(
    path: Path, images: Path | None, wanted: Sequence[str], options: ConvertOptions
) -> list[ListedSplit]:
    """The wanted splits, or all, with `train` first because it leads the class table.

    Warnings about the whole dataset are logged at once, since one such as "this fits two formats" may explain
    an error, or be a reason to stop a long conversion.
    """
    if images is not None and not images.is_dir():
        raise UsageError(f"--images {images} is not a folder", "Give the folder that holds the images.")
    dataset_report = Report()
    try:
        with encoded_as(options.encoding):
            return _list(path, images, wanted, options, dataset_report)
    finally:
        for warning in dataset_report.warnings:
            _log.warning("%s", warning)


def _list(
    path: Path, images: Path | None, wanted: Sequence[str], options: ConvertOptions, dataset_report: Report
) -> list[ListedSplit]:
    format, source, root, _ = fit = choose(path, options, dataset_report, images is not None)
    task = options.task or fit.default_task()
    painted = task not in source.TASKS
    request = Request(root, Task.INSTANCE if painted else task, images, options, dataset_report)
    for flag in options.given_for_other_formats(format):  # No error: one config may serve several datasets.
        request.report.warn(f"{flag.name} is only for {flag.format}, and {root} is {format}.")
    by_name: dict[str, Split] = {}
    for split in _select(_find(fit, request), wanted, root):
        name = standard_name(split.name)
        if by_name.setdefault(name, split) is not split:
            raise DataError(
                f"{by_name[name].origin} and {split.origin} would both become the split '{name}'",
                f"Choose one with --split {split.name or name}, or give one annotation file as SRC.",
            )
    reports = {name: Report() for name in sorted(by_name, key=lambda it: (it != "train", it != "val", it))}
    listings = [by_name[name].read(report) for name, report in reports.items()]
    if painted or any(listing.painted for listing in listings):
        for listing, report in zip(listings, reports.values()):
            if listing.federated:
                report.warn(
                    "only some classes are labelled in each image, and objects of the others become "
                    "background."
                )
        listings = as_label_maps(listings, options.classes)
    refuse_typos(options.classes or (), listings)
    # Tools export a subset that has no images too. It must not hold up the others.
    empty = [
        name for name, listing in zip(reports, listings) if not listing.items and not reports[name].problems
    ]
    left_out = [] if wanted or len(empty) == len(listings) else empty
    for name in left_out:
        request.report.warn(f"{by_name[name].origin} lists no images, and was left out.")
    listed: list[ListedSplit] = []
    for (name, report), listing in zip(reports.items(), listings):
        if name not in left_out:
            origin, of_dataset = by_name[name].origin, [] if listed else dataset_report.warnings
            told = report.problems, report.warnings, of_dataset
            description = [*dataset_report.description, *report.description]
            listed.append(ListedSplit(name, origin, format, task, listing, *told, description))
    return listed


def _find(fit: Fit, request: Request) -> list[Split]:
    """Where each split has a folder with a whole export in it, the folder names the split."""
    if not fit.parts:
        return fit.source.find_splits(request)
    all_splits = []
    for part in fit.parts:
        own = request.images / part.name if request.images else None
        images = own if own and own.is_dir() else request.images
        splits = fit.source.find_splits(replace(request, path=part, images=images))
        all_splits += [replace(splits[0], name=part.name)] if len(splits) == 1 else splits
    return all_splits


def _select(splits: Sequence[Split], wanted: Sequence[str], root: Path) -> list[Split]:
    if not splits:
        raise DataError(f"{root} holds no split with images", "Check that the download is complete.")
    chosen: list[Split] = []
    for name in wanted:
        exact = [split for split in splits if split.name == name]
        matches = exact or [split for split in splits if standard_name(split.name) == standard_name(name)]
        if not matches and len(splits) == len(wanted) == 1 and not splits[0].name:
            matches = [replace(splits[0], name=name)]  # A lone unnamed set takes any name.
        if not matches:
            names = [standard_name(split.name) for split in splits]
            raise UsageError(f"{root} has no split '{name}', only {', '.join(names)}", suggest(name, names))
        chosen += [split for split in matches if split not in chosen]
    return chosen if wanted else list(splits)
