"""SA-1B's files of masks."""

import pytest

import segrecord
from tests.coco_sets import coco_masks, converted, kinds
from tests.sources.instance_sets import PHOTO, block, expected, objects, sa1b_file, write


def test_shards_in_folders_are_one_split(tmp_path):
    masks = [block(2, 3, 12, 9), block(0, 0, 40, 30)]
    for name in ("sa_000000/sa_2", "sa_000001/sa_10"):
        write(
            tmp_path / "source", {f"{name}.jpg": PHOTO, f"{name}.json": sa1b_file(f"{name[10:]}.jpg", masks)}
        )
    split = converted(tmp_path / "source", tmp_path / "out")
    assert segrecord.open(split).file_names() == ["sa_2.jpg", "sa_10.jpg"]
    assert objects(split, 1) == expected(*(("object", mask) for mask in masks))
    assert segrecord.open(split)[0].boxes.tolist() == [[2, 3, 12, 9], [0, 0, 40, 30]]


def test_a_swapped_mask_is_an_error(tmp_path):
    source = write(
        tmp_path / "source", {"a.jpg": PHOTO, "a.json": sa1b_file("a.jpg", [block(2, 3, 12, 9).T])}
    )
    with pytest.raises(segrecord.Error, match=r"a.json: image a, annotation 0: .*it is swapped"):
        converted(source, tmp_path / "out")


def test_real_files(shared, tmp_path):
    split = converted(shared / "data/formats/sa1b", tmp_path)
    assert objects(split) == expected(("object", coco_masks({"size": [5, 10], "counts": "`04n0"})))
    assert (objects(split, 1), kinds(split)) == ([], ["empty-object"])
