"""From a config to the splits that one of its modes reads."""

from __future__ import annotations

import logging
from pathlib import Path

from segrecord.config import Config
from segrecord.pipeline.views.members import Member
from segrecord.pipeline.views.paths import record_paths
from segrecord.pipeline.views.view import View
from segrecord.store.opening import open_split, open_splits

_log = logging.getLogger("segrecord")


def open_view(config: Config, mode: str, warn: bool = True) -> View:
    """The records that `config` names for 'train' or 'eval'. With `warn`, the view's warnings are logged."""
    entries, training = record_paths(config), mode == "train"
    split = config.train.split if training or config.holdout else config.eval.split
    warnings = []
    left_out = {}
    if len(entries) > 1 and not (training or config.holdout):
        # Extra training data often has no split to evaluate on. Its classes still count.
        splits = {each.path: open_splits(each.path) for each in entries}
        if any(split in each for each in splits.values()):
            left_out = {path: next(iter(each.values())) for path, each in splits.items() if split not in each}
            warnings = [f"{path} has no split '{split}', so it is not evaluated on." for path in left_out]
    opened = [
        left_out[each.path] if each.path in left_out else open_split(each.path, split) for each in entries
    ]
    members = [
        Member(records, name, entry.repeat if training else 1.0)
        for records, name, entry in zip(opened, _names([each.path for each in entries]), entries)
        if entry.path not in left_out
    ]
    for member in members:
        member.records.check_files()
    view = View.shaped(members, opened, config, mode)
    view.warnings[:0] = warnings
    for warning in view.warnings if warn else ():
        _log.warning("%s", warning)
    return view


def _names(paths: list[str]) -> list[str]:
    """The shortest endings of the paths that tell them apart."""
    parts = [Path(path).resolve().parts[1:] for path in paths]
    endings = (["/".join(each[-length:]) for each in parts] for length in range(1, max(map(len, parts)) + 2))
    return next(names for names in endings if len(set(names)) == len(names))
