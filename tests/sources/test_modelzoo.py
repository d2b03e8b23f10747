import numpy as np
import pytest

import segrecord
from tests.dropins.maskrcnn.conftest import coco, old  # noqa: F401
from tests.dropins.maskrcnn.oracle import TRAIN, drawn_row, write_rows

# ruff: noqa: F811


def test_a_folder_of_old_files_converts_with_no_flags(coco, old, tmp_path, run):
    assert run("convert", old, tmp_path, "--workers", 1).status == 0
    train, val = segrecord.open(tmp_path / "train"), segrecord.open(tmp_path / "val")
    rows = {bytes(train.record(row).image.data): row for row in range(len(train))}
    assert len(train) == len(val) == 7
    for row, image in enumerate(coco.images):
        sample = train[rows[coco.image_bytes(image)]]
        assert [train.classes[label] for label in sample.labels] == [f"class_{n}" for n in coco.labels(image)]
        assert sample.labels.tolist() == coco.labels(image)
        assert sample.crowd.tolist() == [bool(each["iscrowd"]) for each in coco.annotations(image)]
        np.testing.assert_array_equal(sample.boxes, np.trunc(coco.corners(image)))
        np.testing.assert_array_equal(sample.masks, coco.masks(image))
        assert bytes(val.record(row).image.data) == coco.image_bytes(image)
        assert not val.record(row).labelled


@pytest.mark.parametrize("lead", [[], ["background"], ["__background__"], ["BG"]])
def test_classes_name_the_labels(coco, old, tmp_path, lead):
    segrecord.convert(old / f"{TRAIN}0", tmp_path, classes=[*lead, *coco.classes[1:]], workers=1)
    records = segrecord.open(tmp_path)
    assert records.classes == coco.classes
    assert sorted(sample.labels.tolist() for sample in records) == sorted(map(coco.labels, coco.images))


def test_too_few_class_names_are_refused(tmp_path, run):
    write_rows(tmp_path / "set", [drawn_row()])
    result = run("convert", tmp_path / "set", tmp_path / "out", "--classes", "cat,dog")
    assert result.status == 2
    assert "labels up to 3, and 2 classes were named" in result.err


def test_a_box_that_truncation_emptied_comes_from_the_mask(tmp_path):
    write_rows(tmp_path / "set", [drawn_row([(1, 2, 1, 6, 1, 0)])])
    segrecord.convert(tmp_path / "set", tmp_path / "out", workers=1)
    assert segrecord.open(tmp_path / "out")[0].boxes.tolist() == [[1, 2, 5, 6]]


def test_bad_rows_are_all_reported_and_can_be_skipped(tmp_path, run):
    bad = [drawn_row(mask=bytes(79)), drawn_row(mask=bytes([7] * 80)), drawn_row(image=b"not an image")]
    write_rows(tmp_path / "set", [*bad, drawn_row([(1, 2, 5, 6, 0, 0), (1, 2, 5, 6, 1, 0)])])
    command = "convert", tmp_path / "set", tmp_path / "out", "--workers", 1
    result = run(*command)
    assert result.status == 1
    for cause in ("image 0: its row is damaged", "other than 0 and 1", "not a JPEG", "its label is 0"):
        assert cause in result.err
    assert run(*command, "--on-error", "skip").status == 0
    assert [(each.key, each.labels.tolist()) for each in segrecord.open(tmp_path / "out")] == [("3", [1])]


def test_a_set_with_a_file_missing_is_refused(tmp_path, run):
    write_rows(tmp_path / TRAIN, [drawn_row()] * 2, files=2)
    (tmp_path / f"{TRAIN}1").unlink()
    result = run("convert", tmp_path, tmp_path / "out")
    assert result.status == 1
    assert f"{TRAIN}1 is damaged: it is missing" in result.err
