"""Decoding for a sample: as much of each image and label map as its canvas shows."""

from __future__ import annotations

import numpy as np

from segrecord.core.record import Record
from segrecord.core.stages import stage
from segrecord.pipeline import buffers
from segrecord.pipeline.geometry import Rect, contains
from segrecord.store import codecs

_MOST_SHARED = 2**22  # pixels. A larger image is read in parts, which is cheaper than holding it whole.
_WORTH_READING_WHOLE = 16  # times the area of a rectangle that is likely to be followed by others

reduced_image = stage("decode")(codecs.decode_reduced)
_label_map_part = stage("decode")(codecs.label_map_part)


class SourceFrame:
    """A record within one sample, and what has been decoded of it so far."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.shared = False  # whether more than one layer shows it
        self._labels: tuple[Rect, codecs.ImagePart] | None = None

    def decode_if_shared(self) -> None:
        """Hold the pixels of an image that is decoded only whole, so that its layers share one decoding."""
        record = self.record
        if (
            self.shared
            and not codecs.decodes_parts(record.image)
            and record.width * record.height <= _MOST_SHARED
        ):
            self.record = decoded(record)

    def label_map_part(self, rect: Rect) -> codecs.ImagePart | None:
        """As `codecs.label_map_part`. The result is kept, for a crop that tries several windows."""
        record = self.record
        if self._labels is not None:
            held, part = self._labels
            if contains(held, rect):
                return part
            area, whole = (rect[2] - rect[0]) * (rect[3] - rect[1]), record.width * record.height
            if part.pixels.size == whole or whole <= _WORTH_READING_WHOLE * area:
                rect = 0, 0, record.width, record.height
        read = _label_map_part(record, rect)
        self._labels = None if read is None else (rect, read)
        return read

    def forget_label_map(self) -> None:
        """Called after the label map's last use, so that a clip's next frame can have the same memory."""
        self._labels = None


@stage("decode")
def decoded(record: Record) -> Record:
    """The record with its image as raw, upright pixels."""
    return codecs.with_pixels(record, codecs.decode_image(record))


@stage("decode")
def image_part(record: Record, rect: Rect) -> codecs.ImagePart:
    """Pixels that cover `rect`. They are good until this thread's next call."""
    return codecs.image_part(record, rect, buffers.scratch())


@stage("decode")
def band_part(record: Record, rect: Rect, chosen: np.ndarray) -> codecs.ImagePart:
    """The chosen bands as planes that cover `rect`. They are good until this thread's next call."""
    return codecs.band_part(record, rect, chosen, buffers.scratch())
