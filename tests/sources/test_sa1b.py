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
    assert segrecord.open(split).column("file_name") == ["sa_2.jpg", "sa_10.jpg"]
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


def test_classes_that_a_tool_has_added_are_read(tmp_path):
    file = sa1b_file("a.jpg", [block(2, 3, 12, 9)])
    file["annotations"][0]["class_name"] = "cat"
    split = converted(write(tmp_path / "source", {"a.jpg": PHOTO, "a.json": file}), tmp_path / "out")
    assert objects(split) == expected(("cat", block(2, 3, 12, 9)))


def test_a_file_that_names_another_image_than_its_own_is_an_error(tmp_path):
    source = write(tmp_path / "source", {"a.jpg": PHOTO, "b.jpg": PHOTO, "a.json": sa1b_file("b.jpg", [])})
    with pytest.raises(segrecord.Error, match=r"its file_name is .*b.jpg, but it is named after .*a.jpg"):
        converted(source, tmp_path / "out")


@pytest.mark.parametrize("classes", [["cell"], ["_background_", "cell"]])
def test_the_one_chosen_class_names_the_masks(tmp_path, classes):
    source = write(tmp_path / "source", {"a.jpg": PHOTO, "a.json": sa1b_file("a.jpg", [block(2, 3, 12, 9)])})
    split = converted(source, tmp_path / "out", classes=classes)
    assert (segrecord.open(split).classes[1:], objects(split)) == (
        ["cell"],
        expected(("cell", block(2, 3, 12, 9))),
    )
