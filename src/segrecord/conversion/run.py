"""A whole conversion, from the user's request to published records."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, Optional, Union

import filelock
from tqdm import tqdm

from segrecord.config import Config, read_config
from segrecord.config.conversion import ConvertOptions
from segrecord.config.typed import at_least, build, to_plain
from segrecord.conversion import classes
from segrecord.conversion.jobs import Job, SplitSource
from segrecord.conversion.splits import list_splits
from segrecord.conversion.staging import Placement
from segrecord.conversion.workers import run_tasks
from segrecord.errors import DataError, RunError, UsageError
from segrecord.problems import Problem, describe, errors_in
from segrecord.store import manifest
from segrecord.store.manifest import Manifest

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
    found = list_splits(Path(os.path.abspath(src)), image_folder, wanted, options)
    places = [Placement(folder / source.name) for source in found]
    if run.dry_run:
        return _convert_into(folder, found, places, options, run)
    with _locked(folder):
        return _convert_into(folder, found, places, options, run)


def _options(config: StrPath | Config | None, flags: dict[str, Any]) -> tuple[ConvertOptions, RunOptions]:
    if config is not None and not isinstance(config, Config):
        config = read_config(config)
    given = {name: value for name, value in flags.items() if value is not None}
    run = {each.name: given.pop(each.name) for each in dataclasses.fields(RunOptions) if each.name in given}
    return build(ConvertOptions, {**to_plain(config.convert if config else {}), **given}), build(
        RunOptions, run
    )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".segrecord.lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise RunError(f"another conversion into {folder} is running. Wait for it, or stop it.") from None
    try:
        yield
    finally:
        lock.release()


def _convert_into(
    folder: Path, found: list[SplitSource], places: list[Placement], options: ConvertOptions, run: RunOptions
) -> list[Converted]:
    replaced = [place.manifest_path for place in places] if run.overwrite or run.dry_run else []
    staying = [path for path in sorted(folder.glob(f"*/{manifest.NAME}")) if path not in replaced]
    others = [manifest.read(path) for path in staying if manifest.is_ours(path)]
    task = found[0].task
    if any(other.task != task for other in others):
        raise UsageError(f"{folder} holds {others[0].task} records, not {task}. Convert into a new folder.")
    existing = others[0].classes if others else None
    table = classes.class_table(task, [source.listing for source in found], options.classes, existing)
    jobs = [
        Job(source, classes.match(task, source.listing, table, options.classes is not None), options, place)
        for source, place in zip(found, places)
    ]
    kept = [] if run.dry_run else [job for job in jobs if _is_already_there(job, run.overwrite)]
    return [
        *(_as_it_is(job.staging.place) for job in kept),
        *run_jobs([job for job in jobs if job not in kept], run),
    ]


def _is_already_there(job: Job, overwrite: bool) -> bool:
    """Whether this very conversion was done before. Raises if other records are in its way."""
    place = job.staging.place
    if not place.finished():
        return False
    if not manifest.is_ours(place.manifest_path):
        raise UsageError(f"{place.manifest_path} was not written by segrecord. Convert into another folder.")
    job.staging.tidy()
    if overwrite:
        return False
    if manifest.read(place.manifest_path).source_digest != job.digest():
        raise UsageError(
            f"{place.folder} holds finished records of another source or other options. Pass --overwrite to "
            "replace them, or convert into another folder."
        )
    return True


def _as_it_is(place: Placement) -> Converted:
    description = manifest.read(place.manifest_path)
    return Converted(place.folder, description, description.rows, already_there=True)


def run_jobs(jobs: Sequence[Job], run: RunOptions) -> list[Converted]:
    """Do what is left of each job. Nothing is published unless all can be."""
    for job in jobs:
        job.plan(write=not run.dry_run)
    while _work(jobs, run):
        for job in jobs:  # A row outgrew its estimate, and a split's shards must share one page size.
            needed = max((outcome.page_needed for outcome in job.outcomes.values()), default=0)
            if needed:
                job.plan(write=True, least_page=2 * needed)
    results = [
        Converted(job.staging.place.folder, job.manifest(), job.rows(), job.problems()) for job in jobs
    ]
    if not run.dry_run:
        lists = [job.staging.list_problems(job.problems()) for job in jobs if errors_in(job.problems())]
        refuse_errors([problem for result in results for problem in result.problems], run.on_error, lists)
        _refuse_empty(jobs)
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
            raise DataError(
                f"{job.source.origin}: the split '{job.source.name}' has no image that can be used.\n"
                f"{describe(errors_in(job.problems()), 3)}\nCorrect it, or choose other splits with --split."
            )


def _work(jobs: Sequence[Job], run: RunOptions) -> bool:
    """Run the tasks that have no outcome yet, and say whether any needs larger pages."""
    todo = [(job, task) for job in jobs for task in job.tasks if task.number not in job.outcomes]
    if not todo:
        return False
    total = sum(len(job.items) for job in jobs)
    done = total - sum(len(task.items) for _, task in todo)
    verb = "checking" if run.dry_run else "resuming" if done else "converting"
    finished = run_tasks([task for _, task in todo], run.workers, run.scheduler)
    with tqdm(total=total, initial=done, desc=verb, unit=" images") as bar, closing(finished):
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
