"""From one label space to another. tests/views/test_classes.py has the same through a config."""

import dataclasses
import subprocess
import sys

import numpy as np

from segrecord.core.labels import DROPPED, LabelSpace, Relabelling
from segrecord.core.record import Objects
from segrecord.core.tasks import Task


def to_vehicles(task, divisor=None):
    source = dataclasses.replace(LabelSpace.of_names(task, ["car", "sign", "bus"]), divisor=divisor)
    target = dataclasses.replace(LabelSpace.of_names(task, ["vehicle"]), divisor=divisor)
    return Relabelling(source, target, [0, DROPPED, 0])


def test_dropped_pixels_are_ignored():
    relabelling = to_vehicles(Task.SEMANTIC)
    assert relabelling.class_map(np.array([[2, 1, 255, 0]])).tolist() == [[0, 255, 255, 0]]
    assert relabelling.class_pixels({0: 1, 1: 10, 2: 100, 255: 1000}) == {0: 101, 255: 1010}


def test_segments_keep_their_numbers_unless_they_are_renumbered():
    relabelling, label_map = to_vehicles(Task.PANOPTIC, 1000), np.array([[7, 1003, 2007, 2000]], np.int32)
    assert relabelling.segments(label_map).tolist() == [[7, 255_000, 7, 0]]
    assert relabelling.renumbered_segments(label_map, "key").tolist() == [[1, 255_000, 2, 0]]


def test_crowds_can_be_left_out():
    masks = [np.array([n, n + 1], np.int32) for n in range(3)]
    objects = Objects.of(np.zeros((3, 4)), [0, 1, 2], [True, False, False], [1, 1, 1], masks)
    relabelling = to_vehicles(Task.INSTANCE)
    assert relabelling.objects(objects).edges.tolist() == [0, 1, 2, 3]
    assert relabelling.objects(objects, keep_crowds=False).edges.tolist() == [2, 3]


def test_relabelling_needs_neither_numba_nor_the_store():
    program = "import sys, segrecord.core.labels; print({'numba', 'segrecord.store'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
