"""Training leaves out what evaluation uses."""

import shutil

import numpy as np
import pytest

import segrecord
from segrecord.core.errors import ConfigError
from segrecord.views import identity
from segrecord.views.opening import open_view
from segrecord.views.statistics import class_pixels
from tests.golden import cases
from tests.views.converted import config, instances, label_maps, levels, videos


@pytest.fixture(scope="module")
def shared_two(tmp_path_factory):
    return instances(tmp_path_factory.mktemp("leaks") / "a", train=[1, 2, 3, 4], val=[3, 4, 5], test=[1])


def test_an_image_of_both_splits_is_only_evaluated_on(shared_two, caplog):
    assert levels(config(shared_two)) == [1, 2]
    assert "2 of the 4 images of" in caplog.text and "Training leaves them out" in caplog.text
    assert levels(config(shared_two), "eval") == [3, 4, 5]
    assert levels(config(shared_two, "eval.split=test")) == [2, 3, 4]


@pytest.mark.parametrize("setting", ["eval.split=null", "eval.split=train", "eval.split=absent"])
def test_all_is_trained_on_where_no_other_split_is_evaluated(shared_two, setting, caplog):
    assert levels(config(shared_two, setting)) == [1, 2, 3, 4]
    assert not caplog.text


def test_nothing_is_evaluated_without_a_split(shared_two):
    with pytest.raises(ConfigError, match=r"eval\.split is null.*Name a split, or set holdout"):
        levels(config(shared_two, "eval.split=null"), "eval")


def test_another_set_loses_them_too_unless_its_entry_names_the_split(shared_two, tmp_path):
    more = instances(tmp_path / "more", train=[5, 6])
    assert levels(config([shared_two, more])) == levels(config([more, shared_two])) == [1, 2, 6]
    assert levels(config([shared_two, more / "train"])) == [1, 2, 5, 6]
    assert levels(config(shared_two / "train")) == [1, 2, 3, 4]


def test_an_image_that_is_excluded_from_evaluation_is_trained_on(shared_two):
    assert levels(config(shared_two, exclude=["val/gray3.png"])) == [1, 2, 3]


def test_roboflow_copies_go_with_the_photo_or_with_a_copy_that_is_evaluated(tmp_path):
    copies = {f"{photo}_jpg.rf.{n}a.png": 10 * n + "pqr".index(photo) for photo in "pqr" for n in (1, 2)}
    folder = instances(
        tmp_path / "a", train={**copies, "same.png": 7}, val={"p_jpg.rf.3a.png": 30, "same.png": 11}
    )
    assert levels(config(folder)) == [7, 12, 22]


def test_a_video_goes_whole_by_its_name_or_by_one_frame(tmp_path):
    first = videos(tmp_path / "a", bear=[1, 2], boat=[3, 4], kite=[5, 6])
    videos(first, "val", bear=[7, 8], ship=[9, 4])
    assert levels(config(first)) == [5, 6]


def test_a_split_that_is_a_copy_of_the_other_stops_and_the_keys_offered_go_on(tmp_path):
    folder = label_maps(tmp_path / "a", train=range(30), val=range(30))
    with pytest.raises(ConfigError, match=r"none is left to train on.*holdout: 0\.1.*eval\.split: null"):
        levels(config(folder))
    assert levels(config(folder, "eval.split=null")) == list(range(30))
    held = config(folder, holdout=0.1)
    assert sorted(levels(held) + levels(held, "eval")) == list(range(30))


def test_images_of_format_version_1_match_their_later_copies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases.unpack("version-1", tmp_path)
    source = tmp_path / "again"
    for kind in ("images", "masks"):
        for split, numbers in (("train", [0]), ("val", [1, 2])):
            (source / kind / split).mkdir(parents=True)
            for number in numbers:
                shutil.copy(f"sources/street/{kind}/{number}.png", source / kind / split)
    shutil.copy("sources/street/classes.txt", source)
    segrecord.convert(source, "later", workers=1)
    keys = open_view(config(["records/street", "later"]), "train").images.column("key")
    assert sorted(keys) == sorted(["later/0", *(f"street/{n}" for n in range(3, 12))])


@pytest.mark.parametrize("seed", range(20))
def test_relatives_are_the_connected_rows(seed):
    rng = np.random.default_rng(seed)
    table, known = rng.integers(1, 90, (30, 4), np.uint64) * (rng.random((30, 4)) < 0.5), {1, 2, 3}
    found = np.concatenate(identity.relatives([table[:11], table[11:]], np.array([1, 2, 3], np.uint64)))
    rows = [set(row) - {0} for row in table.tolist()]
    for row in rows * len(rows):
        known |= row if row & known else set()
    assert found.tolist() == [bool(row & known) for row in rows]


def test_the_fingerprint_follows_the_images_and_the_classes_and_not_the_place(tmp_path):
    def fingerprint(records, *overrides, **keys):
        return open_view(config(records, *overrides, **keys), "train").fingerprint

    first = instances(tmp_path / "a", train=[1, 2, 3])
    renamed = instances(tmp_path / "b", label=2, train={"x.png": 1, "y.png": 2, "z.png": 3})
    assert fingerprint(first) == fingerprint(renamed) == fingerprint(first / "train", "engine=plain")
    others = [
        fingerprint(instances(tmp_path / "c", train=[1, 2, 4])),
        fingerprint(instances(tmp_path / "d", train=[2, 1, 3])),
        fingerprint(instances(tmp_path / "e", classes=["cat", "fox"], train=[1, 2, 3])),
        fingerprint([{"path": first, "repeat": 2}]),
        fingerprint(first, exclude=[2]),
        fingerprint(first, "train.tiles={width: 8, height: 4}"),
        fingerprint(first, "train.tiles={width: 4, height: 8}"),
    ]
    assert len({fingerprint(first), *others}) == 8


def test_the_pixels_of_each_class_are_those_that_are_left(tmp_path):
    sets = [
        label_maps(tmp_path / "a", train=[1, 2, 3], val=[3]),
        label_maps(tmp_path / "b", 2, train=[3, 4, 5]),
    ]
    assert class_pixels(open_view(config(sets), "train").records) == {0: 128, 1: 64, 2: 64}
