"""Merging, renaming and dropping classes, and matching those of several sets by name."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import segrecord
from segrecord.core.errors import ConfigError, DataError
from segrecord.views.opening import open_view
from segrecord.views.statistics import class_pixels, statistics
from tests.pipeline.sets import first_sample, pad
from tests.views.sets import label_map, mapped, samples_in, stored, view_of, with_objects

STREET = ["car", "person", "bus", "sign"]
VEHICLES = {"human": "person", "vehicle": ["car", "bus"]}


def test_objects_are_merged_renamed_and_dropped():
    view = view_of(stored([with_objects(1, 4, 2, 3), with_objects(4)], STREET), classes=VEHICLES)
    assert view.labels.names == ("background", "human", "vehicle")
    sample = samples_in(pickle.loads(pickle.dumps(view.records)))[0]
    assert sample.labels.tolist() == [2, 1, 2]
    assert sample.masks[:, 0].argmax(axis=1).tolist() == sample.boxes[:, 0].tolist() == [0, 2, 3]
    assert view.records.column("present") == [[1, 2], []]
    counts = statistics(view.records)
    assert (counts.class_objects, counts.class_images) == ({1: 1, 2: 2}, {1: 1, 2: 1})
    assert (counts.objects, counts.empty) == (3, 1)


def test_counts_on_real_records_are_those_of_the_annotations(coco128, shared):
    (file,) = (shared / "data/coco128").rglob("*.json")
    source = json.loads(file.read_text())
    ids = {each["id"] for each in source["categories"] if each["name"] in ("car", "bus")}
    found = [each for each in source["annotations"] if each["category_id"] in ids and not each["iscrowd"]]
    view = open_view(segrecord.load_config({"records": coco128, "classes": VEHICLES}), "train")
    assert statistics(view.records).class_objects[2] == len(found) > 0
    assert sum(2 in each for each in view.records.column("present")) == len(
        {each["image_id"] for each in found}
    )


@pytest.mark.parametrize(
    ("classes", "ids"), [({"b": "bus", "c": "car"}, [None, 30, 10]), (VEHICLES, [None, 1, 2])]
)
def test_the_ids_of_the_source_stay_unless_classes_are_merged(classes, ids):
    assert view_of(stored([with_objects(1)], STREET), classes=classes).labels.source_ids == tuple(ids)


def test_dropped_pixels_are_ignored_in_a_batch():
    records = stored([mapped([0, 1, 2, 3, 255])], STREET, "semantic")
    sample = first_sample(records, [pad(6, 1)], classes=VEHICLES)
    assert sample["label_map"].tolist() == [[1, 0, 1, 255, 255, 255]]
    assert class_pixels(view_of(records, classes=VEHICLES).records) == {0: 1, 1: 2, 255: 2}


def test_a_joint_table_that_reaches_the_ignore_value_moves_it():
    one = stored([mapped([0, 199, 255], "a")], [f"a{n}" for n in range(200)], "semantic")
    other = stored([mapped([55, 199, 255], "b")], [f"b{n}" for n in range(200)], "semantic")
    view = view_of(one, other)
    assert view.labels.ignore == 65535
    assert [label_map(view, row).tolist() for row in (0, 1)] == [[[0, 199, 65535]], [[255, 399, 65535]]]


def test_merged_panoptic_instances_stay_apart():
    pixels = [1, 2, 2001, 1, 2000, 1007, 3001, 255_000]
    view = view_of(stored([mapped(pixels)], STREET, "panoptic", divisor=1000), classes=VEHICLES)
    assert label_map(view).tolist() == [[1001, 1002, 1003, 1001, 1000, 7, 255_000, 255_000]]


def test_panoptic_sets_with_other_divisors_are_joined():
    one = stored([mapped([256 + 3, 255 * 256], "a")], ["sky", "car"], "panoptic", divisor=256)
    other = stored([mapped([900], "b")], ["car"], "panoptic", divisor=1000)
    view = view_of(one, other)
    assert [label_map(view, row).tolist() for row in (0, 1)] == [[[1003, 255_000]], [[1900]]]


def test_more_merged_instances_than_the_divisor_holds_are_refused():
    view = view_of(stored([mapped([1, 2, 3, 9])], STREET, "panoptic", divisor=4), classes=VEHICLES)
    with pytest.raises(DataError, match="'image' has 4 objects of one merged class"):
        view.records.record(0)


@pytest.mark.parametrize(
    ("labels", "negative", "partial", "expected"),
    [
        ((2,), (1, 3), (), ((2,), ())),
        ((2,), (1,), (2,), ((), (1,))),  # Nothing is known of buses, so vehicles are not known to be absent.
        ((1,), (3,), (), ((), ())),
        ((1,), (2,), (), ((1,), (2,))),  # There may be buses that nobody labelled.
    ],
)
def test_what_a_federated_image_says_of_a_merged_class(labels, negative, partial, expected):
    row = dataclasses.replace(with_objects(*labels), negative_labels=negative, non_exhaustive_labels=partial)
    record = view_of(stored([row], STREET, federated=True), classes=VEHICLES).records.record(0)
    assert (record.negative_labels, record.non_exhaustive_labels) == expected


def test_an_ordinary_set_beside_a_federated_one_lists_its_absent_classes():
    federated = stored([with_objects(1, key="a")], STREET, federated=True)
    view = view_of(stored([with_objects(1)], ["car", "person"]), federated)
    assert view.labels.federated
    assert view.records.record(0).negative_labels == (2,)


@pytest.mark.parametrize(
    ("task", "fields", "classes", "message"),
    [
        ("instance", {}, {"v": ["carr"]}, "classes.v: the records have no class 'carr'. Did you mean 'car'"),
        ("instance", {}, {"a": ["car"], "b": ["car"]}, "'car' into both 'a' and 'b'"),
        ("instance", {}, {"a": []}, "classes must give each class"),
        ("instance", {}, ["car"], "classes: expected keys with values"),
        ("instance", {}, {"background": ["sign"], "a": "car"}, "To drop a class, leave it out"),
        ("video", {}, VEHICLES, "holds videos, whose objects have no class"),
        ("panoptic", {"things": [True, True, False, False]}, VEHICLES, "'bus', which is stuff"),
    ],
)
def test_classes_that_cannot_be(task, fields, classes, message):
    with pytest.raises(ConfigError, match=message):
        view_of(stored([mapped([0])], STREET, task, **fields), classes=classes)


def test_sets_of_different_tasks_are_refused():
    with pytest.raises(ConfigError, match=r"holds instance records, and .* semantic ones"):
        view_of(stored([with_objects(1)], STREET), stored([mapped([0])], STREET, "semantic"))


def test_a_view_that_changes_nothing_hands_out_the_stored_records():
    records = stored([with_objects(1)], STREET)
    view = view_of(records)
    assert view.records is records
    assert (view.labels, view.digest, view.warnings) == (records.labels, "", [])
    assert np.array_equal(view.repeats, [1])
