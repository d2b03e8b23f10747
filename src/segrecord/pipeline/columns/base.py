"""What a column is, and what the writer of one kind of label offers."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from segrecord.config.experiment import OutputOptions
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.objects import VisibleObjects

Batch = dict[str, np.ndarray]


class Layout(NamedTuple):
    """All that decides the shapes of a batch."""

    batch_size: int
    clip: tuple[int, ...]  # (frames,) for videos, and () for images
    size: tuple[int, int]  # the canvas's height and width
    void: int  # the value of an ignored pixel
    output: OutputOptions

    def column(self, shape: tuple[int, ...], dtype: str, filler: object = 0, dense: bool = False) -> Column:
        """The column that holds this shape for each sample."""
        return Column((self.batch_size, *shape), np.dtype(dtype), filler, dense)


class Column(NamedTuple):
    shape: tuple[int, ...]  # with the batch size first
    dtype: np.dtype
    filler: object  # what a slot holds that only fills up evaluation's last batch
    dense: bool  # Every sample overwrites its whole slot. Other columns start as zeros.

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class ColumnWriter(Protocol):
    """Declares the columns of one kind of content, and renders a sample into its slot of them."""

    columns: dict[str, Column]

    def __init__(self, layout: Layout) -> None: ...

    def write(self, plan: Plan, objects: VisibleObjects | None, batch: Batch, slot: int) -> None: ...
