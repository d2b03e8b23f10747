"""The records that one mode of a config reads, as its keys shape them.

    each set ─ Relabel (classes) ─ Subset (holdout) ─┬─ Concat (records) ─ Tiles (tiles)
    each set ─ Relabel (classes) ─ Subset (holdout) ─┘

A wrapper that would change nothing is left out, so one set as it is stored is read directly.
"""

from __future__ import annotations

import dataclasses
import glob
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from segrecord.config import Config
from segrecord.config.experiment import RecordsEntry, TileOptions
from segrecord.core.errors import ConfigError, DataError
from segrecord.core.labels import Relabelling
from segrecord.core.limits import MAX_EPOCH_SAMPLES
from segrecord.store.file_records import FileRecords
from segrecord.store.opening import open_split, open_splits
from segrecord.store.records import Records, videos
from segrecord.views import holdout
from segrecord.views.classes import JointClasses
from segrecord.views.statistics import unlabelled
from segrecord.views.tiles import Tiles, Window
from segrecord.views.wrappers import Concat, Relabel, Subset

_log = logging.getLogger("segrecord")


@dataclass(frozen=True)
class Member:
    """One set that a view reads."""

    records: Records  # as they are stored
    name: str = ""  # goes before the set's keys, where two sets share some
    repeat: float = 1.0


class View:
    """What a loader reads: `records`, with a row for each sample, and the whole `images` that those show.

    The two are the same unless the config has tiles. `all_sets` are those whose classes count, in the
    config's order, where this mode reads only some of them.
    """

    def __init__(
        self, members: Sequence[Member], config: Config, mode: str, all_sets: Sequence[Records] = ()
    ) -> None:
        self.members, read = members, [member.records for member in members]
        classes = JointClasses(all_sets or read, read, config)
        self.labels = classes.labels
        self.relabellings: list[Relabelling | None] = list(map(classes.relabelling, read))
        self._parts: list[Records] = [
            Relabel(records, relabelling) if relabelling else records
            for records, relabelling in zip(read, self.relabellings)
        ]
        if config.holdout:
            self._parts = _holdout_side(self._parts, config, mode)
        self.images = self._parts[0]
        if len(members) > 1 or self.images.labels != self.labels:
            prefixes = [f"{member.name}/" for member in members] if _names_clash(read) else []
            self.images = Concat(self._parts, self.labels, prefixes)
        options = getattr(config, mode).tiles
        self.tiles = _tiles(self.images, options, f"{mode}.tiles", config.path) if options else None
        self.records: Records = self.images if self.tiles is None else self.tiles

        # How often each row of `records` occurs in a training epoch.
        self.repeats = np.repeat([member.repeat for member in members], list(map(len, self._parts)))
        if self.tiles is not None:
            self.repeats = self.repeats.repeat(self.tiles.per_image)
        if self.repeats.sum() > MAX_EPOCH_SAMPLES:
            raise ConfigError(
                f"records gives {self.repeats.sum():,.0f} samples an epoch, and the limit is "
                f"{MAX_EPOCH_SAMPLES:,}",
                "Lower repeat.",
                file=config.path,
            )
        self.warnings = [warning for warning in map(classes.warning, read) if warning]
        if mode == "train" and self.labels.task.has_objects and not config.train.skip_empty:
            self.warnings += _unlabelled_warnings(members)

    @property
    def stored(self) -> list[FileRecords]:
        """The members that are MindRecord files."""
        return [member.records for member in self.members if isinstance(member.records, FileRecords)]

    def image_row(self, row: int) -> int:
        """The row of `images` that a row of `records` shows."""
        return row if self.tiles is None else self.tiles.image_row(row)

    def window(self, row: int) -> Window | None:
        """The part of its image that a row of `records` shows. None without tiles."""
        return None if self.tiles is None else self.tiles.window(row)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for views with the same images in the same order and the same classes, wherever they lie."""
        parts = self.images.column("image_hash"), self.labels.names, self.digest
        return xxhash.xxh3_64_hexdigest(ascii(parts).encode())

    def empty(self) -> list[bool]:
        """For each row of `records`, whether `train.skip_empty` leaves it out."""
        return [not labels for labels in self.records.column("present")]

    @cached_property
    def digest(self) -> str:
        """Differs between views whose rows differ in kind, order or weight. Empty for one set as stored.

        Checkpoints and the states of loaders hold it, so it must not change.
        """
        first, digest = self.members[0], ""
        if len(self.members) > 1 or self._parts[0] is not first.records or first.repeat != 1:
            rows = [(member.repeat, part.column("key")) for member, part in zip(self.members, self._parts)]
            digest = xxhash.xxh3_64_hexdigest(ascii(rows).encode())
        if self.tiles is None:
            return digest
        return xxhash.xxh3_64_hexdigest(f"{digest} {dataclasses.astuple(self.tiles.options)}".encode())


def open_view(config: Config, mode: str, warn: bool = True) -> View:
    """The records that `config` names for 'train' or 'eval'. With `warn`, the view's warnings are logged."""
    entries, training = record_paths(config), mode == "train"
    paths = [entry.path for entry in entries]
    split = config.train.split if training or config.holdout else config.eval.split or ""
    left_out = {}
    if len(entries) > 1 and not (training or config.holdout):
        # Extra training data often has no split to evaluate on. Its classes still count.
        splits = {path: open_splits(path) for path in paths}
        if any(split in own for own in splits.values()):
            left_out = {path: next(iter(own.values())) for path, own in splits.items() if split not in own}
    sets = [left_out[path] if path in left_out else open_split(path, split) for path in paths]
    if config.engine == "plain":
        sets = [records.through_minddataset() for records in sets]
    members = []
    for records, name, entry in zip(sets, _names(paths), entries):
        if entry.path not in left_out:
            records.check_files()
            members.append(Member(records, name, entry.repeat if training else 1.0))
    view = View(members, config, mode, sets)
    view.warnings[:0] = [f"{path} has no split '{split}', so it is not evaluated on." for path in left_out]
    for warning in view.warnings if warn else ():
        _log.warning("%s", warning)
    return view


def record_paths(config: Config) -> list[RecordsEntry]:
    """Every set once, with patterns expanded. A path that is spelled out wins over a pattern that fits it."""
    if config.records is None:
        raise ConfigError(
            "the key 'records' is not set", "Name the converted folder there.", file=config.path
        )
    entries: dict[str, tuple[RecordsEntry, bool]] = {}
    for written in [config.records] if isinstance(config.records, str) else config.records:
        entry = RecordsEntry(written) if isinstance(written, str) else written
        if "\0" in entry.path:
            raise ConfigError(
                f"records holds {entry.path!r}, which is not a path", "Correct it.", file=config.path
            )
        is_pattern = glob.has_magic(entry.path) and not os.path.lexists(entry.path)
        for path in _matches(entry.path, config) if is_pattern else [entry.path]:
            real = os.path.realpath(path)
            if real in entries and entries[real][1] == is_pattern:
                raise ConfigError(
                    f"records names {path} twice",
                    f"Name it once; to train on it more often, write {{path: {path}, repeat: 2}}.",
                    file=config.path,
                )
            if real not in entries or not is_pattern:
                entries[real] = RecordsEntry(path, entry.repeat), is_pattern
    return [entry for entry, _ in entries.values()]


def with_absolute_records(config: Config) -> Config:
    """The config with `records` spelled out, so that its copy names the same sets from any directory."""
    if config.records is None:
        return config
    entries = [RecordsEntry(str(Path(entry.path).absolute()), entry.repeat) for entry in record_paths(config)]
    short = tuple(entry.path if entry.repeat == 1 else entry for entry in entries)
    return dataclasses.replace(config, records=entries[0].path if short == (entries[0].path,) else short)


def _matches(pattern: str, config: Config) -> list[str]:
    """Archives and notes often lie beside the folders, so files count only where no folder fits."""
    paths = sorted(glob.glob(pattern))
    if not paths:
        raise DataError(
            f"nothing fits the pattern '{pattern}' in records. Paths are relative to the working directory",
            "Make records with `segrecord convert SRC OUT`.",
            file=config.path,
        )
    return list(filter(os.path.isdir, paths)) or paths


def _names(paths: list[str]) -> list[str]:
    """The shortest endings of the paths that tell them apart."""
    parts = [Path(path).resolve().parts[1:] for path in paths]
    endings = (["/".join(own[-length:]) for own in parts] for length in range(1, max(map(len, parts)) + 2))
    return next(names for names in endings if len(set(names)) == len(names))


def _names_clash(sets: Sequence[Records]) -> bool:
    """Whether two sets share a key or a video's name. Those must be unique in a view, as in a split."""
    if len(sets) == 1:
        return False
    keys = [key for records in sets for key in records.column("key")]
    names = [name for records in sets for name in videos(records)]
    return len(set(keys)) < len(keys) or len(set(names)) < len(names)


def _holdout_side(sets: Sequence[Records], config: Config, mode: str) -> list[Records]:
    """Each set's rows on the side of the holdout that this mode reads."""
    scores, training = holdout.scores(sets), mode == "train"
    rows = [np.flatnonzero((own < config.holdout) != training) for own in scores]
    if not sum(map(len, rows)):
        every, verb = np.concatenate(scores), "train" if training else "evaluate"
        raise DataError(
            f"holdout: {config.holdout:g} leaves none of the {len(every):,} samples of {sets[0].name} to "
            f"{verb} on",
            holdout.remedy(every),
            file=config.path,
        )
    return [Subset(records, own, None if training else "holdout") for records, own in zip(sets, rows)]


def _tiles(images: Records, options: TileOptions, key: str, config_file: str) -> Tiles:
    if images.labels.task.has_tracks:
        raise ConfigError(
            f"{key} is for single images, and {images.name} holds videos",
            "Use the step crop.",
            file=config_file,
        )
    tiles = Tiles(images, options)
    if excess := tiles.excess():
        raise ConfigError(
            f"{key} cuts {excess}", "Make the tiles larger, or their overlap smaller.", file=config_file
        )
    return tiles


def _unlabelled_warnings(members: Sequence[Member]) -> list[str]:
    """One for each set with unlabelled images, unless no image has labels: the loader refuses such a view."""
    counts = [(member.records, unlabelled(member.records)) for member in members if member.repeat]
    if all(count == len(records) for records, count in counts):
        return []
    return [
        f"{records.name} has no labels for {count:,} of its {len(records):,} images, so whatever they show "
        "is taught as background. Label them, leave them out, or set train.skip_empty."
        for records, count in counts
        if count
    ]
