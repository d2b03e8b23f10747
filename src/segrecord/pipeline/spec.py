"""The names, shapes and types of a batch's columns, which are known without reading a row."""

from __future__ import annotations

from dataclasses import dataclass

from segrecord.config import Config
from segrecord.core.labels import LabelSpace
from segrecord.core.tasks import Task
from segrecord.pipeline.columns import Column, Layout, writers_for
from segrecord.pipeline.recipe import Mode
from segrecord.pipeline.sampler import FILLER


@dataclass(frozen=True)
class BatchSpec:
    task: Task
    layout: Layout
    columns: dict[str, Column]  # in the order of a batch

    @classmethod
    def of(cls, labels: LabelSpace, config: Config, mode: Mode, size: tuple[int, int]) -> BatchSpec:
        """For steps that end at `size`."""
        clip = (config.clip.frames,) if labels.task.has_tracks else ()
        layout = Layout(config.batch_size, clip, size, labels.void, config.output)
        image, *others = writers_for(labels.task, layout)
        columns = {**image.columns, "image_shape": layout.column((6,), "float32", (*size, 1, 1, 0, 0))}
        for writer in others:
            columns.update(writer.columns)
        if config.output.with_index or mode == "eval":
            columns["index"] = layout.column(clip, "int32", FILLER)
        return cls(labels.task, layout, columns)

    @property
    def size(self) -> tuple[int, int]:
        """The canvas's height and width."""
        return self.layout.size

    @property
    def bytes(self) -> int:
        return sum(column.bytes for column in self.columns.values())
