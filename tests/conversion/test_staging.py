"""Conversions that are cut short, and how they go on."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import segrecord
from segrecord.conversion import workers
from segrecord.conversion.shards import run_task
from segrecord.core import progress
from segrecord.core.errors import RunError
from segrecord.maskrcnn import data_to_mindrecord_byte_image
from segrecord.mindrecord import checksums, writer
from tests.coco_sets import contents, converted, document, encoded, pixels, put, write_set


@pytest.mark.parametrize("overwriting", [False, True])
@pytest.mark.slow
def test_killed_before_every_change_to_a_file(tmp_path, overwriting):
    source = write_set(tmp_path / "source")
    new, old = contents(converted(source, tmp_path / "unbroken")), None
    put(tmp_path / "before/train/notes.txt", b"mine")
    if overwriting:
        old = contents(converted(write_set(tmp_path / "old", count=1), tmp_path / "before"))
    program = Path(__file__).with_name("dying.py")
    subprocess.run([sys.executable, program, source, tmp_path / "before", tmp_path / "killed"], check=True)

    seen = []
    for out in sorted((tmp_path / "killed").iterdir(), key=lambda folder: int(folder.name)):
        if (out / "train/manifest.json").exists():
            seen.append(contents(out))
        else:
            with pytest.raises(segrecord.Error, match=r"unfinished|holds no records"):
                segrecord.open(out)
            seen.append(None)
        split = converted(source, out, shard_rows=2, overwrite=overwriting)
        assert contents(split) == new, out
        shards = [shard.name for shard in segrecord.open(split).manifest.shards]
        expected = {
            "notes.txt",
            "manifest.json",
            "problems.jsonl",
            *shards,
            *(f"{name}.db" for name in shards),
        }
        assert set(os.listdir(split)) == expected, out
    switch = seen.index(new)
    assert seen == [old] * switch + [new] * (len(seen) - switch)
    assert switch > 25


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """Three of four shards are done. Calling it resumes, checks the rows and says which shards ran."""
    source, ran = write_set(tmp_path / "source", count=8), []

    def all_but_the_last(task):
        if task.number == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return run_task(task)

    monkeypatch.setattr(workers, "run_task", all_but_the_last)
    with pytest.raises(segrecord.Error, match=r"No space left on device. Make room, .* to resume"):
        converted(source, tmp_path / "out", shard_rows=2)

    def resume(**options):
        monkeypatch.setattr(workers, "run_task", lambda task: ran.append(task.number) or run_task(task))
        split = converted(source, tmp_path / "out", **{"shard_rows": 2, **options})
        monkeypatch.undo()
        assert contents(split) == contents(converted(source, tmp_path / "unbroken", **options))
        assert len(list(split.iterdir())) == 2 + 2 * len(segrecord.open(split).manifest.shards)
        return ran

    return resume


def test_finished_shards_are_not_done_again(interrupted):
    assert interrupted() == [3]


def test_a_changed_image_redoes_its_shard(interrupted, tmp_path):
    put(tmp_path / "source/train/3.jpg", encoded(pixels(99)))
    assert interrupted() == [1, 3]


def test_a_changed_annotation_redoes_its_shard(interrupted, tmp_path):
    data = document(8)
    data["annotations"][0]["category_id"] = 2
    put(tmp_path / "source/annotations/instances_train.json", data)
    assert interrupted() == [0, 3]


def test_a_source_that_shrank_leaves_no_shard_behind(interrupted, tmp_path):
    put(tmp_path / "source/annotations/instances_train.json", document(3))
    assert interrupted() == [1]


def test_other_options_redo_everything(interrupted):
    assert interrupted(classes=["dog"]) == [0, 1, 2, 3]


def test_a_waiting_shard_that_was_damaged_is_done_again(interrupted, tmp_path):
    shard = tmp_path / "out/train/.unfinished/shard-00002.mindrecord"
    shard.write_bytes(shard.read_bytes().replace(b"JFIF", b"JFIG"))
    assert interrupted() == [2, 3]


def test_an_image_that_could_not_be_read_is_tried_again(tmp_path, monkeypatch):
    source, read_bytes = write_set(tmp_path / "source"), Path.read_bytes

    def forbidding(path):
        if path.name == "2.jpg":
            raise PermissionError(errno.EACCES, "Permission denied")
        return read_bytes(path)

    with monkeypatch.context() as patch, pytest.raises(segrecord.Error, match=r"2.jpg.*Permission denied"):
        patch.setattr(Path, "read_bytes", forbidding)
        converted(source, tmp_path / "out")
    assert len(segrecord.open(converted(source, tmp_path / "out"))) == 3


@pytest.mark.parametrize("deleted", ["set0", "set0.db"])
def test_a_deleted_mark_is_not_replaced_by_an_unfinished_file(tmp_path, monkeypatch, deleted):
    """Users of ModelZoo delete a set's first file to have it converted again."""
    source, out = write_set(tmp_path / "source"), tmp_path / "out"
    config = {
        "coco_root": str(source),
        "train_data_type": "train",
        "instance_set": "annotations/instances_{}.json",
        "mindrecord_dir": str(out),
    }
    data_to_mindrecord_byte_image(prefix="set", file_num=2, config=config)
    expected = contents(out / "set0")
    (out / deleted).unlink()

    def fill_the_disk(path, geometry):
        path.with_name(f"{path.name}.db").touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(RunError):
        patch.setattr(writer, "finish", fill_the_disk)
        data_to_mindrecord_byte_image(prefix="set", file_num=2, config=config)
    data_to_mindrecord_byte_image(prefix="set", file_num=2, config=config)
    assert contents(out / "set0") == expected


def test_finishing_is_shown_only_while_it_takes_long(tmp_path, monkeypatch, capsys):
    source, file_hash = write_set(tmp_path / "source"), checksums.file_hash
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    monkeypatch.setattr(progress, "_SHORT_WAIT", 60)
    converted(source, tmp_path / "quick")
    assert "shards" not in capsys.readouterr().err
    monkeypatch.setattr(progress, "_SHORT_WAIT", 0.1)
    monkeypatch.setattr(checksums, "file_hash", lambda path: time.sleep(1.5) or file_hash(path))
    converted(source, tmp_path / "slow")
    shown = [line.split(" [")[0] for line in capsys.readouterr().err.splitlines() if "finishing" in line]
    assert shown == ["finishing: 0/1 shards", "finishing: 1/1 shards"]
