"""Warnings: of an image in a split for training and in one for evaluation, and of the whole dataset."""

import pytest

import segrecord
from segrecord.core.errors import UsageError
from tests.coco_sets import document, encoded, pixels, put


@pytest.fixture
def source(tmp_path):
    for split, seeds in {"train": (1, 2, 3), "val": (4, 5, 2), "test": (4, 6, 7)}.items():
        put(tmp_path / f"source/annotations/instances_{split}.json", document(3))
        for number, seed in enumerate(seeds, 1):
            put(
                tmp_path / f"source/{split}/{number}.jpg",
                encoded(pixels(seed), "BMP" if seed == 2 else "JPEG"),
            )
    return tmp_path / "source"


def told(caplog):
    return [message for message in caplog.messages if "byte for byte" in message]


@pytest.mark.parametrize("dry_run", [False, True])
def test_in_one_run(source, tmp_path, caplog, dry_run):
    segrecord.convert(source, tmp_path / "out", workers=1, dry_run=dry_run)
    (warning,) = told(caplog)
    assert (
        warning.startswith("val: 1 of its images is also in the split 'train'")
        and "3.jpg is 2.jpg" in warning
    )


@pytest.mark.parametrize("order", [("train", "val"), ("val", "train")])
def test_in_separate_runs(source, tmp_path, caplog, order):
    for split in (*order, "test"):
        segrecord.convert(source, tmp_path / "out", splits=[split])
    (warning,) = told(caplog)
    assert warning.startswith(f"{order[1]}: 1 of its images is also in the split '{order[0]}'")
    assert segrecord.open(tmp_path / "out" / order[1]).manifest.warnings == [warning.split(": ", 1)[1]]


def test_minival_is_for_evaluation(source, tmp_path, caplog):
    (source / "val").rename(source / "minival")
    (source / "annotations/instances_val.json").rename(source / "annotations/instances_minival.json")
    segrecord.convert(source, tmp_path / "out", workers=1, dry_run=True)
    (warning,) = told(caplog)
    assert warning.startswith("minival: 1 of its images is also in the split 'train'")


def test_a_warning_about_the_dataset_is_logged_once_whatever_comes_of_the_run(source, tmp_path, caplog):
    def count_warnings(**options):
        caplog.clear()
        segrecord.convert(source, tmp_path / "out", workers=1, davis_year=2016, **options)
        return caplog.text.count("--davis-year is only for davis")

    assert count_warnings(splits=["train"]) == 1
    assert "--davis-year" in segrecord.open(tmp_path / "out/train").manifest.warnings[0]
    assert count_warnings() == 1  # The first split is already there.
    with pytest.raises(UsageError):
        count_warnings(splits=["nothing"])
    assert "--davis-year is only for davis" in caplog.text
