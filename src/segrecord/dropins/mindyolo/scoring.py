"""What MindYOLO's test.py needs to score records: the images' ids, and an annotation file that has them.

The script takes an image's id from the stem of its file name, and reports class n as category n. Only for a
path such as `coco/val2017.txt` does it use COCO's category ids.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import msgspec
import xxhash

from segrecord.core.files import atomic_write, locked
from segrecord.dropins.mindyolo.data import YoloData
from segrecord.formats.coco import CocoWriter, image_entry, object_entries
from segrecord.formats.text_files import read_json
from segrecord.store.records import Records

_FILE = "annotations/instances_val2017.json"  # beside val_set, whatever the data is

_log = logging.getLogger("segrecord")


class _Identified(msgspec.Struct):
    id: Any = None


class _ExistingFile(msgspec.Struct):
    images: list[_Identified] = []
    categories: list[_Identified] = []
    segrecord_digest: str = ""  # of the records, in a file that was written here


def image_id(file: str) -> int | str:
    stem = PurePath(file).stem
    return int(stem) if stem.isdecimal() else stem


def file_names(records: Records) -> list[str]:
    """Names that give each image an id of its own: the one from its source's annotations, if it had one."""
    names = [
        f"{key}{PurePath(name).suffix}" if key.isdecimal() and image_id(name) != int(key) else name
        for key, name in zip(records.column("key"), records.column("file_name"))
    ]
    if len(set(map(image_id, names))) == len(names):
        return names
    return [f"{row}-{PurePath(name).name}" for row, name in enumerate(names)]


def provide_annotations(val_set: str, source: YoloData, files: Sequence[str], single_class: bool) -> None:
    """Write the annotations where test.py looks for them. A file of the user's stays, and is checked."""
    if "coco" in val_set and val_set.endswith(("/val2017.txt", "/test-dev2017.txt")):
        return  # The script takes this for COCO itself, with COCO's own file.
    # This is the script's own rule. After a last slash, it looks in the working directory.
    path = Path(val_set[: -len(val_set.split("/")[-1])], _FILE)
    records = source.whole
    names = ["item"] if single_class else records.labels.names[1:]
    digest = xxhash.xxh3_64_hexdigest(msgspec.json.encode([source.shards, names, files]))
    existing = read_json(path, _ExistingFile) if path.exists() else None
    if existing and not existing.segrecord_digest:
        _warn_of_other_ids(path, existing, val_set, len(names), files)
    elif not existing or existing.segrecord_digest != digest:
        try:
            path.parent.mkdir(exist_ok=True)
            with locked(path.with_name(f".{path.name}.lock"), lambda: None), atomic_write(path) as file:
                _write_coco(file, records, files, names, digest)
        except OSError as error:
            _log.warning("cannot write %s, which test.py scores against: %s.", path, error.strerror)
        else:
            _log.warning("wrote the labels of %s to %s, which test.py scores against.", records.name, path)


def _write_coco(
    file: BinaryIO, records: Records, file_names: Sequence[str], class_names: Sequence[str], digest: str
) -> None:
    """Categories are numbered from 0. With a single class name, every object gets that one."""
    categories = [{"id": id, "name": name} for id, name in enumerate(class_names)]
    category_ids = {label: min(label, len(class_names)) - 1 for label in range(1, len(records.labels.names))}
    writer = CocoWriter(file, categories, segrecord_digest=digest)
    for row, file_name in enumerate(file_names):
        record, id = records.record(row), image_id(file_name)
        objects = ({**entry, "image_id": id} for entry in object_entries(record, category_ids))
        writer.add_objects({**image_entry(record, file_name), "id": id}, objects)
    writer.finish()


def _warn_of_other_ids(
    path: Path, existing: _ExistingFile, val_set: str, classes: int, files: Sequence[str]
) -> None:
    if not set(range(classes)) <= {category.id for category in existing.categories}:
        cause = f"its category ids are not 0 to {classes - 1}"
    elif not set(map(image_id, files)) <= {image.id for image in existing.images}:
        cause = "it lacks some of their images' ids"
    else:
        return
    _log.warning(
        "test.py will score %s against %s, and its AP will be wrong: %s. Put the records in a folder with no "
        "such file, and the right one will be written there.",
        val_set,
        path,
        cause,
    )
