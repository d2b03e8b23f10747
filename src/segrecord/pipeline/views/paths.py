"""The paths that the key `records` stands for."""

from __future__ import annotations

import dataclasses
import glob
import os
from pathlib import Path

from segrecord.config import Config
from segrecord.config.experiment import RecordsEntry
from segrecord.core.errors import ConfigError, DataError


def record_paths(config: Config) -> list[RecordsEntry]:
    """Every set once, with patterns expanded. A path that is spelled out wins over a pattern that fits it."""
    if config.records is None:
        raise ConfigError(f"{config.where}the key 'records' is not set. Name the converted folder there.")
    found: dict[str, tuple[RecordsEntry, bool]] = {}
    for each in [config.records] if isinstance(config.records, str) else config.records:
        entry = RecordsEntry(each) if isinstance(each, str) else each
        if "\0" in entry.path:
            raise ConfigError(f"{config.where}records holds {entry.path!r}, which is not a path. Correct it.")
        is_pattern = glob.has_magic(entry.path) and not os.path.lexists(entry.path)
        for path in _matches(entry.path, config) if is_pattern else [entry.path]:
            real = os.path.realpath(path)
            if real in found and found[real][1] == is_pattern:
                raise ConfigError(
                    f"{config.where}records names {path} twice. Name it once; to train on it more often, "
                    f"write {{path: {path}, repeat: 2}}."
                )
            if real not in found or not is_pattern:
                found[real] = RecordsEntry(path, entry.repeat), is_pattern
    return [entry for entry, _ in found.values()]


def with_absolute_records(config: Config) -> Config:
    """The config with `records` spelled out, so that its copy names the same sets from any directory."""
    if config.records is None:
        return config
    entries = [RecordsEntry(str(Path(each.path).absolute()), each.repeat) for each in record_paths(config)]
    short = tuple(each.path if each.repeat == 1 else each for each in entries)
    return dataclasses.replace(config, records=entries[0].path if short == (entries[0].path,) else short)


def _matches(pattern: str, config: Config) -> list[str]:
    """Archives and notes often lie beside the folders, so files count only where no folder fits."""
    paths = sorted(glob.glob(pattern))
    if not paths:
        raise DataError(
            f"{config.where}nothing fits the pattern '{pattern}' in records. Paths are relative to the "
            "working directory. Make records with `segrecord convert SRC OUT`."
        )
    return list(filter(os.path.isdir, paths)) or paths
