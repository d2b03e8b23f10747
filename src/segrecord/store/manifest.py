"""`manifest.json`: what a split holds. It is written last, so records without one are unfinished."""

from __future__ import annotations

from pathlib import Path
from typing import Optional, Union

import msgspec
import xxhash

from segrecord.core.errors import DataError
from segrecord.core.files import atomic_write
from segrecord.core.labels import LabelSpace
from segrecord.core.tasks import Task
from segrecord.mindrecord.reader import unreadable

NAME = "manifest.json"
FORMAT = "segrecord"
VERSION = 2


class Shard(msgspec.Struct, frozen=True):
    name: str
    number: int  # part of each row's checksum
    rows: int
    bytes: int
    digest: str  # see `checksums.digest`
    file_hash: str = ""  # of every byte; only `verify` takes the time


class Video(msgspec.Struct, frozen=True):
    name: str
    frames: int


class Statistics(msgspec.Struct):
    """Counts over a split. Each adds up across shards, and has no entry for what never occurs."""

    unlabelled: int = 0
    empty: int = 0  # labelled images with no example of any class
    objects: int = 0
    crowds: int = 0
    image_bytes: int = 0  # of the source's image files
    image_sizes: dict[str, int] = {}  # "640x480": images
    class_images: dict[int, int] = {}  # label: images with an example of it; crowds are no example
    class_objects: dict[int, int] = {}  # label: objects other than crowds
    class_pixels: dict[int, int] = {}  # label, or the ignore value: pixels of label maps
    objects_per_image: dict[int, int] = {}  # objects with crowds: images
    object_sides: dict[int, int] = {}  # s: objects whose area's square root is at least s and under 2s

    def add(self, other: Statistics) -> None:
        for name in self.__struct_fields__:
            mine, theirs = getattr(self, name), getattr(other, name)
            if isinstance(mine, dict):
                for key, count in theirs.items():
                    mine[key] = mine.get(key, 0) + count
            else:
                setattr(self, name, mine + theirs)


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    task: Task
    split: str
    source_format: str
    source_digest: str = ""  # tells the same conversion from another
    classes: list[str]
    source_ids: list[Union[int, str, None]]
    things: list[bool]
    ignore: int = 255
    divisor: Optional[int] = None
    federated: bool = False  # As in LVIS, an image says nothing of a class that it does not list.
    shards: list[Shard]
    videos: list[Video] = []
    statistics: Statistics = msgspec.field(default_factory=Statistics)
    problems: dict[str, int] = {}  # kind: count
    warnings: list[str] = []
    checksum: str = ""

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def labels(self) -> LabelSpace:
        return LabelSpace(
            self.task,
            tuple(self.classes),
            tuple(self.things),
            tuple(self.source_ids),
            self.ignore,
            self.divisor,
            self.federated,
        )


class _Stamp(msgspec.Struct):
    format: str
    version: int


def is_ours(path: Path) -> bool:
    """Whether a file looks like our manifest, even a damaged one. Other tools write a manifest.json too."""
    return path.is_file() and f'"{FORMAT}"'.encode() in path.read_bytes()


def write(manifest: Manifest, path: Path) -> None:
    checked = msgspec.structs.replace(manifest, checksum=_checksum(manifest))
    with atomic_write(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(checked), indent=1) + b"\n")


def read(path: Path) -> Manifest:
    remedy = "Restore it from a copy, or convert again into a new folder."
    try:
        data = path.read_bytes()
        stamp = msgspec.json.decode(data, type=_Stamp)
        if stamp.format != FORMAT:
            raise ValueError(f"its format is '{stamp.format}'")
        if stamp.version > VERSION:
            raise DataError(
                f"these records have format version {stamp.version}, and this segrecord reads up to "
                f"{VERSION}",
                "Upgrade segrecord.",
                file=path,
            )
        if stamp.version < 1:
            raise ValueError(f"its version is {stamp.version}")
        manifest = msgspec.json.decode(data, type=Manifest)
    except OSError as error:
        raise unreadable(path, error) from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is damaged, or not a segrecord manifest: {error}", remedy) from None
    if manifest.checksum != _checksum(manifest):
        raise DataError(f"{path} was edited or damaged: its checksum does not match", remedy)
    return manifest


def _checksum(manifest: Manifest) -> str:
    """Covers what gives the rows their meaning. The list is part of each format version."""
    shards = [(s.name, s.number, s.rows, s.bytes, s.digest, s.file_hash) for s in manifest.shards]
    videos = [(video.name, video.frames) for video in manifest.videos]
    table = manifest.classes, manifest.source_ids, manifest.things, manifest.ignore, manifest.divisor
    later = [manifest.version, manifest.federated] if manifest.version > 1 else []
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode([manifest.task, table, shards, videos, *later]))
