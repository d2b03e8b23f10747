"""Cards of samples as they are stored."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from PIL import Image

from segrecord.core import rle
from segrecord.core.labels import LabelSpace
from segrecord.core.record import Record
from segrecord.inspection.preview import regions
from segrecord.inspection.preview.fonts import Fonts
from segrecord.inspection.preview.regions import Bounds, Card, DrawnObject, Picture
from segrecord.inspection.preview.sheet import drawn
from segrecord.inspection.summary import plural
from segrecord.store import codecs
from segrecord.store.records import Records, videos

_FRAMES_PER_VIDEO = 4
_SHORTEST, _LONGEST = 512, 2048  # the long side of an image that stands alone


def stored_cards(records: Records, wanted: np.ndarray, count: int) -> Iterator[Card]:
    """Up to `count` images or videos, spread evenly over the rows that are `wanted`."""
    video_rows = videos(records)
    if not video_rows:
        for row in _spread(np.flatnonzero(wanted), count):
            record = records.record(row)
            yield Card(record.key, _stored_note(record, records.labels), [frame_of(record, records.labels)])
        return
    chosen = [(name, rows) for name, rows in video_rows.items() if wanted[rows].any()]
    for name, rows in (chosen[index] for index in _spread(np.arange(len(chosen)), count)):
        shown = [records.record(rows[at]) for at in _spread(np.flatnonzero(wanted[rows]), _FRAMES_PER_VIDEO)]
        note = f"{shown[0].width}×{shown[0].height}, {len(shown)} of {plural(len(rows), 'frame')}"
        yield Card(name, note, [frame_of(record, records.labels) for record in shown])


def annotated(record: Record, labels: LabelSpace, fonts: Fonts, notes: Sequence[str] = ()) -> Image.Image:
    """A record's image with its labels drawn on, near its own size. Object n's name is followed by note n."""
    side = min(max(record.width, record.height, _SHORTEST), _LONGEST)
    return drawn(frame_of(record, labels, (side, side), notes), fonts)


def _spread(values: np.ndarray, count: int) -> list[int]:
    return values[np.linspace(0, len(values) - 1, min(count, len(values))).round().astype(int)].tolist()


def _stored_note(record: Record, labels: LabelSpace) -> str:
    size = f"{record.width}×{record.height}"
    if not record.labelled:
        return f"{size}, unlabelled"
    return f"{size}, {plural(len(record.objects), 'object')}" if labels.task.has_objects else size


def frame_of(
    record: Record, labels: LabelSpace, bounds: Bounds = regions.BOUNDS, notes: Sequence[str] = ()
) -> Picture:
    """A stored record's picture. Object n's name is followed by note n."""
    image, label_map, objects = codecs.decode_image(record), codecs.decode_label_map(record), record.objects
    if label_map is not None:
        return regions.of_label_map(record.key, image, label_map, labels, bounds)
    described = zip(objects.labels.tolist(), objects.crowd.tolist(), objects.corners().tolist())
    shapes = [
        DrawnObject(
            *fields, partial(_runs_cover, objects.mask(index), record.width), notes[index] if notes else ""
        )
        for index, fields in enumerate(described)
    ]
    return regions.of_objects(record.key, image, shapes, labels, bounds)


def _runs_cover(edges: np.ndarray, width: int, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    """A `MaskSampler` on run lengths, so that a huge image never needs a dense mask for each object."""
    covered = np.zeros((len(ys), len(xs)), bool)
    if len(edges):
        x0, y0, x1, y1 = rle.bounds(edges, width)
        rows, columns = slice(*np.searchsorted(ys, (y0, y1))), slice(*np.searchsorted(xs, (x0, x1)))
        positions = ys[rows, None].astype(np.int32) * width + xs[columns].astype(np.int32)
        covered[rows, columns] = np.searchsorted(edges, positions, side="right") % 2
    return covered
