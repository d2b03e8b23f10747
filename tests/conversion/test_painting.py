"""Sources of instances, converted to label maps."""

import numpy as np
import pytest

import segrecord
from tests.coco_sets import converted, document, encoded, put, write_set
from tests.sources.instance_sets import block, coco_rle

SMALL, LARGE, CROWD = block(4, 4, 10, 10), block(0, 0, 20, 20), block(15, 15, 30, 25)


def source(root, split="train", classes=2):
    masks = [(1, SMALL, 0), (2, LARGE, 0), (1, CROWD, 1)]
    data = document(2)
    data["categories"] += [{"id": n, "name": f"class {n}"} for n in range(3, classes + 1)]
    data["annotations"] = [
        {"image_id": 1, "category_id": id, "segmentation": coco_rle(mask), "iscrowd": crowd}
        for id, mask, crowd in masks
    ]
    return write_set(root, data, 2, split)


@pytest.mark.parametrize(
    ("options", "classes", "layers"),
    [
        ({}, ["cat", "dog"], [(SMALL, 1), (LARGE, 2), (CROWD, 255)]),
        ({"clear_crowd": True}, ["cat", "dog"], [(SMALL | CROWD, 1), (LARGE, 2)]),
        ({"classes": ["dog"]}, ["dog"], [(LARGE, 1)]),
        ({"classes": ["background", "dog", "cat"]}, ["dog", "cat"], [(SMALL, 2), (LARGE, 1), (CROWD, 255)]),
    ],
)
def test_smaller_objects_lie_on_top_and_crowds_are_ignored(tmp_path, options, classes, layers):
    records = segrecord.open(
        converted(source(tmp_path / "source"), tmp_path / "out", task="semantic", **options)
    )
    assert (records.labels.task, records.classes) == ("semantic", ["background", *classes])
    assert np.array_equal(records[0].label_map, np.select(*zip(*layers)))
    assert not records[1].label_map.any() and not len(records[0].labels)


def test_splits_share_an_ignore_value_above_every_class(tmp_path):
    root = source(source(tmp_path / "source", classes=300), "val")
    converted(root, tmp_path / "out", task="semantic")
    for split in ("train", "val"):
        records = segrecord.open(tmp_path / "out" / split)
        assert records[0].label_map[24, 29] == records.manifest.ignore > 300


def test_modelzoos_files_are_painted_too(tmp_path, run):
    split = converted(source(tmp_path / "source"), tmp_path / "objects")
    assert run("export", split, tmp_path / "modelzoo", "--to", "modelzoo").status == 0
    records = segrecord.open(converted(tmp_path / "modelzoo", tmp_path / "out", task="semantic"))
    (painted,) = [sample.label_map for sample in records if sample.label_map.any()]
    assert np.array_equal(painted, np.select([SMALL, LARGE, CROWD], [1, 2, 255]))


def test_masks_that_are_there_are_read_rather_than_painted(tmp_path):
    put(tmp_path / "source/annotations.json", document(1))
    put(tmp_path / "source/images/1.jpg", encoded(np.zeros((30, 40, 3), np.uint8)))
    put(tmp_path / "source/masks/1.png", encoded(CROWD.astype(np.uint8), "PNG"))
    split = converted(tmp_path / "source", tmp_path / "out", task="semantic")
    assert np.array_equal(segrecord.open(split)[0].label_map, CROWD)


def test_a_table_whose_class_0_is_no_background_is_refused(tmp_path):
    put(tmp_path / "masks/images/1.jpg", encoded(np.zeros((30, 40, 3), np.uint8)))
    put(tmp_path / "masks/masks/1.png", encoded(CROWD.astype(np.uint8), "PNG"))
    put(tmp_path / "masks/classes.txt", b"road\ncat\ndog")
    converted(tmp_path / "masks", tmp_path / "out")
    with pytest.raises(segrecord.Error, match="pixels that no object covers would become 'road'"):
        converted(source(tmp_path / "source", "val"), tmp_path / "out", task="semantic")


def test_what_no_object_covers_is_ignore_where_only_some_classes_are_labelled(tmp_path):
    data = document(1)
    data["images"][0].update(neg_category_ids=[], not_exhaustive_category_ids=[])
    root = write_set(tmp_path / "source", data)
    covered = segrecord.open(converted(root, tmp_path / "objects"))[0].masks.any(axis=0)
    label_map = segrecord.open(converted(root, tmp_path / "out", task="semantic"))[0].label_map
    assert np.array_equal(label_map == 255, ~covered) and label_map.min() > 0
