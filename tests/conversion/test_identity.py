"""`convert` knows finished records of the same inputs, and tells them from those of any other."""

import dataclasses
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import segrecord
from segrecord.conversion import identity
from segrecord.sources.base import Item
from tests.coco_sets import converted, document, encoded, pixels, put, write_set
from tests.conftest import ROOT
from tests.store import golden_sources

OTHER = "another source or other options"


def times(split):
    return {file.name: file.stat().st_mtime_ns for file in split.iterdir()}


@pytest.mark.parametrize("task", ["instance", "semantic", "panoptic", "video"])
def test_the_same_inputs_convert_once(tmp_path, task):
    options = getattr(golden_sources, task)(tmp_path / "source")
    before = times(converted(tmp_path / "source", tmp_path / "out", **options))
    assert times(converted(tmp_path / "source", tmp_path / "out", **options)) == before


def test_renaming_a_readers_class_and_field_changes_nothing(tmp_path):
    converted(write_set(tmp_path / "source"), tmp_path / "out")
    copy = shutil.copytree(Path(segrecord.__file__).parent, tmp_path / "renamed/segrecord")
    renamed = 0
    for file in copy.rglob("*.py"):
        text = file.read_text()
        renamed += "polygon_fractions" in text and "CocoLabels" in text
        file.write_text(text.replace("polygon_fractions", "in_fractions").replace("CocoLabels", "Other"))
    assert renamed
    command = [sys.executable, "-m", "segrecord", "convert", "source", "out"]
    environment = {**os.environ, "PYTHONPATH": str(copy.parent), "PYTHONHASHSEED": "12345"}
    assert b"already converted" in subprocess.check_output(command, cwd=tmp_path, env=environment)


def test_a_fingerprint_that_would_carry_field_names_is_a_bug():
    @dataclasses.dataclass
    class Reader:
        files: tuple = ()

        def fingerprint(self):
            return self

    with pytest.raises(TypeError, match="plain values"):
        identity.stamp(Item("a", Path("a.jpg"), "a.jpg", Reader()))


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data["annotations"][0]["segmentation"][0].reverse(),
        lambda data: data["annotations"][0].update(iscrowd=1),
        lambda data: data["categories"][0].update(name="cow"),
        lambda data: data["images"].reverse(),
        lambda data: data["images"][0].update(neg_category_ids=[]),
    ],
)
def test_an_edited_annotation_file_is_another_source(tmp_path, edit):
    source, data = write_set(tmp_path / "source"), document()
    converted(source, tmp_path / "out")
    data["info"]["description"] = "This changes no label."
    put(source / "annotations/instances_train.json", data)
    converted(source, tmp_path / "out")
    edit(data)
    put(source / "annotations/instances_train.json", data)
    with pytest.raises(segrecord.Error, match=OTHER):
        converted(source, tmp_path / "out")


def test_a_class_table_with_the_same_names_and_other_colors_is_another_source(tmp_path):
    mask = np.zeros((30, 40, 3), np.uint8)
    mask[:, :20, 0] = mask[:, 20:, 1] = 200
    put(tmp_path / "source/images/a.png", encoded(pixels(), "PNG"))
    put(tmp_path / "source/masks/a.png", encoded(mask, "PNG"))
    put(tmp_path / "source/labelmap.txt", b"road:200,0,0::\nsky:0,200,0::\n")
    converted(tmp_path / "source", tmp_path / "out")
    put(tmp_path / "source/labelmap.txt", b"road:0,200,0::\nsky:200,0,0::\n")
    with pytest.raises(segrecord.Error, match=OTHER):
        converted(tmp_path / "source", tmp_path / "out")


def test_an_option_counts_unless_it_only_spells_out_what_was_chosen(tmp_path):
    source = write_set(tmp_path / "source")
    before = times(converted(source, tmp_path / "out"))
    assert (
        times(converted(source, tmp_path / "out", format="coco", task="instance", panoptic_crowd="ignore"))
        == before
    )
    with pytest.raises(segrecord.Error, match=OTHER):
        converted(source, tmp_path / "out", clear_crowd=True)


def test_records_of_readers_that_were_corrected_since_need_overwrite(tmp_path, monkeypatch):
    source = write_set(tmp_path / "source")
    before = times(converted(source, tmp_path / "out"))
    monkeypatch.setattr(identity, "READERS_REVISION", identity.READERS_REVISION + 1)
    with pytest.raises(segrecord.Error, match=r"another release .* --overwrite"):
        converted(source, tmp_path / "out")
    assert times(tmp_path / "out/train") == before
    assert times(converted(source, tmp_path / "out", overwrite=True)) != before


@pytest.mark.parametrize("version", [1, 2])
def test_released_records_are_kept_until_overwrite(tmp_path, version):
    with tarfile.open(ROOT / f"tests/store/golden/version-{version}.tar.gz") as archive:
        archive.extractall(tmp_path / "released")
    out = tmp_path / "out"
    shutil.copytree(next((tmp_path / "released").rglob("semantic/**/manifest.json")).parent, out / "train")
    golden_sources.semantic(tmp_path / "source")
    before = times(out / "train")
    with pytest.raises(segrecord.Error, match=r"another release .* --overwrite"):
        converted(tmp_path / "source", out)
    assert times(out / "train") == before
    records = segrecord.open(converted(tmp_path / "source", out, overwrite=True))
    assert np.array_equal(records[0].label_map, golden_sources.CLASSES)
