"""The key `exclude`."""

import pytest

import segrecord
from segrecord.config import dump_config
from segrecord.core.errors import ConfigError, DataError
from segrecord.views.opening import open_view, with_absolute_records
from tests.views.converted import config, instances, label_maps, labels, levels, videos


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    root = tmp_path_factory.mktemp("weeks")
    first = instances(root / "week-1", train={"a.png": 1, "b[1].png": 2, "3x.png": 3}, val=[4, 5], test=[9])
    return [first, instances(root / "week-2", train=[6, 7], val=[8])]


@pytest.mark.parametrize(
    ("entries", "gone"),
    [
        ([1], {1, 4, 6, 8}),
        (["train/1"], {1, 6}),
        (["week-2/1"], {6, 8}),
        (["val/week-1/2", "a.png"], {5, 1}),
        (["b[1].png"], {2}),
        (["gray[45].png"], {4, 5}),
        (["3*"], {3}),
        (["2*", "2*"], {2, 5, 7}),
        (["week-2/*"], {6, 7, 8}),
        (["test/1"], set()),
    ],
)
def test_keys_file_names_and_patterns(weeks, entries, gone):
    settings = config(weeks, exclude=entries)
    assert set(range(1, 9)) - {*levels(settings), *levels(settings, "eval")} == gone


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_keys_as_people_save_it(weeks, tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.txt").write_bytes("train/1 \r\n\r\n 3\r\n".encode(encoding))
    settings = config(weeks[0], exclude="bad.txt")
    assert open_view(settings, "train").notes == [
        f"exclude leaves out 2 of the 3 images of {weeks[0]}/train."
    ]
    (tmp_path / "copy.yaml").write_text(dump_config(with_absolute_records(settings)))
    monkeypatch.chdir(weeks[0])
    assert levels(segrecord.load_config(tmp_path / "copy.yaml")) == [2]


@pytest.mark.parametrize(
    ("exclude", "message"),
    [
        (["1", "train/17", "x*"], r"names 'train/17', 'x\*', but the records have no such key"),
        ("no-such.txt", r"no-such\.txt, which does not exist.*write a list"),
        (["train/*"], "exclude leaves no image of"),
        ([f"{n}*" for n in range(101)], "101 patterns, and the limit is 100"),
    ],
)
def test_lists_that_cannot_be(weeks, exclude, message):
    with pytest.raises(ConfigError, match=message):
        levels(config(weeks, exclude=exclude))


def test_it_moves_no_other_image_across_the_holdout(tmp_path):
    folder = label_maps(tmp_path / "a", train=range(40))
    held = levels(config(folder, holdout=0.3), "eval")
    settings = config(folder, holdout=0.3, exclude=["00?"])
    assert levels(settings, "eval") == [level for level in held if level >= 10]
    assert levels(settings) == [level for level in range(10, 40) if level not in held]


def test_a_key_with_leading_zeros_needs_no_quotes(tmp_path):
    folder = label_maps(tmp_path / "a", train=[7, 10, 17])
    assert levels(config(folder, exclude=[7, 10])) == [17]


def test_a_video_is_excluded_whole(tmp_path):
    folder = videos(tmp_path / "a", bear=[1, 2], boat=[3, 4])
    assert levels(config(folder, exclude=["bear"])) == levels(config(folder, exclude=["bear/*"])) == [3, 4]
    with pytest.raises(ConfigError, match="1 of the 2 frames of the video 'bear'"):
        levels(config(folder, exclude=["bear/00001"]))


def test_excluding_a_correction_brings_the_earlier_labels_back(tmp_path):
    sets = [instances(tmp_path / "old", train=[1, 2]), instances(tmp_path / "new", label=2, train=[1, 2])]
    assert labels(config(sets, exclude=["new/1"])) == [(1, 1), (2, 2)]


def test_a_file_that_is_no_text_is_named(weeks, tmp_path):
    (tmp_path / "bad.txt").write_bytes("1\n小狗\n".encode("gbk"))
    with pytest.raises(DataError, match=r"bad\.txt: line 2: the text is not UTF-8"):
        levels(config(weeks, exclude=tmp_path / "bad.txt"))
