"""What views need of the store, in slow forms, until it offers them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from segrecord.core.record import Encoded, Record
from segrecord.core.tasks import Task
from segrecord.store import codecs
from segrecord.store.manifest import Statistics
from segrecord.store.records import Records


def image_sizes(records: Records) -> np.ndarray:
    return np.array([(each.height, each.width) for each in map(records.record, range(len(records)))])


def relabelled(record: Record, relabel: Callable[[np.ndarray], np.ndarray]) -> Encoded:
    label_map = codecs.decode_label_map(record)
    assert label_map is not None
    return Encoded(codecs.RAW, relabel(label_map).astype(np.int32).tobytes())


def of_record(record: Record, task: Task, ignore: int, pixels: dict[int, int], size: int) -> Statistics:
    objects = record.objects
    examples = objects.labels[~objects.crowd].tolist()
    present = {*examples, *(label for label in pixels if label != ignore)}
    if task.has_tracks:
        present.discard(0)
    counted = task.has_objects and record.labelled
    return Statistics(
        unlabelled=int(not record.labelled),
        empty=int(record.labelled and not present),
        objects=len(objects),
        crowds=len(objects) - len(examples),
        image_bytes=size,
        image_sizes={f"{record.width}x{record.height}": 1},
        class_images=dict.fromkeys(present, 1),
        class_objects=Counter(examples),
        class_pixels=pixels,
        objects_per_image={len(objects): 1} if counted else {},
        examples_per_image={len(examples): 1} if counted else {},
        object_sides=Counter(2 ** int(math.log2(max(area, 1)) / 2) for area in objects.areas.tolist()),
    )
