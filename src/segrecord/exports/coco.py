"""COCO instances: OUT/annotations/instances_<split>.json and OUT/<split>/, with the source's ids."""

from __future__ import annotations

import itertools
import json
import logging
from pathlib import Path, PurePosixPath, PureWindowsPath

from segrecord.core.record import Record
from segrecord.core.tasks import Task
from segrecord.exports import image_bytes
from segrecord.exports.base import Format, Job
from segrecord.formats.coco import annotations_of, category_ids, image_of
from segrecord.store import codecs
from segrecord.views.statistics import unlabelled

_log = logging.getLogger("segrecord")


def write(job: Job) -> None:
    labels = job.records.labels
    ids = category_ids(labels)
    folder, images, numbers = _ImageFolder(job), [], itertools.count(1)
    labelled = unlabelled(job.records) < len(job.records)
    with job.path(f"annotations/instances_{job.split}.json").open("w", encoding="ascii") as file:
        # Annotations are written as they come, so they stand before the images.
        file.write('{"info": {}, "licenses": [],\n' + ('"annotations": [' if labelled else ""))
        for record, data in job.map(lambda record: (record, image_bytes.as_in_source(record))):
            name = folder.add(record, data)
            images.append(image_of(record, name))
            if labels.federated:
                images[-1]["neg_category_ids"] = [ids[label] for label in record.negative_labels]
                images[-1]["not_exhaustive_category_ids"] = [
                    ids[each] for each in record.non_exhaustive_labels
                ]
            for annotation, number in zip(annotations_of(record, ids), numbers):
                file.write((",\n" if number > 1 else "\n") + json.dumps({"id": number, **annotation}))
        categories = [{"id": each, "name": labels.names[label]} for label, each in ids.items()]
        file.write("],\n" if labelled else "")
        file.write(f'"categories": {json.dumps(categories)},\n"images": {json.dumps(images)}}}\n')
    if folder.renamed:
        _log.warning(
            "%s images of %s have new file names, because theirs were taken or led outside the folder, as "
            "in %r to %r. The JSON has the new names.",
            *(f"{len(folder.renamed):,}", job.split, *folder.renamed[0]),
        )
    if folder.misnamed:
        _log.warning(
            "%s images of %s, such as %r, are written as PNG data under their own names, because the records "
            "hold their pixels and not their files. To get the files, convert with --keep-bytes.",
            *(f"{len(folder.misnamed):,}", job.split, folder.misnamed[0]),
        )


class _ImageFolder:
    """Gives each image its source's name, or the nearest that is free and inside the folder."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._written: dict[str, Path] = {}
        self.renamed: list[tuple[str, str]] = []
        self.misnamed: list[str] = []

    def add(self, record: Record, data: bytes) -> str:
        suffix = ".jpg" if record.image.codec == codecs.JPEG else ".png"
        stated = PureWindowsPath(record.file_name or record.key + suffix)  # Reads both kinds of slash.
        outside = stated.anchor or ".." in stated.parts
        wanted = PurePosixPath(stated.name if outside else stated.as_posix())
        others = (f"{wanted.with_suffix('')}-{number}{wanted.suffix}" for number in itertools.count(2))
        name = next(each for each in itertools.chain([str(wanted)], others) if self._suits(each, data))
        if name not in self._written:
            self._written[name] = self._job.path(f"{self._job.split}/{name}", record.key)
            self._written[name].write_bytes(data)
        if name != stated.as_posix():
            self.renamed.append((record.file_name or record.key, name))
        if image_bytes.is_misnamed(record):
            self.misnamed.append(name)
        return name

    def _suits(self, name: str, data: bytes) -> bool:
        """Several images may share one file."""
        return name not in self._written or self._written[name].read_bytes() == data


FORMAT = Format(write, tasks=(Task.INSTANCE,), names_hold_split=True)
