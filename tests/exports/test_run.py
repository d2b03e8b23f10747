"""What holds for every format: the output folder, and the arguments."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import segrecord
from segrecord.core.errors import DataError, RunError, UsageError
from segrecord.exports.destination import staged
from segrecord.store.stored import StoredRecords
from tests.sources import label_sets

TRAIN = ["annotations/instances_train.json", "train/1.jpg", "train/2.jpg", "train/3.jpg"]

# Stops at the last row, says so, and waits there for a signal.
STALLED = """
import sys, time
from segrecord.cli.main import main
from segrecord.store.file_records import FileRecords
read = FileRecords.record
def record(self, row):
    if row == 2:
        print("stalled", flush=True)
        time.sleep(60)
    return read(self, row)
FileRecords.record = record
sys.exit(main(sys.argv[1:]))
"""


def files(folder):
    """All but the list of an export's files."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.parent.name != ".segrecord.db")
    return sorted(str(path.relative_to(folder)) for path in paths)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files(folder)}


def test_results_go_to_stdout_and_progress_to_stderr(run, small, tmp_path):
    out = tmp_path / "new/输出 folder"
    result = run("export", small / "train", out, "--to", "coco")
    assert result.status == 0
    assert result.out == f"train: 3 images, 6 objects, 3 classes\n4 files, 0.0 MB in {out}\n"
    assert "3/3" in result.err
    assert files(tmp_path) == [f"new/输出 folder/{name}" for name in TRAIN]


def test_users_files_are_replaced_only_on_request_and_never_deleted(run, small, tmp_path):
    (tmp_path / "train").mkdir()
    for name in ("notes.txt", "train/3.jpg"):
        (tmp_path / name).write_text("mine")
    refused = run("export", small / "train", tmp_path, "--to", "coco")
    assert refused.status == 2 and "train/3.jpg exists" in refused.err and "--overwrite" in refused.err
    assert files(tmp_path) == ["notes.txt", "train/3.jpg"]
    assert (tmp_path / "train/3.jpg").read_text() == "mine"

    assert run("export", small / "train", tmp_path, "--to", "coco", "--overwrite").status == 0
    assert files(tmp_path) == sorted([*TRAIN, "notes.txt"])
    assert (tmp_path / "train/3.jpg").read_bytes() == (small.parent / "source/train/3.jpg").read_bytes()


@pytest.mark.parametrize("first", [["--to=coco"], ["--to=modelzoo", "--shards=2"]])
def test_overwriting_removes_the_earlier_export_and_nothing_else(run, small, tmp_path, first):
    assert run("export", small, tmp_path / "made", *first).status == 0
    out = shutil.copytree(tmp_path / "made", tmp_path / "out", copy_function=shutil.copyfile)
    for name in ("notes.txt", "train/mine.jpg"):
        (out / name).write_text("mine")
    before = contents(out)
    refused = run("export", small / "train", out, "--to=coco")
    assert refused.status == 2 and "--overwrite" in refused.err and "exporting" not in refused.err
    assert contents(out) == before

    assert run("export", small / "train", out, "--to=coco", "--overwrite").status == 0
    assert files(out) == sorted([*TRAIN, "notes.txt", "train/mine.jpg"]) and not (out / "val").exists()


def test_fewer_shards_leave_none_of_the_earlier_ones(run, small, tmp_path):
    arguments = ["export", small / "train", tmp_path, "--to=modelzoo"]
    assert run(*arguments, "--shards=3").status == 0
    assert run(*arguments, "--shards=1").status == 2
    assert run(*arguments, "--shards=1", "--overwrite").status == 0
    assert files(tmp_path) == ["maskrcnn.mindrecord", "maskrcnn.mindrecord.db"]


def test_splits_are_exported_into_one_folder_one_by_one(run, small, tmp_path):
    for split, *flags in (["train"], ["val"], ["val", "--overwrite"]):
        assert run("export", small / split, tmp_path, "--to=coco", *flags).status == 0
    assert files(tmp_path) == sorted([*TRAIN, *(name.replace("train", "val") for name in TRAIN)])


def test_splits_lie_side_by_side_where_they_share_a_class_table(run, tmp_path):
    def export(split, classes, *flags):
        files = {"classes.txt": classes, f"images/{split}/a.png": 9}
        source = label_sets.write(
            tmp_path / split, {**files, f"masks/{split}/a.png": label_sets.stripes(0, 1)}
        )
        segrecord.convert(source, tmp_path / "records" / split, workers=1, overwrite=True)
        return run("export", tmp_path / "records" / split, tmp_path / "out", "--to=folders", *flags)

    def exported(*splits):
        return ["classes.csv", *(f"{kind}/{split}/a.png" for kind in ("images", "masks") for split in splits)]

    for split, *flags in (["train"], ["val"], ["val", "--overwrite"]):
        assert export(split, "sky\ncat", *flags).status == 0
    assert files(tmp_path / "out") == exported("train", "val")
    assert "needs another classes.csv" in export("test", "sky\ndog").err
    assert export("test", "sky\ndog", "--overwrite").status == 0
    assert files(tmp_path / "out") == exported("test")


def test_a_second_yolo_split_says_that_it_would_remove_the_first(run, small, tmp_path):
    assert run("export", small / "train", tmp_path, "--to=yolo").status == 0
    refused = run("export", small / "val", tmp_path, "--to=yolo")
    assert "Export all splits in one command" in refused.err and "removes all of that export" in refused.err


@pytest.mark.parametrize("to", ["coco", "modelzoo"])
def test_an_export_does_not_remove_its_own_input(run, small, tmp_path, to):
    assert run("export", small / "train", tmp_path, "--to=modelzoo", "--shards=1").status == 0
    before = contents(tmp_path)
    result = run("export", tmp_path / "maskrcnn.mindrecord", tmp_path, "--to", to, "--overwrite")
    assert result.status == 2 and "its own input" in result.err and contents(tmp_path) == before


def test_a_changed_file_is_not_removed(run, small, tmp_path):
    assert run("export", small, tmp_path, "--to=coco").status == 0
    (tmp_path / "annotations/instances_val.json").write_text("corrected")
    before = contents(tmp_path)
    result = run("export", small / "train", tmp_path, "--to=coco", "--overwrite")
    assert result.status == 2 and "were changed" in result.err and "instances_val.json" in result.err
    assert contents(tmp_path) == before


@pytest.mark.parametrize("to", ["coco", "modelzoo"])
def test_an_export_without_a_list_is_replaced_only_if_nothing_of_it_would_be_left(run, small, tmp_path, to):
    assert run("export", small, tmp_path, "--to", to).status == 0
    shutil.rmtree(tmp_path / ".segrecord.db")
    before = contents(tmp_path)
    result = run("export", small / "train", tmp_path, "--to", to, "--overwrite")
    assert result.status == 2 and "left over from an earlier export" in result.err
    assert contents(tmp_path) == before
    assert run("export", small, tmp_path, "--to", to, "--overwrite").status == 0


@pytest.mark.parametrize("how", ["../val/1.jpg", "{tmp}/val/1.jpg", "link"])
def test_the_list_is_not_followed_out_of_the_folder(run, small, tmp_path, how):
    out = tmp_path / "out"
    assert run("export", small, out, "--to=coco").status == 0
    (out / "val").rename(tmp_path / "val")
    if how == "link":
        (out / "val").symlink_to(tmp_path / "val")
    else:
        listing = out / ".segrecord.db/exports.json"
        listing.write_text(listing.read_text().replace('"val/1.jpg"', json.dumps(how.format(tmp=tmp_path))))
    assert run("export", small / "train", out, "--to=coco", "--overwrite").status == 2
    assert files(tmp_path / "val") == ["1.jpg", "2.jpg", "3.jpg"]


@pytest.mark.parametrize("earlier", [False, True])
def test_an_export_that_dies_at_any_file_goes_on(run, small, tmp_path, monkeypatch, earlier):
    """The second run needs no --overwrite once the first has begun to change the folder."""

    def dying(act):
        def call(path, *arguments, **options):
            if next(calls) >= last:
                raise KeyboardInterrupt
            return act(path, *arguments, **options)

        return call

    for last in itertools.count(1):
        out, calls = tmp_path / str(last), itertools.count()
        out.mkdir()
        if earlier:
            assert run("export", small, out, "--to=coco").status == 0
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", dying(os.replace))
            patch.setattr(Path, "replace", lambda path, target: os.replace(path, target))
            patch.setattr(Path, "unlink", dying(Path.unlink))
            run("export", small / "train", out, "--to=coco", "--overwrite")
        if all(entry["finished"] for entry in json.loads((out / ".segrecord.db/exports.json").read_bytes())):
            break
        assert run("export", small / "train", out, "--to=coco").status == 0
        assert files(out) == TRAIN
    assert files(out) == TRAIN and last > len(TRAIN)


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    with staged(tmp_path / "out", overwrite=False) as destination:
        destination.claim("a").write_text("ours")
        (tmp_path / "out").mkdir()
        (tmp_path / "out/a").write_text("mine")
        with pytest.raises(UsageError, match="a exists"):
            destination.publish()
    assert (tmp_path / "out/a").read_text() == "mine"


def test_links_in_the_output_folder_are_not_written_through(run, small, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/train").symlink_to(tmp_path / "elsewhere")
    result = run("export", small / "train", tmp_path / "out", "--to", "coco", "--overwrite")
    assert result.status == 2 and "is a link" in result.err
    assert files(tmp_path) == []


@pytest.mark.parametrize(
    "name", ["../x", "a/../../x", "{tmp}/x", "a//b", "", "a\0b", ".segrecord-export/lock"]
)
def test_no_name_leaves_the_folder(tmp_path, name):
    with staged(tmp_path / "out", False) as destination, pytest.raises(DataError, match="sample 'k'"):
        destination.claim(name.format(tmp=tmp_path), "k")
    assert list(tmp_path.iterdir()) == []


def test_a_second_export_to_one_folder_is_refused(tmp_path):
    with staged(tmp_path / "out", False) as first:
        first.claim("a").write_text("first")
        with pytest.raises(RunError, match="another command"), staged(tmp_path / "out", False):
            pass
        first.publish()
    assert files(tmp_path) == ["out/a"]


@pytest.mark.parametrize(
    ("raised", "status"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 1)]
)
def test_a_failure_in_the_last_split_leaves_nothing(run, small, tmp_path, monkeypatch, raised, status):
    read = StoredRecords.record

    def record(self, row):
        assert not (tmp_path / "new/out").exists()
        if (self.manifest.split, row) == ("val", 2):
            raise raised
        return read(self, row)

    monkeypatch.setattr(StoredRecords, "record", record)
    assert run("export", small, tmp_path / "new/out", "--to", "coco").status == status
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_no_export_and_the_next_run_clears_up(run, small, tmp_path, sent):
    arguments = ["export", small / "train", tmp_path / "out", "--to", "coco"]
    with subprocess.Popen(
        [sys.executable, "-c", STALLED, *arguments],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        assert process.stdout.readline() == b"stalled\n"
        process.send_signal(sent)
        assert process.wait(30) == (130 if sent == signal.SIGINT else -sent)
    left = [path.name for path in tmp_path.iterdir()]
    assert left == ([] if sent == signal.SIGINT else [".out.segrecord-export"])
    assert run(*arguments).status == 0
    assert files(tmp_path) == [f"out/{name}" for name in TRAIN]


def test_a_missing_shard_stops_it_before_any_work(run, small, tmp_path):
    records = shutil.copytree(small, tmp_path / "records")
    (shard,) = (records / "val").glob("*.mindrecord")
    shard.unlink()
    result = run("export", records, tmp_path / "out", "--to", "coco")
    assert result.status == 1 and shard.name in result.err and "exporting" not in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--to", "tfrecord"], "holds instance records. Use --to coco or yolo or modelzoo"),
        (["--to", "coco", "--size", "64"], "--to coco has no use for --size"),
        (["--to", "tfrecord", "--shards", "0"], "--shards must be from 1"),
        (["--to", "yolo", "--holdout", "20"], "--holdout must be between 0 and 1"),
        (["--to", "yolo", "--holdout", "0.5"], "for records that have no val"),
        (["--to", "bin", "--size", "0"], "--size must be from 1"),
        (["--to", "bin", "--size", "big"], "WIDTHxHEIGHT"),
    ],
)
def test_bad_arguments(run, small, tmp_path, flags, message):
    result = run("export", small, tmp_path / "out", *flags)
    assert result.status == 2 and message in result.err
    assert list(tmp_path.iterdir()) == []
