"""One preview, from its arguments to its file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from segrecord.config import Config
from segrecord.core.errors import UsageError
from segrecord.inspection.preview import batched, stored
from segrecord.inspection.preview.choosing import wanted_rows
from segrecord.inspection.preview.page import html_page
from segrecord.inspection.preview.regions import Card
from segrecord.inspection.preview.sheet import contact_sheet
from segrecord.pipeline.recipe import Mode
from segrecord.store.opening import open_split, open_splits
from segrecord.store.records import Records
from segrecord.utils.files import atomic_write

_COUNTS = {".png": (12, 4), ".html": (48, 12)}  # of images and of clips, by default
_MOST = 500


@dataclass(frozen=True)
class PreviewOptions:
    count: int | None = None
    classes: Sequence[str] = ()
    keys: Sequence[str] = ()
    config: Config | None = None
    mode: Mode | None = None

    def __post_init__(self) -> None:
        if self.count is not None and not 1 <= self.count <= _MOST:
            raise UsageError(f"--count must be from 1 to {_MOST}, not {self.count}.")
        if self.mode and not self.config:
            raise UsageError("--mode chooses between a config's steps. Add --config FILE.")


def preview(path: str, out: Path, options: PreviewOptions) -> tuple[Records, int]:
    """Write the file, and return the split that it shows and the number of samples."""
    suffix = out.suffix.lower()
    if suffix not in _COUNTS or out.is_dir():
        raise UsageError(f"{out} must be a file that ends in .png, for a contact sheet, or in .html.")
    records, mode = _split_and_mode(path, options)
    wanted = wanted_rows(records, options.classes, options.keys)
    count = options.count or _COUNTS[suffix][records.task.has_tracks]
    if options.config:
        cards = batched.cards(records, wanted, count, options.config, mode)
        how = f"after the {mode} steps of {Path(options.config.path).name}"
    else:
        cards, how = stored.cards(records, wanted, count), "as stored"
    heading = f"{records.manifest.split}: {records.task} samples {how}"
    titles: list[str] = []
    noted = _noting(cards, titles)
    data = contact_sheet(noted, heading) if suffix == ".png" else html_page(noted, records, heading)
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out) as file:
        file.write(data)
    return records, len(titles)


def _split_and_mode(path: str, options: PreviewOptions) -> tuple[Records, Mode]:
    """Training's, unless the path has only the split that the config evaluates on."""
    splits, config = open_splits(path), options.config
    if config is None:
        return splits.get("train", next(iter(splits.values()))), "train"
    evaluating = not config.train.steps or (config.eval.split in splits and config.train.split not in splits)
    mode = options.mode or ("eval" if evaluating and config.eval.steps else "train")
    return open_split(path, getattr(config, mode).split), mode


def _noting(cards: Iterator[Card], titles: list[str]) -> Iterator[Card]:
    for card in tqdm(cards, desc="drawing", unit=" samples", leave=False, disable=None):
        titles.append(card.title)
        yield card
