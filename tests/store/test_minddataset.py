"""The two ways to read records through a real MindDataset."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import segrecord
from segrecord.mindrecord import writer
from tests.coco_sets import converted, write_set
from tests.dropins.maskrcnn.oracle import drawn_row, write_rows
from tests.store.test_format import ROWS, splits  # noqa: F401

# ruff: noqa: F811


def rows_of(dataset):
    return list(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))


def assert_same(records):
    """`test_format` and `test_modelzoo` hold the direct reader's samples to their sources."""
    fetched = records.through_minddataset()
    mapped = rows_of(records.to_minddataset(shuffle=False, num_parallel_workers=1))
    assert len(mapped) == len(fetched) == len(records) > 0
    columns = {"box": "boxes", "label": "labels", "crowd": "crowd", "mask": "masks"}
    columns = {
        "image": "image",
        **(columns if records.labels.task == "instance" else {"label_map": "label_map"}),
    }
    for sample, again, row in zip(records, fetched, mapped):
        assert list(row) == list(columns) and again.key == sample.key
        for column, name in columns.items():
            np.testing.assert_array_equal(getattr(again, name), getattr(sample, name), strict=True)
            np.testing.assert_array_equal(row[column], getattr(sample, name), strict=True)


@pytest.mark.parametrize("task", ROWS)
def test_every_version_task_and_codec(splits, task):
    assert_same(segrecord.open(splits[task]))


def test_modelzoo_files(tmp_path):
    write_rows(tmp_path / "set", [drawn_row([(1, 2, 5, 6, label, 0)]) for label in range(1, 6)], files=2)
    assert_same(segrecord.open(tmp_path / "set0"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("source"), count=42)


@pytest.fixture(scope="module")
def split(source, tmp_path_factory):
    return converted(source, tmp_path_factory.mktemp("out"), shard_rows=40)


def test_it_takes_minddatasets_options_and_users_functions(split):
    records = segrecord.open(split)
    shares = [records.to_minddataset(num_shards=2, shard_id=rank, shuffle=True) for rank in (0, 1)]
    sums = [int(row["image"]) for share in shares for row in rows_of(share.map(np.sum, ["image"]))]
    in_order = [sample.image.sum() for sample in records]
    assert sums != in_order and sorted(sums) == sorted(in_order)
    assert records.to_minddataset(num_samples=5).get_dataset_size() == 5


def test_shards_whose_headers_differ_as_in_version_1(source, tmp_path, monkeypatch):
    finish = writer.finish

    def finish_unevenly(path, geometry):
        return finish(path, geometry._replace(header_size=20480) if "00001" in path.name else geometry)

    monkeypatch.setattr(writer, "finish", finish_unevenly)
    records = segrecord.open(converted(source, tmp_path, shard_rows=40))
    assert_same(records)
    with pytest.raises(segrecord.Error, match="takes no sampler or num_samples"):
        records.to_minddataset(num_samples=5)


@pytest.mark.slow
def test_a_forked_process_fetches_its_own_rows(split):
    program = """
import os, sys, segrecord
records = segrecord.open(sys.argv[1]).through_minddataset()
read = lambda: [records.record(row % 42).key for row in range(126)] == [str(n + 1) for n in range(42)] * 3
assert read()
child = os.fork()
if not child:
    os._exit(not read())
assert read() and os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", program, split], check=True)


def test_a_flipped_bit_is_never_a_sample(split, tmp_path):
    shard = shutil.copytree(split, tmp_path / "train") / "shard-00001.mindrecord"
    data = bytearray(shard.read_bytes())
    data[data.index(b"JFIF") + 900] ^= 1
    shard.write_bytes(data)
    records = segrecord.open(shard)
    with pytest.raises(segrecord.Error, match=r"shard-00001.mindrecord is damaged"):
        records.through_minddataset()[40]
    with pytest.raises(RuntimeError, match=r"shard-00001.mindrecord is damaged"):
        rows_of(records.to_minddataset(shuffle=False))
