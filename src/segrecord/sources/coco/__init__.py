"""COCO instances, and the exports of labelling tools that follow it: finding the annotation files."""

from __future__ import annotations

import logging
from functools import partial
from pathlib import Path

from segrecord.core.tasks import Task
from segrecord.formats.directories import names_in
from segrecord.formats.text_files import peek
from segrecord.sources.annotation_files import MOST_OPENED, annotation_folders, name_files, split_name
from segrecord.sources.base import Request, Split
from segrecord.sources.coco.listing import read_listing
from segrecord.sources.split_names import split_kind

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = (
    "annotations/instances_<split>.json, <split>/_annotations.coco.json, or another JSON file of "
    "images, annotations and categories at the top or in annotations/"
)
OUTRANKS = ("folders",)

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", "images_info_")
_TOOL_NAMES = ("_annotations.coco", "annotations", "result", "labels", "instances", "instances_default")


def detect(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() == ".json"
    return bool(_annotation_files(path))


def find_splits(request: Request) -> list[Split]:
    found = name_files(request, _annotation_files)
    for file in _other_files(request.path, [file for _, file, _ in found]) if request.path.is_dir() else ():
        if _holds_instances(file):
            logging.getLogger("segrecord").warning(
                "%s holds instances too, and was not read. Name it instances_<split>.json to read it.", file
            )
    return [
        Split(name, file, partial(read_listing, file, finder, request.options.box_form))
        for name, file, finder in found
    ]


def _annotation_files(folder: Path) -> list[Path]:
    places = [(place, names_in(place, (".json",))) for place in annotation_folders(folder)]
    # By name first: a folder of thousands of other JSON files is not worth opening one by one.
    named = [place / name for place, names in places for name in names if _is_telling(name[:-5])]
    found = [file for file in named if _holds_instances(file)]
    others = _other_files(folder, named)
    if found:  # Beside those, another file counts only if it is of a split that they lack.
        have = {"", *(split_kind(split_name(file, folder)) or "train" for file in found)}
        others = [file for file in others if split_kind(split_name(file, folder)) not in have]
    return found + [file for file in others if _holds_instances(file)]


def _other_files(folder: Path, known: list[Path]) -> list[Path]:
    """The first few JSON files besides these that may hold instances."""
    first = [
        at / name for at in annotation_folders(folder) for name in names_in(at, (".json",))[:MOST_OPENED]
    ]
    return [
        file for file in first[:MOST_OPENED] if file not in known and not file.name.startswith(_OTHER_TASKS)
    ]


def _is_telling(stem: str) -> bool:
    return stem in _TOOL_NAMES or stem.startswith("instances_")


def _holds_instances(file: Path) -> bool:
    """A file with a telling name is accepted even if broken, so that reading it says what is wrong."""
    if file.stem.startswith(("instances_", "_annotations.coco")):
        return True
    text = peek(file)
    tables = b'"images"' in text or b'"annotations"' in text
    shapes = b'"segmentation"' in text or b'"bbox"' in text
    classes = b'"images"' in text or b'"categor' in text  # SA-1B's files have neither.
    return b'"segments_info"' not in text and (
        tables or (shapes and classes) if file.stem in _TOOL_NAMES else tables and shapes and classes
    )
