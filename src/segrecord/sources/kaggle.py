"""Kaggle's CSV of run lengths."""

from __future__ import annotations

from pathlib import Path

from segrecord.core.errors import DataError
from segrecord.core.tasks import Task
from segrecord.sources.annotation_files import files_that
from segrecord.sources.base import Request, Split

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "a CSV file of run lengths, beside a folder of images"


def detect(path: Path) -> bool:
    return bool(files_that(lambda text: b"EncodedPixels" in text, ".csv", path))


def find_splits(request: Request) -> list[Split]:
    raise DataError(
        "it looks like Kaggle's CSV of run lengths, and convert does not read that.", file=request.path
    )
