"""A whole conversion, from the user's request to published records."""

from __future__ import annotations

import dataclasses
import errno
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal, Optional, Union

from segrecord.config import Config, read_config
from segrecord.config.conversion import ConvertOptions
from segrecord.config.typed import at_least, build, option_fields, to_plain
from segrecord.conversion import classes, destination
from segrecord.conversion.jobs import Job, SplitSource
from segrecord.conversion.splits import list_splits
from segrecord.conversion.staging import Placement
from segrecord.conversion.workers import run_tasks
from segrecord.core.errors import DataError, RunError, UsageError, suggest
from segrecord.core.problems import Problem, describe, errors_in
from segrecord.store import manifest
from segrecord.store.manifest import Manifest
from segrecord.utils.progress import progress

StrPath = Union[str, "os.PathLike[str]"]

_log = logging.getLogger("segrecord")
_EXAMPLES = 20  # of each kind of error, in a message


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """How to run, as opposed to what the records hold."""

    workers: Optional[int] = None
    on_error: Literal["fail", "skip"] = "fail"
    overwrite: bool = False
    dry_run: bool = False
    scheduler: Optional[str] = None

    def __post_init__(self) -> None:
        at_least(self, 1, "workers")


@dataclasses.dataclass(frozen=True)
class Converted:
    """What came of one split."""

    folder: Path
    manifest: Manifest
    rows: int
    problems: Sequence[Problem] = ()
    already_there: bool = False


def convert(
    src: StrPath,
    out: StrPath,
    *,
    splits: Sequence[str] = (),
    images: StrPath | None = None,
    config: StrPath | Config | None = None,
    **options: Any,
) -> None:
    """Convert a dataset to records, as `segrecord convert` does. Its other flags are keywords too."""
    results = convert_splits(src, out, splits, images, config, options)
    if options.get("dry_run"):
        refuse_errors([problem for result in results for problem in result.problems], options.get("on_error"))


def convert_splits(
    src: StrPath,
    out: StrPath,
    splits: Sequence[str],
    images: StrPath | None,
    config: StrPath | Config | None,
    flags: dict[str, Any],
) -> list[Converted]:
    """`convert`, with its results. A dry run returns its errors among them and does not raise."""
    options, run = _options(config, flags)
    folder = Path(out).absolute()
    wanted = [splits] if isinstance(splits, str) else splits
    image_folder = None if images is None else Path(os.path.abspath(images))
    with _explaining_os_errors():
        found = list_splits(Path(os.path.abspath(src)), image_folder, wanted, options)
        with nullcontext() if run.dry_run else destination.locked(folder):
            return _convert_into(folder, found, options, run)


def _options(config: StrPath | Config | None, flags: dict[str, Any]) -> tuple[ConvertOptions, RunOptions]:
    if config is not None and not isinstance(config, Config):
        config = read_config(config)
    of_run = [each.name for each in option_fields(RunOptions)]
    known = ["splits", "images", "config", *of_run, *(each.name for each in option_fields(ConvertOptions))]
    for name in flags:
        if name not in known:
            raise UsageError(f"convert has no option '{name}'. {suggest(name, known)}")
    given = {name: value for name, value in flags.items() if value is not None}
    run = build(RunOptions, {name: given.pop(name) for name in of_run if name in given})
    return build(ConvertOptions, {**to_plain(config.convert if config else {}), **given}), run


@contextmanager
def _explaining_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Make room" if full else "Check the path and its permissions"
        where = f"{error.filename}: " if error.filename else ""
        raise RunError(
            f"{where}{error.strerror or error}. {remedy}, and run the same command again to resume."
        ) from error


def _convert_into(
    folder: Path, found: list[SplitSource], options: ConvertOptions, run: RunOptions
) -> list[Converted]:
    places = [Placement(folder / source.name) for source in found]
    task = found[0].task
    existing = destination.fixed_classes(folder, task, places if run.overwrite or run.dry_run else [])
    table = classes.class_table(task, [source.listing for source in found], options.classes, existing)
    jobs = [
        Job(source, classes.match(task, source.listing, table, options.classes is not None), options, place)
        for source, place in zip(found, places)
    ]
    kept = [] if run.dry_run else [job for job in jobs if destination.is_already_there(job, run.overwrite)]
    return [
        *(_as_it_is(job.staging.place) for job in kept),
        *run_jobs([job for job in jobs if job not in kept], run),
    ]


def _as_it_is(place: Placement) -> Converted:
    description = manifest.read(place.manifest_path)
    return Converted(place.folder, description, description.rows, already_there=True)


@_explaining_os_errors()
def run_jobs(jobs: Sequence[Job], run: RunOptions) -> list[Converted]:
    """Do what is left of each job. Nothing is published unless all can be."""
    for job in jobs:
        job.plan(write=not run.dry_run)
    while _work(jobs, run):
        for job in jobs:  # A row outgrew its estimate, and a split's shards must share one page size.
            needed = max((outcome.page_needed for outcome in job.outcomes.values()), default=0)
            if needed:
                job.plan(write=True, least_page=2 * needed)
    for job in jobs:
        job.refuse_misread()
    problems = [problem for job in jobs for problem in job.problems()]
    if not run.dry_run:
        lists = [job.staging.list_problems(job.problems()) for job in jobs if errors_in(job.problems())]
        refuse_errors(problems, run.on_error, lists)
    if run.on_error == "skip" or not errors_in(problems):
        _refuse_empty(jobs)
    if not run.dry_run:
        for job in jobs:
            job.fit_pages()
    results = [
        Converted(
            job.staging.place.folder,
            job.manifest(destination.rival_images(job, jobs)),
            job.rows(),
            job.problems(),
        )
        for job in jobs
    ]
    if not run.dry_run:
        for job, result in zip(jobs, results):
            job.staging.publish(result.manifest, result.problems)
    for result in results:
        _warn(result, run)
    return results


def refuse_errors(problems: Sequence[Problem], on_error: str | None, lists: Sequence[Path] = ()) -> None:
    """Raise one error that tells of them all, unless they are to be skipped."""
    errors = errors_in(problems)
    if errors and on_error != "skip":
        listed = "".join(f"\nAll are listed in {path}" for path in lists)
        raise DataError(
            f"{len(errors):,} {'item' if len(errors) == 1 else 'items'} cannot be converted.\n"
            f"{describe(errors, _EXAMPLES)}{listed}\n"
            "Correct them and run the same command again, or pass --on-error skip to leave them out."
        )


def _refuse_empty(jobs: Sequence[Job]) -> None:
    for job in jobs:
        if not job.rows():
            lines = [
                f"{job.source.origin}: the split '{job.source.name}' has no image that can be used.",
                describe(errors_in(job.problems()), 3),
                "Correct it, or choose other splits with --split.",
            ]
            raise DataError("\n".join(filter(None, lines)))


def _work(jobs: Sequence[Job], run: RunOptions) -> bool:
    """Run the tasks that have no outcome yet, and say whether any needs larger pages."""
    todo = [(job, task) for job in jobs for task in job.tasks if task.number not in job.outcomes]
    if not todo:
        return False
    total = sum(len(task.items) for job in jobs for task in job.tasks)
    done = total - sum(len(task.items) for _, task in todo)
    verb = "checking" if run.dry_run else "resuming" if done else "converting"
    finished = run_tasks([task for _, task in todo], run.workers, run.scheduler)
    with progress(verb, total, "images", done) as bar, closing(finished):
        for index, outcome in finished:
            job, task = todo[index]
            job.accept(task, outcome)
            bar.update(len(task.items))
    return any(outcome.page_needed for job in jobs for outcome in job.outcomes.values())


def _warn(result: Converted, run: RunOptions) -> None:
    for warning in result.manifest.warnings:
        _log.warning("%s: %s", result.manifest.split, warning)
    skipped = len(errors_in(result.problems))
    if skipped and not run.dry_run:
        _log.warning(
            "%s: %d bad items were left out; see problems.jsonl in %s",
            result.manifest.split,
            skipped,
            result.folder,
        )
