"""What a column is, and what the writer of one kind of label offers."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol, Union

import numpy as np

from segrecord.config.experiment import OutputOptions
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.layers import Draw
from segrecord.pipeline.render.objects import VisibleObjects

Batch = dict[str, np.ndarray]
# For each column, the values that a sample's slot begins with, or a function that draws into the slot.
Contents = dict[str, Union[np.ndarray, Draw]]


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
    """Declares the columns of one kind of content, and says what a sample puts into them.

    Python is several times slower just after a decoder or a kernel has emptied the processor's caches. So
    `prepare` does all that is small, for several samples in a row, and leaves only bare calls for later.
    """

    columns: dict[str, Column]

    def __init__(self, layout: Layout) -> None: ...

    def prepare(self, plan: Plan, objects: VisibleObjects | None) -> Contents: ...
