"""Records in memory whose label spaces a test chooses, and views of them."""

import dataclasses

import numpy as np

import segrecord
from segrecord.store import codecs
from segrecord.store.sample import Sample
from segrecord.views.view import Member, View
from tests.pipeline.sets import InMemory, make_record


def stored(rows, classes, task="instance", videos=(), **fields):
    records = InMemory(rows, task, videos)
    names, source_ids = tuple(classes), tuple(10 * (n + 1) for n in range(len(classes)))
    things = tuple(True for _ in classes)
    if task == "instance":
        names, source_ids, things = ("background", *names), (None, *source_ids), (False, *things)
    table = {"names": names, "source_ids": source_ids, "things": things, **fields}
    records.labels = dataclasses.replace(records.labels, **table)
    return records


def view_of(*sets, mode="train", complete=True, **keys):
    members = [Member(records, f"set{n}", complete=complete) for n, records in enumerate(sets)]
    return View(members, segrecord.load_config(keys), mode)


def samples_in(records):
    return [Sample(records.record(row)) for row in range(len(records))]


def _image_of(key, size):
    """Rows with one image would correct each other."""
    return np.full((*size, 3), sum(key.encode()) % 256, np.uint8)


def mapped(values, key="image"):
    values = np.array(values, np.int32, ndmin=2)
    return make_record(_image_of(key, values.shape), label_map=values, key=key)


def label_map(view, row=0):
    return codecs.decode_label_map(view.records.record(row))


def with_objects(*labels, key="image"):
    """Object n is pixel n of one row."""
    masks = list(np.eye(len(labels), dtype=bool)[:, None])
    return make_record(_image_of(key, (1, len(labels) or 1)), masks, labels, key=key)
