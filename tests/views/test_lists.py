"""Several converted sets as one, and all that shapes the data at once."""

from collections import Counter
from unittest import mock

import numpy as np
import pytest

import segrecord
from segrecord.config import dump_config
from segrecord.mindrecord import minddataset
from segrecord.store.records import videos
from segrecord.views.opening import open_view, with_absolute_records
from segrecord.views.statistics import statistics
from tests.coco_sets import HEIGHT, WIDTH, document, put, put_images
from tests.views.sets import mapped, samples_in, stored, view_of

STEPS = [{"resize": {"width": WIDTH, "height": HEIGHT}}, "flip"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Every image has a triangle and then a square. The sets share their keys, and name the shapes apart."""
    root = tmp_path_factory.mktemp("data")
    sets = [
        ("week-1", "cat dog", "train val"),
        ("week-2", "dog cat", "train val"),
        ("public", "fox cat", "train"),
    ]
    for number, (name, classes, splits) in enumerate(sets):
        for offset, split in enumerate(splits.split()):
            source = document(8)
            for category, own in zip(source["categories"], classes.split()):
                category["name"] = own
            put(root / "sources" / name / f"annotations/instances_{split}.json", source)
            put_images(root / "sources" / name / split, 8, first_seed=100 * number + 10 * offset)
        segrecord.convert(root / "sources" / name, root / name, workers=1)
    (root / "week-3.zip").touch()
    return root


def load(data, *overrides, **keys):
    defaults = {
        "records": [
            {"path": data / "week-*", "complete": True},
            {"path": data / "public", "repeat": 0.25, "complete": True},
        ],
        "workers": 1,
        "train": {"steps": STEPS},
        "eval": {"steps": STEPS[:1]},
        "output": {"with_index": True, "max_instances": 2, "dtype": "uint8"},
    }
    return segrecord.load_config({**defaults, **keys}, overrides)


def test_classes_match_by_name_and_keys_are_told_apart(data):
    view = open_view(load(data), "train")
    named = {
        sample.key: [view.labels.names[label] for label in sample.labels]
        for sample in samples_in(view.records)
    }
    assert list(named) == view.records.column("key")
    assert [named[f"{name}/3"] for name in ("week-1", "week-2", "public")] == [
        ["cat", "dog"],
        ["dog", "cat"],
        ["fox", "cat"],
    ]
    assert statistics(view.records).class_objects == {1: 24, 2: 16, 3: 8}


def test_a_set_with_no_split_to_evaluate_on_is_left_out_but_its_classes_count(data):
    view = open_view(load(data), "eval")
    assert (len(view.records), view.labels.names) == (16, ("background", "cat", "dog", "fox"))
    assert "public has no split 'val'" in view.warnings[0]
    assert len(open_view(load(data, records=[data / "week-1", data / "public/train"]), "eval").records) == 8


def test_repeat_is_how_often_a_sample_occurs(data):
    loader = segrecord.create_loader(load(data))
    epochs = [[row for batch in loader for row in batch["index"].tolist()] for _ in range(12)]
    assert all(sorted(rows)[:16] == list(range(16)) and len(rows) == 18 for rows in epochs)
    assert len(Counter(row for rows in epochs for row in rows if row >= 16)) >= 6
    assert any(min(rows[:8]) < 8 <= max(rows[:8]) for rows in epochs)


def test_ranks_and_resuming_with_all_of_it_at_once(data):
    tiles = "train.tiles={width: 24, height: 24, overlap: 4}"
    config = load(data, tiles, holdout=0.25, classes={"pet": ["cat", "dog"]})

    def samples(*arguments, state=None):
        loader = segrecord.create_loader(config, "train", *arguments)
        loader.load_state_dict(state or {"epoch": 1, "consumed": 0})
        return [b"".join(column.tobytes() for column in batch.values()) for batch in loader]

    alone, ranks = samples(0, 1), [samples(rank, 2) for rank in (0, 1)]
    assert len(alone) > 16
    assert [batch for step in zip(*ranks) for batch in step] == alone[: len(alone) // 2 * 2]
    assert samples(0, 1, state={"epoch": 1, "consumed": 6}) == alone[3:]
    train, test = (set(open_view(config, mode).records.column("image_hash")) for mode in ("train", "eval"))
    assert (len(train) + len(test), train & test) == (24, set())


def test_the_plain_engine_reads_the_same_rows_through_minddataset(data):
    fused, plain = (
        open_view(load(data, engine=engine, holdout=0.25), "train") for engine in ("fused", "plain")
    )
    with mock.patch.object(minddataset, "fetch", wraps=minddataset.fetch) as fetch:
        pairs = list(zip(samples_in(fused.records), samples_in(plain.records)))
    assert fetch.call_count == len(pairs) == len(fused.records)
    for mine, theirs in pairs:
        assert mine.key == theirs.key
        assert np.array_equal(mine.labels, theirs.labels)


def test_a_copy_of_the_config_names_the_same_sets_from_anywhere(data, tmp_path, monkeypatch):
    monkeypatch.chdir(data)
    config = load(data, "records=[week-*, {path: week-2, repeat: 2}]")
    digest = open_view(config, "train").digest
    (tmp_path / "copy.yaml").write_text(dump_config(with_absolute_records(config)))
    monkeypatch.chdir(tmp_path)
    view = open_view(segrecord.load_config("copy.yaml"), "train")
    assert (view.digest, view.repeats.tolist()) == (digest, [1] * 8 + [2] * 8)
    assert open_view(load(data, records=data / "week-*"), "train").digest != digest


def test_videos_of_one_name_stay_two():
    view = view_of(*(stored([mapped([1], key)], [], "video", [("bear", 1)]) for key in "ab"))
    assert videos(view.records) == {"set0/bear": range(1), "set1/bear": range(1, 2)}


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (["month-*"], "nothing fits the pattern 'month-\\*'"),
        (["week-1", "./week-1"], "names ./week-1 twice"),
        (["*"], "sources holds no records"),
        ([], "at least one path"),
        ([{"path": "public", "repeat": -1}], "records.0: repeat must be at least 0"),
        ([{"path": "public", "repaet": 2}], "Did you mean 'repeat'"),
        ([{"path": "public", "repeat": 0}], "has 0 samples to train on"),
    ],
)
def test_lists_that_cannot_be(data, monkeypatch, records, message):
    monkeypatch.chdir(data)
    with pytest.raises(segrecord.Error, match=message):
        segrecord.create_loader(load(data, records=records))
