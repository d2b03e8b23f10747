"""Files that ModelZoo's Mask R-CNN wrote, for those whose source data is gone."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from segrecord.core.errors import UsageError
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import BACKGROUND
from segrecord.core.tasks import Task
from segrecord.mindrecord import modelzoo_files
from segrecord.mindrecord.modelzoo_files import File, Row
from segrecord.sources.base import Category, Draft, Item, Labels, Listing, Request, Split
from segrecord.sources.common.walking import files_in

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "MindRecord files of ModelZoo's Mask R-CNN, such as MaskRcnn.mindrecord0"

_SPLIT_WORD = re.compile(r"(?<![a-z])(?:(train)|e?(val)|(test))", re.I)


@dataclass(frozen=True)
class _Image:
    row: Row

    @property
    def container(self) -> Path:
        return self.row.file

    @property
    def stored_bytes(self) -> int:
        return self.row.image.length

    def read_bytes(self) -> bytes:
        return self.row.read_image()


@dataclass(frozen=True)
class _Labels:
    row: Row
    files: Sequence[Path] = ()  # The image's container stands for them.

    @property
    def stored_bytes(self) -> int:
        return sum(4 * min(max(y1 - y0, 0), 2**14) + 256 for _, y0, _, y1, _, _ in self.row.objects.tolist())

    def read(self, height: int, width: int, report: Report) -> Labels:
        with _as_bad_item(self.row.file):
            masks = self.row.read_masks()
        drafts = []
        for number, (x0, y0, x1, y1, label, crowd) in enumerate(self.row.objects.tolist()):
            with report.item(self.row.file, f"object {number + 1}"):
                if not label:
                    raise BadItem(Kind.UNKNOWN_CLASS, "its label is 0, which is the background")
                # Truncating to integers can leave a thin object's box with no area. Its mask then gives one.
                box = (x0, y0, x1 - x0, y1 - y0) if x1 > x0 and y1 > y0 else None
                drafts.append(Draft(f"object {number + 1}", label - 1, masks[number], box, bool(crowd)))
        return Labels(drafts)


def detect(path: Path) -> bool:
    return bool(_candidates(path))


def find_splits(request: Request) -> list[Split]:
    sets = list(dict.fromkeys(tuple(modelzoo_files.members(file)) for file in _candidates(request.path)))
    return [
        Split(_split_name(files[0]), files[0], partial(_read_listing, files, request.options.classes))
        for files in sets
    ]


def _candidates(path: Path) -> list[Path]:
    files = [path] if path.is_file() else files_in(path, ("",))
    names = {file.name for file in files}
    likely = (
        file for file in files if file == path or "mindrecord" in file.name or f"{file.name}.db" in names
    )
    return [file for file in likely if modelzoo_files.is_member(file)]


def _split_name(first: Path) -> str:
    """By the file's name, as in MaskRcnn_eval.mindrecord, or else by whether it has labels."""
    word = _SPLIT_WORD.search(first.name)
    if word:
        return word[word.lastindex or 0].lower()
    file = File(first)
    try:
        return "val" if len(file) and file.row(0).size is None else ""
    except (OSError, ValueError):
        return ""  # Listing it reports the row.


def _read_listing(paths: Sequence[Path], classes: Sequence[str] | None, report: Report) -> Listing:
    items: list[Item] = []
    used: set[int] = set()
    for number, (file, index) in enumerate(modelzoo_files.each_row([File(path) for path in paths])):
        with report.item(file.path, f"image {number}"), _as_bad_item(file.path):
            row = file.row(index)
            labels = None if row.size is None else _Labels(row)
            items.append(Item(str(number), _Image(row), row.file_name(number), labels, row.size, True))
            used.update(row.objects[:, 4].tolist())
    names = _class_names(classes, max(used, default=0), paths[0])
    return Listing([Category(name, label, used=label in used) for label, name in enumerate(names, 1)], items)


def _class_names(classes: Sequence[str] | None, highest: int, file: Path) -> Sequence[str]:
    """For the labels from 1 up."""
    if classes is None:
        return modelzoo_files.numbered_classes(highest)
    names = classes[1:] if classes[0] == BACKGROUND else classes
    if highest > len(names):
        raise UsageError(
            f"{file} has labels up to {highest}, and {len(names)} classes were named. The files hold no "
            "names, so list all of config.coco_classes, in its order."
        )
    return names


@contextmanager
def _as_bad_item(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise BadItem(Kind.BAD_ENTRY, f"its row is damaged: {error}", file, "Restore the file.") from None
