import json
import shutil

import numpy as np
import pytest
from PIL import Image

import segrecord
from segrecord.core.errors import DataError
from segrecord.formats import modelzoo
from segrecord.mindrecord import handles
from tests.coco_sets import converted, write_set
from tests.dropins.maskrcnn.conftest import coco, old  # noqa: F401
from tests.dropins.maskrcnn.oracle import EVAL, TRAIN, drawn_row, write_rows

# ruff: noqa: F811


def test_the_first_file_opens_every_image_with_its_objects(coco, old):
    records = segrecord.open(old / f"{TRAIN}0")
    rows = {bytes(records.record(row).image.data): row for row in range(len(records))}
    assert len(records) == len(rows) == 7
    for image in coco.images:
        sample = records[rows[coco.image_bytes(image)]]
        assert sample.labels.tolist() == coco.labels(image)  # None for the empty image.
        assert sample.crowd.tolist() == [bool(each["iscrowd"]) for each in coco.annotations(image)]
        np.testing.assert_array_equal(sample.boxes, np.trunc(coco.corners(image)))
        np.testing.assert_array_equal(sample.masks, coco.masks(image))
        assert records.column("present")[int(sample.key)] == sorted(set(sample.labels[~sample.crowd]))


def test_an_evaluation_file_is_unlabelled_and_in_the_json_order(coco, old):
    records = segrecord.open(old / EVAL)
    assert records.column("key") == list("0123456")
    for row, image in enumerate(coco.images):
        assert not records.record(row).labelled
        assert len(records[row].labels) == 0
        expected = Image.open(coco.root / "val2017" / image["file_name"]).convert("RGB")
        np.testing.assert_array_equal(records[row].image, expected)


def test_info_counts_the_objects_without_reading_a_mask(coco, old, run, monkeypatch):
    read = []
    pread = handles.os.pread
    monkeypatch.setattr(handles.os, "pread", lambda *where: read.append(where[1]) or pread(*where))
    records = segrecord.open(old / f"{TRAIN}0")
    assert 0 < sum(read) < 2000 + 1000 * (2 * len(records.manifest.shards) + 2)  # and the headers
    counts = records.manifest.statistics
    assert (counts.objects, counts.crowds, counts.empty) == (len(coco.data["annotations"]), 1, 1)
    assert len(records.classes) == 1 + max(max(coco.labels(image), default=0) for image in coco.images)
    result = run("info", old / f"{TRAIN}0", "--json")
    assert f'"objects": {counts.objects}' in json.dumps(json.loads(result.out))


def test_rows_equal_what_mindspore_reads(tmp_path):
    from mindspore.dataset import MindDataset

    rng = np.random.default_rng(0)
    rows = []
    for count in range(1, 40):  # Numbers of every width and sign, over several pages.
        numbers = rng.integers(-(2**31), 2**31, (count, 6)) >> rng.integers(0, 32, (count, 6))
        numbers[:, 4] = rng.integers(0, 300, count)
        rows.append(drawn_row(numbers, size=(12, 20)))
    write_rows(tmp_path / "set", rows)
    ours = modelzoo.ModelZooFile(tmp_path / "set")
    theirs = MindDataset(str(tmp_path / "set"), ["annotation", "image"], shuffle=False)
    assert len(ours) == len(rows)
    for index, (annotation, image) in enumerate(
        theirs.create_tuple_iterator(num_epochs=1, output_numpy=True)
    ):
        np.testing.assert_array_equal(ours.entry(index, 0).objects, annotation)
        assert ours.entry(index, 0).image.read_bytes() == image.tobytes()


def test_files_without_rows_are_no_obstacle(tmp_path):
    write_rows(tmp_path / "set", [drawn_row(), drawn_row()], files=12)
    assert [sample.masks.sum() for sample in segrecord.open(tmp_path / "set00")] == [16, 16]


def test_a_set_without_any_row_is_refused(tmp_path, run):
    from mindspore.mindrecord import FileWriter

    writer = FileWriter(str(tmp_path / "set"))
    writer.add_schema(modelzoo.SCHEMA)
    writer.commit()
    result = run("export", tmp_path / "set", tmp_path / "out", "--to", "modelzoo")
    assert result.status == 1 and "has no rows" in result.err


def test_their_folder_is_not_taken_for_unfinished_records(old):
    with pytest.raises(DataError, match="for a ModelZoo set, name its first file"):
        segrecord.open(old)


def _overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "set1 is damaged: it is missing"),
        (lambda file: file.with_name("set1.db").unlink(), "set1.db is missing"),
        (lambda file: file.with_name("set1.db").write_bytes(b"x" * 999), "set1.db cannot be read"),
        (lambda file: file.write_bytes(file.read_bytes()[:20000]), "set1 is damaged: it has 20,000 bytes"),
        (lambda file: _overwrite(file, 9, b"\xff"), "set1 is not a MindRecord file"),
        (lambda file: _overwrite(file, 2**14 + 8, b"\xff"), "set1 is damaged: in its row 0, the fields"),
        (lambda file: _overwrite(file, 2**14 + 16, b"\xff"), "set1 is damaged: in its row 0, an array"),
    ],
)
def test_damage_is_an_error_that_names_the_file(tmp_path, damage, message):
    write_rows(tmp_path / "set", [drawn_row()] * 4, files=2)
    damage(tmp_path / "set1")
    with pytest.raises(DataError, match=message):
        segrecord.open(tmp_path / "set0")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image": drawn_row(format="JPEG")["image"][:-40]}, "damaged or truncated"),
        ({"image": drawn_row(size=(10, 8))["image"]}, "the image is 8x10 and its masks are not"),
        ({"mask": bytes([7] * 80)}, "values other than 0 and 1"),
        ({"mask": bytes(79)}, "79 bytes and the shape"),
    ],
)
def test_a_bad_row_is_never_a_sample(tmp_path, run, changes, message):
    write_rows(tmp_path / "set", [drawn_row(), drawn_row(**changes)])
    result = run("verify", tmp_path / "set")
    assert result.status == 1
    assert "in its row 1" in result.err and message in result.err


def test_a_renamed_set_says_what_its_names_were(tmp_path):
    write_rows(tmp_path / "set", [drawn_row()] * 2, files=2)
    (tmp_path / "set0").rename(tmp_path / "new0")
    with pytest.raises(DataError, match=r"renamed.*set0 to set1"):
        segrecord.open(tmp_path / "new0")


def test_other_files_are_told_apart(tmp_path):
    from mindspore.mindrecord import FileWriter

    writer = FileWriter(str(tmp_path / "other"))
    writer.add_schema({"caption": {"type": "string"}})
    writer.write_raw_data([{"caption": "a cat"}])
    writer.commit()
    (tmp_path / "empty").touch()
    (shard,) = converted(write_set(tmp_path / "source"), tmp_path / "records").glob("*.mindrecord")
    shutil.copy(shard, tmp_path / "ours")
    for name, message in [
        ("other", "columns caption"),
        ("empty", "not a MindRecord"),
        ("ours", "unfinished"),
    ]:
        with pytest.raises(DataError, match=message):
            segrecord.open(tmp_path / name)


@pytest.mark.parametrize("name", ["set0", "set0.db"])
def test_random_damage_is_an_error_or_harmless_and_never_a_crash(tmp_path, name):
    write_rows(tmp_path / "set", [drawn_row(), drawn_row(format="JPEG")] * 2, files=2)
    whole, rng = np.fromfile(tmp_path / name, np.uint8), np.random.default_rng(0)
    refused = 0
    for at in rng.choice(np.flatnonzero(whole), 300):
        _overwrite(tmp_path / name, at, rng.bytes(1))
        try:
            for sample in segrecord.open(tmp_path / "set0"):
                assert sample.image.shape[:2] == sample.masks.shape[1:] == (8, 10)
        except DataError:
            refused += 1
        _overwrite(tmp_path / name, at, whole[at].tobytes())
    assert refused > 50


def test_pointrends_evaluation_files_keep_their_ids(tmp_path):
    from mindspore.mindrecord import FileWriter

    writer = FileWriter(str(tmp_path / "set"))
    writer.add_schema({"image_id": {"type": "int32"}, **modelzoo.SCHEMA})
    writer.write_raw_data([{**drawn_row(), "image_id": number} for number in (397133, 42)])
    writer.commit()
    records = segrecord.open(tmp_path / "set")
    assert records.has_ids and records.column("key") == [sample.key for sample in records] == ["397133", "42"]
    segrecord.convert(tmp_path / "set", tmp_path / "out")
    assert segrecord.open(tmp_path / "out/val").column("key") == ["397133", "42"]
