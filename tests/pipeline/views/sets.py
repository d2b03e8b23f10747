"""Records in memory whose manifests a test chooses, and views of them."""

import msgspec
import numpy as np
from segrecord.pipeline.views import View
from segrecord.pipeline.views.members import Member

import segrecord
from segrecord.store import codecs
from segrecord.store.records import Records
from tests.pipeline.sets import InMemory, make_record


def stored(rows, classes, task="instance", videos=(), **fields):
    records = InMemory(rows, task, videos)
    first = int(task == "instance")
    table = {
        "classes": ["background"] * first + list(classes),
        "source_ids": [None] * first + [10 * (n + 1) for n in range(len(classes))],
        "things": [False] * first + [True] * len(classes),
    }
    Records.__init__(records, records.path, msgspec.structs.replace(records.manifest, **{**table, **fields}))
    return records


def view_of(*sets, mode="train", **keys):
    members = [Member(each, f"set{n}") for n, each in enumerate(sets)]
    return View.shaped(members, sets, segrecord.load_config(keys), mode)


def mapped(values, key="image"):
    values = np.array(values, np.int32, ndmin=2)
    return make_record(np.zeros((*values.shape, 3), np.uint8), label_map=values, key=key)


def label_map(view, row=0):
    return codecs.decode_label_map(view.record(row))


def with_objects(*labels, key="image"):
    """Object n is pixel n of one row."""
    masks = list(np.eye(len(labels), dtype=bool)[:, None])
    return make_record(np.zeros((1, len(labels) or 1, 3), np.uint8), masks, labels, key=key)
