"""Telling one conversion from another, by a digest of its declared inputs.

The digest covers the options, the class table, what the listing says of each item, the path, size and time of
each item's files, and each label reader's `fingerprint()`. Only plain values go in, so the classes and fields
of the readers can be renamed without making finished records look like another conversion's.
"""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import xxhash

from segrecord.config.conversion import ConvertOptions
from segrecord.core.tasks import Task
from segrecord.sources.base import Item, Listing

# Raise this whenever the same files and options would give other rows: when a reader or a check is corrected,
# or a default changes. `convert` then asks for --overwrite, where it would have said "already converted".
READERS_REVISION = 5


class Stamp(NamedTuple):
    """The state of one item's inputs."""

    digest: bytes
    source_bytes: int  # of its image and its label files


def stamp(item: Item) -> Stamp:
    image = _file_state(item.image_file)
    further = list(map(_file_state, item.further_images))
    label_files = [_file_state(file) for file in item.labels.files] if item.labels else []
    listed = item.key, item.key_is_number, item.file_name, item.size, item.exif, item.video, item.frame
    federated = item.negative_labels, item.non_exhaustive_labels
    labels = item.labels.fingerprint() if item.labels else None
    image_bytes = image.size if isinstance(item.image, Path) else item.image.size
    return Stamp(
        _digest([listed, federated, image, further, label_files, labels]),
        image_bytes + sum(file.size for file in (*further, *label_files)),
    )


def rules_digest(
    format: str, task: Task, options: ConvertOptions, listing: Listing, class_names: Sequence[str]
) -> bytes:
    """Covers what a split's items share. Options at their defaults are left out, so more can be added."""
    chosen = dataclasses.replace(options, format=format, task=task)
    changed = {
        option.name: getattr(chosen, option.name)
        for option in dataclasses.fields(chosen)
        if getattr(chosen, option.name) != option.default
    }
    categories = [
        (category.name, category.source_id, category.thing, category.frequency)
        for category in listing.categories
    ]
    values = listing.ignore, listing.divisor, listing.federated, listing.painted
    return _digest([sorted(changed.items()), categories, values, class_names])


def source_digest(rules: bytes, stamps: Sequence[Stamp]) -> str:
    """The identity of a split or of one shard, as in `1:8c0f4e1d27b3a965`. The revision comes first."""
    hasher = xxhash.xxh3_64(rules)
    for item_stamp in stamps:
        hasher.update(item_stamp.digest)
    return f"{READERS_REVISION}:{hasher.hexdigest()}"


def is_of_these_readers(digest: str) -> bool:
    """Whether a `source_digest` has this revision, and so can be compared with a new one."""
    return digest.startswith(f"{READERS_REVISION}:")


class _FileState(NamedTuple):
    path: str
    size: int = 0
    modified_ns: int = 0


def _file_state(file: Path) -> _FileState:
    try:
        status = os.stat(file)
    except OSError:  # The item's task reports the missing file.
        return _FileState(str(file))
    return _FileState(str(file), status.st_size, status.st_mtime_ns)


def _hash_of_bytes(value: object) -> str:
    if not isinstance(value, bytes):
        raise TypeError(f"a fingerprint holds only plain values, and not a {type(value).__name__}")
    return xxhash.xxh3_64_hexdigest(value)


_encode = json.JSONEncoder(default=_hash_of_bytes, check_circular=False).encode


def _digest(value: object) -> bytes:
    return xxhash.xxh3_64_digest(_encode(value).encode())
