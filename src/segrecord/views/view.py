"""The records that one mode of a config reads, as its keys shape them.

    each set ─ Relabel (classes) ─ Subset ─┬─ Concat (records) ─ Tiles (tiles)
    each set ─ Relabel (classes) ─ Subset ─┘

A set's `Subset` lacks the other side of the holdout, what `exclude` names and what a later set corrects. In
training it also lacks what evaluation uses, and images without labels. A wrapper that would change nothing is
left out, so one set as it is stored is read directly.
"""

from __future__ import annotations

import dataclasses
import glob
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import xxhash

from segrecord.config import Config
from segrecord.config.experiment import RecordsEntry, TileOptions
from segrecord.core.errors import ConfigError, DataError, listed
from segrecord.core.files import local_path
from segrecord.core.labels import Relabelling, is_background
from segrecord.core.limits import MAX_EPOCH_SAMPLES
from segrecord.store.file_records import FileRecords
from segrecord.store.opening import open_split, open_splits, split_names
from segrecord.store.records import Records, videos
from segrecord.views import corrections, holdout, identity
from segrecord.views.classes import JointClasses
from segrecord.views.exclusion import excluded_rows
from segrecord.views.statistics import labelled_rows, unlabelled
from segrecord.views.tiles import Tiles, Window
from segrecord.views.wrappers import Concat, Relabel, Subset

_log = logging.getLogger("segrecord")


@dataclass(frozen=True)
class Member:
    """One set that a view reads."""

    records: Records  # as they are stored
    name: str = ""  # goes before the set's keys, where two sets share some
    repeat: float = 1.0
    complete: bool = False  # Its images show nothing of the classes that it does not label.
    names_split: bool = False  # The config's path is this very split, and not a folder of splits.
    left_out: list[int] = field(default_factory=list)  # rows

    def without(self, rows: Iterable[int]) -> Member:
        return dataclasses.replace(self, left_out=sorted({*self.left_out, *rows}))


class View:
    """What a loader reads: `records`, with a row for each sample, and the whole `images` that those show.

    The two are the same unless the config has tiles. `all_sets` are those whose classes count, in the
    config's order, where this mode reads only some of them.

    A checkpoint of format version 1 holds a place among samples that were chosen by the `legacy` rules:
    only the holdout leaves images out of training, sets may label different classes, and a label map's
    background is a class like any other.
    """

    def __init__(
        self,
        members: Sequence[Member],
        config: Config,
        mode: str,
        all_sets: Sequence[Records] = (),
        legacy: bool = False,
    ) -> None:
        self.members, self.legacy, read = members, legacy, [member.records for member in members]
        self._arguments = config, mode, all_sets, legacy
        self.notes: list[str] = []  # what the config has asked to leave out
        self.warnings: list[str] = []  # what is left out although the config has not asked
        classes = JointClasses(all_sets or read, read, config, legacy)
        self.labels = classes.labels
        self.relabellings: list[Relabelling | None] = list(map(classes.relabelling, read))
        self.rows = self._chosen_rows(config, mode == "train")  # of each member
        if not legacy:
            self._check_classes(classes, config, mode == "train")
        self._parts: list[Records] = []
        for records, relabelling, rows in zip(read, self.relabellings, self.rows):
            part = Relabel(records, relabelling) if relabelling else records
            if config.holdout or len(rows) < len(records):
                part = Subset(part, rows, "holdout" if config.holdout and mode == "eval" else None)
            self._parts.append(part)
        self.images = self._parts[0]
        if len(members) > 1 or self.images.labels != self.labels:
            prefixes = [f"{member.name}/" for member in members] if _names_clash(read) else []
            self.images = Concat(self._parts, self.labels, prefixes)
        self.tiles = _tiles(self.images, config, mode)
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

    def without(self, rows: Sequence[Sequence[int]]) -> View:
        """The same view, less these stored rows of each member."""
        members = [member.without(own) for member, own in zip(self.members, rows)]
        return View(members, *self._arguments)

    def empty(self) -> list[bool]:
        """For each row of `records`, whether it shows nothing but crowds, background and ignored pixels."""
        names = () if self.legacy or not self.labels.task.has_label_map else self.labels.names
        background = {label for label, name in enumerate(names) if is_background(name)}
        return list(map(background.issuperset, self.records.column("present")))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for views with the same images, order, repeats, tiles and classes, wherever their files lie.

        Keys and labels do not count. Checkpoints and the states of loaders hold it, so it must not change.
        """
        tiles = self.tiles and (
            self.tiles.options.width,
            self.tiles.options.height,
            self.tiles.options.overlap,
        )
        frames = list(map(len, videos(self.images).values()))
        digest = xxhash.xxh3_64(msgspec.json.encode([self.labels.task, self.labels.names, tiles, frames]))
        digest.update("".join(self.images.column("image_hash")).encode())
        digest.update(self.repeats.astype("<f8").data)
        return digest.hexdigest()

    @cached_property
    def digest(self) -> str:
        """Differs between views whose rows differ in kind, order or weight. Empty for one set as stored.

        Checkpoints of format version 1, and loader states of their time, hold it in place of a `fingerprint`.
        """
        first, digest = self.members[0], ""
        if len(self.members) > 1 or self._parts[0] is not first.records or first.repeat != 1:
            rows = [(member.repeat, part.column("key")) for member, part in zip(self.members, self._parts)]
            digest = xxhash.xxh3_64_hexdigest(ascii(rows).encode())
        if self.tiles is None:
            return digest
        return xxhash.xxh3_64_hexdigest(f"{digest} {dataclasses.astuple(self.tiles.options)}".encode())

    def _chosen_rows(self, config: Config, training: bool) -> list[np.ndarray]:
        sets = [member.records for member in self.members]
        chosen = [np.ones(len(records), bool) for records in sets]
        for own, member in zip(chosen, self.members):
            own[member.left_out] = False
        corrected = []
        if len(sets) > 1 and not (self.legacy and training):
            corrected = corrections.superseded(sets, chosen, config.path)
        if config.holdout:
            chosen = [
                own & side for own, side in zip(chosen, _holdout_side(sets, config, training, self.legacy))
            ]
        for records, own, replaced in zip(sets, chosen, corrected):
            if count := (own & replaced).sum():
                self.notes.append(f"a later set has the labels for {_share(count, records)}.")
                own &= ~replaced
        if training and self.labels.task.has_objects and not self.legacy:
            labelled = [own & labelled_rows(records) for records, own in zip(sets, chosen)]
            if any(map(np.any, labelled)):  # Otherwise the loader says that there are no labels at all.
                self.warnings += [
                    f"training leaves out {_share(count, records)}, which have no labels."
                    for records, own, kept in zip(sets, chosen, labelled)
                    if (count := own.sum() - kept.sum())
                ]
                chosen = labelled
        return list(map(np.flatnonzero, chosen))

    def _check_classes(self, classes: JointClasses, config: Config, training: bool) -> None:
        """Refuse a set whose images may show a class that it does not label."""
        taught = [
            (member, rows)
            for member, rows in zip(self.members, self.rows)
            if member.repeat and unlabelled(member.records) < len(member.records)
        ]
        lacked = [classes.lacked(member.records) for member, _ in taught]
        for (member, rows), names in zip(taught, lacked):
            # A class that none of the sets labels has nothing to be taught by, or scored against.
            names = [name for name in names if not all(name in others for others in lacked)]
            if names and len(rows) and not member.complete:
                taken = "background" if self.labels.task.has_objects else "another class"
                raise ConfigError(
                    f"{member.records.name} does not label {listed(names)}, as another set does. Whatever "
                    f"its images show of that would be {'taught' if training else 'scored'} as {taken}",
                    "If they show none, write its entry in records as {path: ..., complete: true}. Otherwise "
                    "merge or drop classes with the key classes.",
                    file=config.path,
                )


def open_view(config: Config, mode: str, warn: bool = True, legacy: bool = False) -> View:
    """The records that `config` names for 'train' or 'eval'. With `warn`, the view's warnings are logged."""
    entries, training = record_paths(config), mode == "train"
    paths = [entry.path for entry in entries]
    names = _names(paths)
    if training or config.holdout:
        read = {path: open_split(path, config.train.split) for path in paths}
    elif config.eval.split is None:
        raise ConfigError(
            "eval.split is null, so there is nothing to evaluate on",
            "Name a split, or set holdout.",
            file=config.path,
        )
    else:
        read = _evaluated(paths, config.eval.split) or {
            path: open_split(path, config.eval.split) for path in paths
        }
    # Extra training data often has no split to evaluate on. Its classes still count.
    sets = [read[path] if path in read else next(iter(open_splits(path).values())) for path in paths]
    if config.engine == "plain":
        sets = [records.through_minddataset() for records in sets]
    excluded, members, notes, warnings = excluded_rows(config, dict(zip(names, paths))), [], [], []
    for records, name, entry in zip(sets, names, entries):
        if entry.path not in read:
            warnings.append(f"{entry.path} has no split '{config.eval.split}', so it is not evaluated on.")
            continue
        records.check_files()
        repeat, rows = entry.repeat if training else 1.0, excluded.get(records.name, [])
        members.append(Member(records, name, repeat, entry.complete, not split_names(entry.path), rows))
        if rows:
            notes.append(f"exclude leaves out {_share(len(rows), records)}.")
    if training and not (legacy or config.holdout) and config.eval.split not in (None, config.train.split):
        members = _without_evaluated(members, paths, excluded, config, warnings)
    view = View(members, config, mode, sets, legacy)
    if not len(view.images) and notes:
        raise ConfigError(
            f"exclude leaves no image of {view.images.name}", "Exclude fewer.", file=config.path
        )
    view.notes[:0], view.warnings[:0] = notes, warnings
    for warning in view.warnings if warn else ():
        _log.warning("%s", warning)
    return view


def _evaluated(paths: list[str], split: str) -> dict[str, FileRecords]:
    """By its path, each set's split of this name. A path that is itself a split counts if it has the name."""
    splits = {path: split_names(path) for path in paths}
    sets = {path: open_split(path, split) for path, names in splits.items() if split in names or not names}
    return {path: records for path, records in sets.items() if splits[path] or records.split == split}


def _without_evaluated(
    members: list[Member],
    paths: list[str],
    excluded: Mapping[str, list[int]],
    config: Config,
    warnings: list[str],
) -> list[Member]:
    """The training sets without the images that evaluation uses, and without their relatives."""
    if all(member.names_split for member in members):
        return members
    evaluated = list(_evaluated(paths, config.eval.split or "").values())
    if not evaluated:
        return members
    tables = identity.comparable_marks([*(member.records for member in members), *evaluated])
    used = identity.distinct(
        np.delete(table, excluded.get(records.name, []), axis=0)
        for records, table in zip(evaluated, tables[len(members) :])
    )
    kept, where = [], f"in the split {config.eval.split} (as the same file, video or Roboflow photo)"
    for member, related in zip(members, identity.relatives(tables[: len(members)], used)):
        if count := np.delete(related, member.left_out).sum():
            result = (
                "They are trained on, as records names their split"
                if member.names_split
                else "Training leaves them out"
            )
            warnings.append(f"{_share(count, member.records)} are also {where}. {result}.")
        kept.append(member if member.names_split else member.without(np.flatnonzero(related).tolist()))
    if warnings and all(len(member.left_out) == len(member.records) for member in kept):
        raise ConfigError(
            f"every image of {members[0].records.name} is also {where}, so none is left to train on",
            "Set holdout: 0.1 to evaluate on a share of them, or eval.split: null to train on all.",
            file=config.path,
        )
    return kept


def _share(count: int, records: Records) -> str:
    return f"{count:,} of the {len(records):,} images of {records.name}"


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
        local_path(entry.path)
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
                entries[real] = dataclasses.replace(entry, path=path), is_pattern
    return [entry for entry, _ in entries.values()]


def with_absolute_records(config: Config) -> Config:
    """The config with `records` and `exclude` spelled out, so that its copy works from any directory."""
    if isinstance(config.exclude, str):
        config = dataclasses.replace(config, exclude=str(local_path(config.exclude).expanduser().absolute()))
    if config.records is None:
        return config
    entries = [
        dataclasses.replace(entry, path=str(Path(entry.path).absolute())) for entry in record_paths(config)
    ]
    short = tuple(entry.path if entry == RecordsEntry(entry.path) else entry for entry in entries)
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


def _holdout_side(sets: Sequence[Records], config: Config, training: bool, legacy: bool) -> list[np.ndarray]:
    """For each row of each set, whether it is on the side of the holdout that this mode reads."""
    scores = holdout.scores(sets, legacy)
    sides = [(own < config.holdout) != training for own in scores]
    if not any(map(np.any, sides)):
        every, verb = np.concatenate(scores), "train" if training else "evaluate"
        raise DataError(
            f"holdout: {config.holdout:g} leaves none of the {len(every):,} samples of {sets[0].name} to "
            f"{verb} on",
            holdout.remedy(every),
            file=config.path,
        )
    return sides


def _tiles(images: Records, config: Config, mode: str) -> Tiles | None:
    options, task = getattr(config, mode).tiles, images.labels.task
    if options is None:
        return None
    if task.has_tracks:
        raise ConfigError(
            f"{mode}.tiles is for single images, and {images.name} holds videos",
            "Use the step crop.",
            file=config.path,
        )
    overlap, side = options.overlap, min(options.width, options.height)
    if overlap is None:  # Stitching tells touching objects apart by the strip that two tiles share.
        overlap = max(side // 8, min(side // 2, 4)) if task.has_objects or task.has_segments else 0
    tiles = Tiles(images, TileOptions(options.width, options.height, overlap))
    if excess := tiles.excess():
        raise ConfigError(
            f"{mode}.tiles cuts {excess}",
            "Make the tiles larger, or their overlap smaller.",
            file=config.path,
        )
    return tiles
