"""Faults that only many labels together show."""

import numpy as np
import pytest

import segrecord
from tests.coco_sets import converted, document, encoded, kinds, pixels, put, write_set

NO_OBJECTS = {**document(), "annotations": []}


@pytest.mark.parametrize(
    "options", [{}, {"dry_run": True}, {"on_error": "skip"}, {"task": "semantic"}], ids=str
)
def test_no_object_in_any_split_is_an_error(tmp_path, options):
    source = write_set(write_set(tmp_path / "source", NO_OBJECTS), NO_OBJECTS, split="val")
    with pytest.raises(segrecord.Error, match=r"instances_train.json: no labelled image has any object"):
        converted(source, tmp_path / "out", **options)
    assert not list(tmp_path.glob("out/*/manifest.json"))


@pytest.mark.parametrize("runs", [[()], [("val",), ("train",)]], ids=["together", "in turn"])
def test_one_split_may_have_no_object(tmp_path, runs):
    source = write_set(write_set(tmp_path / "source", NO_OBJECTS), split="val")
    for splits in runs:
        split = converted(source, tmp_path / "out", splits=splits)
    assert [len(sample.labels) for sample in segrecord.open(split)] == [0, 0, 0]


def test_skipping_cannot_leave_a_set_without_objects(tmp_path):
    data = document()
    for annotation in data["annotations"]:
        annotation["segmentation"][0].pop()
    with pytest.raises(segrecord.Error, match=r"(?s)has any object.*bad-polygon \(error\): 6"):
        converted(write_set(tmp_path / "source", data), tmp_path / "out", on_error="skip")


@pytest.mark.parametrize(("first", "warned"), [("background", True), ("land", False)])
def test_masks_that_are_all_background_convert_with_a_warning(tmp_path, caplog, first, warned):
    put(tmp_path / "source/images/a.png", encoded(pixels(), "PNG"))
    put(tmp_path / "source/masks/a.png", encoded(np.zeros((30, 40), np.uint8), "PNG"))
    put(tmp_path / "source/classes.txt", f"{first}\nwater".encode())
    assert not segrecord.open(converted(tmp_path / "source", tmp_path / "out"))[0].label_map.any()
    assert ("nothing but the background" in caplog.text) == warned


def test_one_label_file_whose_objects_mostly_cover_no_pixel_is_an_error(tmp_path):
    whole, speck = b"0 .1 .1 .9 .1 .5 .9\n", "0 1.01 .{0} 1.02 .{0} 1.02 .{0}5\n"
    files = {
        "plain": b"".join(whole.replace(b".5", f".{n}".encode()) for n in range(1, 10)),
        "a stray click": speck.format(1).encode(),
        "misread": whole + "".join(map(speck.format, range(1, 6))).encode(),
    }
    for name, lines in files.items():
        put(tmp_path / f"source/images/train/{name}.jpg", encoded(pixels(len(name))))
        put(tmp_path / f"source/labels/train/{name}.txt", lines)
    put(tmp_path / "source/data.yaml", b"train: images/train\nnames: [cat]")
    with pytest.raises(segrecord.Error, match=r"(?s)^1 item.*misread.txt: .*5 of its objects cover no pixel"):
        converted(tmp_path / "source", tmp_path / "out")
    split = converted(tmp_path / "source", tmp_path / "out", on_error="skip")
    assert len(segrecord.open(split)) == 2 and sorted(kinds(split)) == ["bad-label", "empty-object"]
