"""One preview, from its arguments to its file."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from segrecord.config import Config
from segrecord.core.errors import Error, UsageError
from segrecord.core.files import atomic_write
from segrecord.inspection.preview import batched, stored
from segrecord.inspection.preview.choosing import wanted_rows
from segrecord.inspection.preview.page import html_page
from segrecord.inspection.preview.place import place_of
from segrecord.inspection.preview.regions import Card
from segrecord.inspection.preview.sheet import contact_sheet
from segrecord.inspection.starter.splits import training_split
from segrecord.pipeline.loader import Loader
from segrecord.pipeline.recipe import Mode
from segrecord.store.file_records import FileRecords
from segrecord.store.opening import open_splits
from segrecord.store.records import Records
from segrecord.views.view import open_view, record_paths

_COUNTS = {".png": (12, 4), ".html": (48, 12)}  # of images and of clips, by default
_MOST = 500


class TrainingStep(NamedTuple):
    number: int  # from 1, as in the run's metrics log
    rank: int
    devices: int
    metrics_log: Path  # It need not exist.


class _Shown(NamedTuple):
    records: Records
    sets: Sequence[FileRecords]  # the sets that `records` come from
    cards: Iterator[Card]
    how: str  # the end of the heading


@dataclass(frozen=True)
class PreviewOptions:
    count: int | None = None
    classes: Sequence[str] = ()
    keys: Sequence[str] = ()
    config: Config | None = None
    mode: Mode | None = None
    step: TrainingStep | None = None

    def __post_init__(self) -> None:
        if self.count is not None and not 1 <= self.count <= _MOST:
            raise UsageError(f"--count must be from 1 to {_MOST}, not {self.count}.")
        if self.mode and not self.config:
            raise UsageError("--mode chooses between a config's steps", "Add --config FILE.")
        if self.step and (self.count or self.classes or self.keys or self.mode == "eval"):
            raise UsageError(
                "--step shows one whole training batch", "Remove --count, --class, --key and --mode."
            )
        if self.step and self.step.number < 1:
            raise UsageError(
                f"--step counts from 1, as metrics.jsonl does, and cannot be {self.step.number}."
            )


def preview(path: str | None, out: Path, options: PreviewOptions) -> tuple[Records, list[str]]:
    """Write the file, and return the records and the keys that it shows. `path` replaces the config's."""
    suffix = out.suffix.lower()
    if suffix not in _COUNTS or out.is_dir():
        raise UsageError(f"{out} must be a file that ends in .png, for a contact sheet, or in .html.")
    if options.config and options.step:
        records, sets, cards, how = _of_step(path, options.config, options.step)
    else:
        records, sets, cards, how = _chosen(path, options, _COUNTS[suffix])
    heading = f"{records.split}: {records.labels.task} samples {how}"
    titles: list[str] = []
    noted = _noting(cards, titles)
    data = contact_sheet(noted, heading) if suffix == ".png" else html_page(noted, records, sets, heading)
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out) as file:
        file.write(data)
    return records, titles


def _chosen(path: str | None, options: PreviewOptions, counts: tuple[int, int]) -> _Shown:
    if not options.config:
        splits = open_splits(path or "", skip_unfinished=True)
        records = splits[training_split(splits)]
        wanted = wanted_rows(records, options.classes, options.keys)
        count = options.count or counts[records.labels.task.has_tracks]
        return _Shown(records, [records], stored.cards(records, wanted, count), "as stored")
    config = dataclasses.replace(options.config, records=path or options.config.records)
    mode = options.mode or _usual_mode(config)
    view = open_view(config, mode)
    wanted = wanted_rows(view.records, options.classes, options.keys)
    cards = batched.cards(view, wanted, options.count or counts[view.labels.task.has_tracks], config, mode)
    return _Shown(view.records, view.stored, cards, f"after the {mode} steps of {Path(config.path).name}")


def _usual_mode(config: Config) -> Mode:
    """Training's, unless there is only the split that the config evaluates on."""
    splits = {name for each in record_paths(config) for name in open_splits(each.path, skip_unfinished=True)}
    alone = config.eval.split in splits and config.train.split not in splits and not config.holdout
    evaluating = alone or not (config.train.steps or config.train.tiles)
    return "eval" if evaluating and (config.eval.steps or config.eval.tiles) else "train"


def _of_step(path: str | None, config: Config, step: TrainingStep) -> _Shown:
    if path and not _is_listed(path, config):
        config = dataclasses.replace(config, records=path)
    loader = Loader(config, "train", step.rank, step.devices)
    epoch, consumed = place_of(step.number, loader.sampler, step.metrics_log)
    how = f"of step {step.number:,} of {Path(config.path).name}, on rank {step.rank} of {step.devices}"
    cards = batched.cards_at(loader, epoch, loader.sampler.positions(0, consumed))
    return _Shown(loader.records, loader.view.stored, cards, how)


def _is_listed(path: str, config: Config) -> bool:
    """A step's batch comes from all of a list's sets, even if the command names just one."""
    with suppress(Error):
        return os.path.realpath(path) in [os.path.realpath(each.path) for each in record_paths(config)]
    return False


def _noting(cards: Iterator[Card], titles: list[str]) -> Iterator[Card]:
    for card in tqdm(cards, desc="drawing", unit=" samples", leave=False, disable=None):
        titles.append(card.title)
        yield card
