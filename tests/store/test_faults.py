"""Healthy records are never called damaged."""

import copy
import os
import pickle
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import segrecord
from segrecord.store import opening
from tests.coco_sets import contents, converted, write_set


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("source"), count=60)


@pytest.fixture(scope="module")
def split(source, tmp_path_factory):
    return converted(source, tmp_path_factory.mktemp("out"), shard_rows=1)


def run_python(program, *arguments, files):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

    command = [sys.executable, "-c", f"import os, sys, segrecord\n{program}", *arguments]
    return subprocess.run(command, preexec_fn=limit, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize("through", ["", ".through_minddataset()"])
def test_many_readers_of_many_shards_leave_most_handles_to_their_host(split, through):
    program = f"""
readers = [segrecord.open(sys.argv[1]){through} for _ in range(3)]
assert all(each[row].key == str(row + 1) for row in range(60) for each in readers)
print(len(os.listdir("/proc/self/fd")), "mindspore" in sys.modules)
"""
    count, imported = run_python(program, split, files=64).split()
    assert int(count) <= 32 and imported == str(bool(through))


@pytest.mark.slow
def test_a_host_that_takes_every_handle_is_told_so_and_can_go_on(split):
    program = """
records, taken = segrecord.open(sys.argv[1]), []
def take_all():
    try:
        while True:
            taken.append(os.dup(0))
    except OSError:
        pass
take_all()
for attempt in (lambda: records[0], lambda: segrecord.open(sys.argv[1])):
    try:
        attempt()
    except segrecord.Error as error:
        print(error)
for _ in range(3):
    os.close(taken.pop())
print(len([sample.key for sample in records]))
"""
    *errors, count = run_python(program, split, files=64).splitlines()
    assert len(errors) == 2 and count == "60"
    assert all("too many open files" in error and "damaged" not in error for error in errors)


def test_records_that_are_replaced_or_removed_under_a_reader(tmp_path):
    out = converted(write_set(tmp_path / "source", count=6), tmp_path / "out", shard_rows=2)
    records = segrecord.open(out)
    assert records[0].key == "1"
    for rows in (3, 1):  # The second time, the shards have their first names again.
        converted(tmp_path / "source", tmp_path / "out", shard_rows=rows, overwrite=True)
        with pytest.raises(segrecord.Error, match="were replaced while in use"):
            records[5]
    assert records[1].key == "2"
    shutil.rmtree(out)
    with pytest.raises(segrecord.Error, match="moved or deleted while in use"):
        records[5]


@pytest.mark.parametrize(
    ("name", "cause"),
    [(os.fsdecode(b"caf\xe9"), "is not UTF-8"), (Path(*["x" * 200] * 3), r"has \d+ bytes")],
    ids=["not UTF-8", "long"],
)
def test_paths_that_mindspore_cannot_use(tmp_path, run, name, cause):
    source = write_set(tmp_path / "source")
    expected = contents(converted(source, tmp_path / "plain"))
    split = converted(source, tmp_path / name, shard_rows=2)
    assert contents(split) == expected and run("verify", split).status == 0
    assert len(list(shutil.copytree(split, tmp_path / "moved").glob("*.db"))) == 2
    assert segrecord.open(tmp_path / "moved").through_minddataset()[2].key == "3"
    with pytest.raises(segrecord.Error, match=f"MindDataset cannot open .*its path {cause}"):
        segrecord.open(split).through_minddataset()[0]


def test_an_unfinished_split_does_not_hide_the_others(split, tmp_path, run):
    shutil.copytree(split, tmp_path / "train")
    (tmp_path / "val" / opening.STAGING).mkdir(parents=True)
    assert list(opening.open_splits(tmp_path, skip_unfinished=True)) == ["train"]
    assert opening.unfinished_splits(tmp_path) == ["val"]
    assert len(opening.open_split(tmp_path, "train")) == 60
    result = run("verify", tmp_path)
    assert result.status == 1 and "val are unfinished" in result.err


def test_records_are_told_from_other_paths(source, split):
    ours = split, split.parent, split / "manifest.json", split / "shard-00003.mindrecord"
    others = source, source / "train", source / "train/1.jpg", source / "gone"
    assert list(map(opening.holds_records, ours + others)) == [True] * 4 + [False] * 4


def test_samples_pickle_and_copy_before_and_after_decoding(split):
    sample = segrecord.open(split)[0]
    fresh = [pickle.loads(pickle.dumps(sample)), copy.deepcopy(sample)]
    changed = copy.deepcopy(sample.replace(image=sample.image[::-1]))
    for each in fresh:
        assert each.key == "1" and np.array_equal(each.masks, sample.masks)
        assert np.array_equal(each.image, changed.image[::-1])


def test_reading_leaves_the_process_as_it_was(tmp_path):
    """Also shows that Pillow's own limit, here set very low, does not apply."""
    program = """
import io, resource, warnings, numpy
from PIL import Image
Image.MAX_IMAGE_PIXELS = 10
files = []
for format in ("PNG", "TIFF", "GIF", "BMP"):
    files.append(io.BytesIO())
    Image.new("RGB", (40, 30)).save(files[-1], format)
state = lambda: (Image.MAX_IMAGE_PIXELS, list(warnings.filters), resource.getrlimit(resource.RLIMIT_NOFILE))
before = state()
from segrecord.formats.images import open_image
print({open_image(file.getvalue()).size for file in files}, segrecord.open(sys.argv[1])[0].image.shape)
assert state() == before
"""
    split = converted(write_set(tmp_path / "source"), tmp_path / "out")
    assert run_python(program, split, files=64) == "{(40, 30)} (30, 40, 3)\n"
