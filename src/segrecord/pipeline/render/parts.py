"""Decoding as much of an image as a canvas shows."""

from __future__ import annotations

from segrecord.core.record import Record
from segrecord.core.stages import stage
from segrecord.pipeline import buffers
from segrecord.pipeline.plan import Rect
from segrecord.store import codecs


@stage("decode")
def image_part(record: Record, rect: Rect) -> codecs.ImagePart:
    """Pixels that cover `rect`. They are good until this thread's next call."""
    return codecs.image_part(record, rect, buffers.scratch())


reduced_image = stage("decode")(codecs.decode_reduced)
