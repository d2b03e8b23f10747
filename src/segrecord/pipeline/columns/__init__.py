"""A batch's columns: one writer for the image, and one for each kind of label."""

from __future__ import annotations

from segrecord.core.tasks import LabelKind, Task
from segrecord.pipeline.columns.base import Batch, Column, ColumnWriter, Contents, Layout
from segrecord.pipeline.columns.image import ImageWriter
from segrecord.pipeline.columns.label_map import LabelMapWriter
from segrecord.pipeline.columns.objects import ObjectsWriter

__all__ = ["Batch", "Column", "ColumnWriter", "Contents", "Layout", "writers_for"]

WRITERS: dict[LabelKind, type[ColumnWriter]] = {
    LabelKind.OBJECTS: ObjectsWriter,
    LabelKind.CLASS_MAP: LabelMapWriter,
    LabelKind.SEGMENT_MAP: LabelMapWriter,
    LabelKind.TRACK_MAP: LabelMapWriter,
}


def writers_for(task: Task, layout: Layout) -> list[ColumnWriter]:
    """The image's writer, and then those of the task's labels."""
    return [ImageWriter(layout), *(writer(layout) for kind, writer in WRITERS.items() if kind in task.labels)]
