"""ISAT's JSON."""

from __future__ import annotations

from pathlib import Path

from segrecord.core.errors import DataError
from segrecord.core.tasks import Task
from segrecord.formats.text_files import peek
from segrecord.sources.annotation_files import holds_sidecars
from segrecord.sources.base import Request, Split

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "a JSON file of ISAT for each image"


def detect(path: Path) -> bool:
    return holds_sidecars(path, lambda file: b'"ISAT"' in peek(file, 4096))


def find_splits(request: Request) -> list[Split]:
    raise DataError("it looks like ISAT's JSON, and convert does not read that.", file=request.path)
