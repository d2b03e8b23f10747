"""Converting COCO under ModelZoo's file names, safely when every rank asks at once."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from segrecord.conversion.plans import plan_split
from segrecord.conversion.run import RunOptions, write_splits
from segrecord.conversion.staging import Placement, Staging
from segrecord.core import files
from segrecord.core.errors import RunError, UsageError
from segrecord.dropins.maskrcnn import coco, settings
from segrecord.mindrecord.writer import file_names

_log = logging.getLogger("segrecord")


def data_to_mindrecord_byte_image(
    dataset: str = "coco",
    is_training: bool = True,
    prefix: str = "maskrcnn.mindrecord",
    file_num: int = 8,
    *,
    config: Any = None,
) -> None:
    """Write records as `<prefix>0`, `<prefix>1`, ... in `config.mindrecord_dir`, or as `<prefix>` alone.

    The first file appears last, and a set that has it is left as it is. A second caller waits for the
    first, and a call after a killed one resumes it.
    """
    if dataset != "coco":
        raise UsageError(
            f"the dataset must be 'coco', not {dataset!r}", "For others, use `segrecord convert`."
        )
    if not isinstance(file_num, int) or not 1 <= file_num <= 1000:
        raise UsageError(f"file_num must be from 1 to 1000, not {file_num!r}.")
    path = Path(os.path.abspath(settings.read(settings.Target, config).mindrecord_dir), prefix)
    names = file_names(path.name, file_num)
    first, place = path.with_name(names[0]), Placement(path.parent, f"{path.name}.", names)
    if place.published():
        _log.warning("%s exists, and is kept. Delete %s* to convert again.", first, path)
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _turn(path):
            Staging(place).finish_publishing()
            if not place.published():
                _refuse_strangers(place, names)
                split, classes = coco.list_split(config, is_training)
                write_splits([plan_split(split, classes, coco.OPTIONS, place)], RunOptions())
    except OSError as error:
        raise RunError(
            f"cannot write {error.filename or path}: {error.strerror}",
            "Check the free space and the permissions, and run again to resume.",
        ) from None


def wait_for(file: Path) -> None:
    """If the set that begins with this file is still being written, wait until that is over."""
    if file.is_dir() or Placement(file.parent, names=[file.name]).published():
        return
    for end in range(max(len(file.name.rstrip("0")), 1), len(file.name) + 1):
        path = file.with_name(file.name[:end])
        place = Placement(file.parent, f"{path.name}.", [file.name])
        if _lock_path(path).exists() or place.staging.exists():
            with suppress(OSError), _turn(path):  # Opening the set then says what is wrong with it.
                Staging(place).finish_publishing()


def _lock_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


@contextmanager
def _turn(path: Path) -> Iterator[None]:
    """A block that only one process at a time is in, for one prefix."""
    message = "waiting for another process, which is writing %s"
    with files.locked(_lock_path(path), lambda: _log.warning(message, path)):
        yield


def _refuse_strangers(place: Placement, names: list[str]) -> None:
    if place.staging.exists() or place.manifest_path.exists():
        return
    for name in names:
        if (place.folder / name).exists():
            raise UsageError(
                f"{place.folder / name} is part of an incomplete set that segrecord did not write",
                f"Delete {place.folder / place.prefix[:-1]}*, or choose another prefix.",
            )
