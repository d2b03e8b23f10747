"""The decoded view of a record that users see."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from segrecord.core import rle
from segrecord.core.errors import UsageError, suggest
from segrecord.core.record import Record
from segrecord.store import codecs

_FIELDS = ("key", "image", "boxes", "labels", "crowd", "masks", "label_map")


class Sample:
    """One image and its labels. Pixels and masks are decoded on first use."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self.key: str = record.key
        self.boxes: np.ndarray = record.objects.corners().astype(np.float32)
        self.labels: np.ndarray = record.objects.labels.copy()
        self.crowd: np.ndarray = record.objects.crowd.copy()

    @cached_property
    def image(self) -> np.ndarray:
        """[H, W, bands], in the type that is stored: uint8 RGB for an ordinary picture."""
        return np.require(codecs.decode_image(self._record), requirements=["C", "W"])

    @cached_property
    def masks(self) -> np.ndarray:
        """bool [N, H, W]."""
        record = self._record
        masks = np.zeros((len(record.objects), record.height, record.width), bool)
        for index in range(len(masks)):
            masks[index] = rle.to_mask(record.objects.mask(index), record.height, record.width)
        return masks

    @cached_property
    def label_map(self) -> np.ndarray | None:
        """int32 [H, W], or None."""
        values = codecs.decode_label_map(self._record)
        return None if values is None else values.astype(np.int32)

    def replace(self, **changes: Any) -> Sample:
        """A sample like this one, with the named attributes changed."""
        for name in changes:
            if name not in _FIELDS:
                raise UsageError(f"a sample has no '{name}'", suggest(name, _FIELDS))
        changed = Sample(self._record)
        vars(changed).update(vars(self), **changes)
        return changed

    def __repr__(self) -> str:
        return (
            f"<Sample {self.key!r}: {self._record.width}x{self._record.height}, {len(self.labels)} objects>"
        )
