"""COCO instances, and the exports of labelling tools that follow it: finding the annotation files."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from segrecord.core.tasks import Task
from segrecord.sources.base import Request, Split
from segrecord.sources.coco.listing import read_listing
from segrecord.sources.common.image_paths import ImageFinder
from segrecord.sources.common.json_files import peek
from segrecord.sources.common.split_names import is_split, split_kind, split_word
from segrecord.sources.common.walking import files_in, folders_in

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = (
    "annotations/instances_<split>.json, <split>/_annotations.coco.json, or another JSON file of "
    "images, annotations and categories at the top or in annotations/"
)
OUTRANKS = ("folders",)

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", "images_info_")
_TOOL_NAMES = ("_annotations.coco", "annotations", "result", "labels", "instances", "instances_default")
_IMAGE_FOLDERS = ("", "images", "data", "JPEGImages")


def detect(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() == ".json"
    return bool(_annotation_files(path))


def find_splits(request: Request) -> list[Split]:
    lone = request.path.is_file()
    root = _root_of(request.path) if lone else request.path
    files = [request.path] if lone else _annotation_files(root)
    names = [_split_name(file, root) for file in files]
    if len(files) > 1 and names.count("") == 1 and any(name.lower().startswith("train") for name in names):
        names[names.index("")] = "default"  # Only a set with no other training split is taken for one.
    return [
        Split(name, file, partial(read_listing, file, _finder(file, name, root, request.images)))
        for name, file in zip(names, files)
    ]


def _annotation_files(folder: Path) -> list[Path]:
    files = files_in(folder, (".json",))
    for inner in folders_in(folder):
        if inner.name.lower() == "annotations" or is_split(inner.name):
            files += files_in(inner, (".json",))
    # By name first: a folder of thousands of other JSON files is not worth opening one by one.
    named = [file for file in files if file.stem in _TOOL_NAMES or file.stem.startswith("instances_")]
    found = [file for file in named if _holds_instances(file)]
    others = [file for file in files[:50] if file not in named and not file.name.startswith(_OTHER_TASKS)]
    if found:  # Beside those, another file counts only if it is of a split that they lack.
        have = {"", *(split_kind(_split_name(file, folder)) or "train" for file in found)}
        others = [file for file in others if split_kind(_split_name(file, folder)) not in have]
    return found + [file for file in others if _holds_instances(file)]


def _holds_instances(file: Path) -> bool:
    """A file with a telling name is accepted even if broken, so that reading it says what is wrong."""
    if file.stem.startswith(("instances_", "_annotations.coco")):
        return True
    text = peek(file)
    tables = b'"images"' in text or b'"annotations"' in text
    shapes = b'"segmentation"' in text or b'"bbox"' in text
    return b'"segments_info"' not in text and (
        tables or shapes if file.stem in _TOOL_NAMES else tables and shapes
    )


def _root_of(file: Path) -> Path:
    return file.parent.parent if file.parent.name.lower() == "annotations" else file.parent


def _split_name(file: Path, root: Path) -> str:
    if file.stem.startswith("instances_"):
        return "" if file.stem == "instances_default" else file.stem.removeprefix("instances_")
    if file.parent != root and file.parent.name.lower() != "annotations":
        return file.parent.name
    return split_word(file.stem) or (split_word(file.parent.name) if is_split(file.parent.name) else "")


def _finder(file: Path, name: str, root: Path, images: Path | None) -> ImageFinder:
    """Where a split has a folder of its own, a namesake in another split's must not stand in for an image."""
    top = images or root
    own = [top / (name or "default"), top / "images" / (name or "default")]
    if images is None and file.parent != root and file.parent.name.lower() != "annotations":
        own.insert(0, file.parent)
    own = [folder for folder in own if folder.is_dir()]
    kind = split_kind(name)
    beside = [] if own or not kind else [*folders_in(top), *folders_in(top / "images")]
    near = [*own, *(folder for folder in beside if split_kind(folder.name) == kind), top]
    return ImageFinder(own or [top], [each / inner for each in near for inner in _IMAGE_FOLDERS])
