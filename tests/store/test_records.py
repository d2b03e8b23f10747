"""Reading records, whole and damaged."""

import json
import os
import pickle
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest

import segrecord
from tests.coco_sets import contents, converted, write_set


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return converted(write_set(folder / "source", count=6), folder / "out", shard_rows=2)


@pytest.fixture
def split(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "out/train")


def test_rows_are_indexed_like_a_list(whole):
    records = segrecord.open(whole)
    assert [records[row].key for row in (0, 3, -1, -6)] == ["1", "4", "6", "1"]
    assert records.column("key") == [sample.key for sample in records]
    assert (records.column("present"), records.videos) == ([[1, 2]] * 6, {})
    with pytest.raises(IndexError, match=r"has 6 rows, and no row 6"):
        records[6]
    assert records[np.uint8(2)].key == "3"


@pytest.mark.parametrize("index", [slice(2), "3", 1.0, [0, 1], (0, 1), None, np.arange(2)], ids=repr)
def test_anything_but_a_row_number_is_explained(whole, index):
    with pytest.raises(segrecord.Error, match="take one row number") as caught:
        segrecord.open(whole)[index]
    assert isinstance(caught.value, TypeError) and repr(index) in str(caught.value)


def test_records_that_have_been_read_can_be_pickled(whole):
    records = segrecord.open(whole)
    assert records[5].key == pickle.loads(pickle.dumps(records))[5].key == "6"


def test_any_path_to_a_lone_split_opens_it(whole):
    paths = whole.parent, whole, whole / "manifest.json", whole / "shard-00001.mindrecord"
    assert [len(segrecord.open(path)) for path in paths] == [6] * 4


def test_paths_that_are_not_one_split(split, tmp_path):
    shutil.copytree(split, split.with_name("val"))
    for path, message in {
        "out": "holds the splits train, val",
        "gone": "does not exist",
        ".": "holds no records",
    }.items():
        with pytest.raises(segrecord.Error, match=message):
            segrecord.open(tmp_path / path)


def test_a_relative_path_says_where_it_was_looked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(segrecord.Error, match=f"gone does not exist in {tmp_path}"):
        segrecord.open("gone")


def flip(file, position, bit=1):
    data = bytearray(file.read_bytes())
    data[position] ^= bit
    file.write_bytes(data)


def index(shard):
    return shard.with_name(f"{shard.name}.db")


def swap_for_its_neighbour(shard):
    other = shard.with_name("shard-00000.mindrecord")
    shutil.copy(other, shard)
    shutil.copy(index(other), index(shard))


DAMAGE = {
    "missing": os.remove,
    "renamed": lambda shard: shard.rename(shard.with_name("other.mindrecord")),
    "cut short": lambda shard: os.truncate(shard, shard.stat().st_size - 1),
    "emptied": lambda shard: os.truncate(shard, 0),
    "db lost": lambda shard: index(shard).unlink(),
    "db cut": lambda shard: os.truncate(index(shard), 4096),
    "swapped": swap_for_its_neighbour,
    "bit in the header": lambda shard: flip(shard, 6),
    "bit in an image": lambda shard: flip(shard, shard.read_bytes().index(b"JFIF") + 900),
    "bit in a key": lambda shard: flip(shard, shard.read_bytes().index(b"3.jpg")),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_shard_is_named_and_the_others_still_read(split, run, name):
    DAMAGE[name](split / "shard-00001.mindrecord")
    records = segrecord.open(split)
    with pytest.raises(segrecord.Error, match=r"shard-00001.mindrecord is damaged.*Restore"):
        records[2]
    assert (records[1].key, records[4].key) == ("2", "5")
    result = run("verify", split)
    assert (result.status, result.out) == (1, "")
    assert "shard-00001.mindrecord is damaged" in result.err


def test_a_shard_that_is_cut_while_in_use(split):
    records = segrecord.open(split)
    assert records[0].key == "1"
    os.truncate(split / "shard-00000.mindrecord", 100)
    with pytest.raises(segrecord.Error, match=r"shard-00000.mindrecord is damaged"):
        records[1]


def test_verify_names_every_damaged_shard_even_for_a_bit_that_no_row_uses(whole, split, run):
    assert run("verify", split).out == "train: ok, 6 rows\n"
    for name in ("shard-00000.mindrecord", "shard-00002.mindrecord"):
        flip(split / name, 16000)
    assert contents(split) == contents(whole)
    assert run("verify", split).err.count("is damaged") == 2


FLIPPING = """
import json, sys
from pathlib import Path
import segrecord

split = Path(sys.argv[1])
for name, position, bit in json.load(sys.stdin):
    whole = (split / name).read_bytes()
    (split / name).write_bytes(whole[:position] + bytes([whole[position] ^ bit]) + whole[position + 1 :])
    try:
        records = segrecord.open(split).through_minddataset()
        print("read", records[0].key, records[1].key)
    except segrecord.Error as error:
        print(error)
    try:
        rows = segrecord.open(split).to_minddataset(shuffle=False, num_samples=2, num_parallel_workers=1)
        print("mapped", *(row["image"].sum() for row in rows.create_dict_iterator(1, output_numpy=True)))
    except (segrecord.Error, RuntimeError) as error:
        print(repr(str(error)))
    (split / name).write_bytes(whole)
"""


@pytest.mark.slow
def test_no_flipped_bit_reaches_mindspore(split):
    """It dies of a wrong length in a blob, so this runs in a process of its own."""
    shard, generator = split / "shard-00000.mindrecord", random.Random(0)
    data = shard.read_bytes()
    image = data.index(b"JFIF")
    places = [(shard.name, n) for n in range(image - 130, image)]  # the lengths and arrays before it
    places += [(shard.name, n) for n in generator.sample([n for n, byte in enumerate(data) if byte], 150)]
    places += [(index(shard).name, n) for n in generator.sample(range(index(shard).stat().st_size), 30)]
    flips = [(*place, 1 << generator.randrange(8)) for place in places]
    result = subprocess.run(
        [sys.executable, "-c", FLIPPING, split],
        input=json.dumps(flips),
        capture_output=True,
        text=True,
        check=True,
    )
    lines, records = result.stdout.splitlines(), segrecord.open(split)
    harmless = "read 1 2", f"mapped {records[0].image.sum()} {records[1].image.sum()}"
    for way, whole in enumerate(harmless):
        refused = [line for line in lines[way::2] if "shard-00000.mindrecord is damaged" in line]
        assert set(lines[way::2]) - set(refused) <= {whole}  # The header's padding is never read.
        assert len(lines[way::2]) == len(flips) <= len(refused) + 8


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda text: text.replace('"version": 3', '"version": 4, "new": 0'),
            "format version 4.*Upgrade segrecord",
        ),
        (lambda text: text.replace('"cat"', '"cow"'), "manifest.json was edited or damaged"),
        (lambda text: text.replace('"rows": 2', '"rows": 1', 1), "manifest.json was edited or damaged"),
        (lambda text: text[:200], "manifest.json is damaged"),
        (lambda text: "", "manifest.json is damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted(split, edit, message):
    manifest = split / "manifest.json"
    manifest.write_text(edit(manifest.read_text()))
    with pytest.raises(segrecord.Error, match=message):
        segrecord.open(split)


def test_a_manifest_may_be_reformatted_and_gain_keys(whole, split):
    manifest = split / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "added later": 1}, sort_keys=True))
    assert contents(split) == contents(whole)


def test_shards_without_a_manifest_are_unfinished(split):
    (split / "manifest.json").unlink()
    for path in (split, split.parent, split / "shard-00000.mindrecord"):
        with pytest.raises(segrecord.Error, match=r"unfinished"):
            segrecord.open(path)
