"""COCO instances: OUT/annotations/instances_<split>.json and OUT/<split>/, with the source's ids."""

from __future__ import annotations

import itertools
import logging
from pathlib import Path, PurePosixPath, PureWindowsPath

from segrecord.core.record import Record
from segrecord.core.tasks import Task
from segrecord.exports import image_bytes
from segrecord.exports.job import ExportFormat, ExportJob
from segrecord.formats.coco import CocoWriter, category_entries, category_ids, image_entry, object_entries
from segrecord.store import codecs
from segrecord.views.statistics import unlabelled

_log = logging.getLogger("segrecord")


def write(job: ExportJob) -> None:
    labels = job.records.labels
    ids = category_ids(labels)
    folder = _ImageFolder(job)
    labelled = unlabelled(job.records) < len(job.records)
    with job.path(f"annotations/instances_{job.split}.json").open("wb") as file:
        writer = CocoWriter(file, category_entries(labels), labelled)
        for record, data in job.map(lambda record: (record, image_bytes.as_in_source(record))):
            image = image_entry(record, folder.add(record, data))
            if labels.federated:
                image["neg_category_ids"] = [ids[label] for label in record.negative_labels]
                image["not_exhaustive_category_ids"] = [ids[label] for label in record.non_exhaustive_labels]
            writer.add_objects(image, object_entries(record, ids))
        writer.finish()
    folder.warn_of_changes()


class _ImageFolder:
    """Gives each image its source's name, or the nearest that is free and inside the folder."""

    def __init__(self, job: ExportJob) -> None:
        self._job = job
        self._written: dict[str, Path] = {}
        self._renamed: list[tuple[str, str]] = []
        self._misnamed: list[str] = []

    def add(self, record: Record, data: bytes) -> str:
        suffix = ".jpg" if record.image.codec == codecs.JPEG else ".png"
        stated = PureWindowsPath(record.file_name or record.key + suffix)  # Reads both kinds of slash.
        outside = stated.anchor or ".." in stated.parts
        wanted = PurePosixPath(stated.name if outside else stated.as_posix())
        others = (f"{wanted.with_suffix('')}-{number}{wanted.suffix}" for number in itertools.count(2))
        name = next(name for name in itertools.chain([str(wanted)], others) if self._suits(name, data))
        if name not in self._written:
            self._written[name] = self._job.path(f"{self._job.split}/{name}", record.key)
            self._written[name].write_bytes(data)
        if name != stated.as_posix():
            self._renamed.append((record.file_name or record.key, name))
        if image_bytes.is_misnamed(record):
            self._misnamed.append(name)
        return name

    def warn_of_changes(self) -> None:
        if self._renamed:
            stated, written = self._renamed[0]
            _log.warning(
                "%s images of %s have new file names, because theirs were taken or led outside the folder, "
                "as in %r to %r. The JSON has the new names.",
                f"{len(self._renamed):,}",
                self._job.split,
                stated,
                written,
            )
        if self._misnamed:
            _log.warning(
                "%s images of %s, such as %r, are written as PNG data under their own names, because the "
                "records hold their pixels and not their files. To get the files, convert with --keep-bytes.",
                f"{len(self._misnamed):,}",
                self._job.split,
                self._misnamed[0],
            )

    def _suits(self, name: str, data: bytes) -> bool:
        """Whether a name is free, or already has these bytes: several images may share one file."""
        return name not in self._written or self._written[name].read_bytes() == data


FORMAT = ExportFormat(write, tasks=(Task.INSTANCE,), names_hold_split=True)
