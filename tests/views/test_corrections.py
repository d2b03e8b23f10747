"""What the sets of a list do to each other's labels."""

import pytest

import segrecord
from segrecord.core.errors import ConfigError, DataError
from segrecord.views.opening import open_view
from tests.views.converted import config, instances, label_maps, labels, levels, videos


def test_the_later_set_has_the_labels_of_an_image(tmp_path):
    old = instances(tmp_path / "old", train={"a.png": 1, "b.png": 2, "c.png": 3, "d.png": 3}, val=[8, 9])
    new = instances(tmp_path / "new", label=2, train=[2, 4], val=[9])
    assert labels(config([old, new])) == [(1, 1), (2, 2), (3, 1), (3, 1), (4, 2)]
    assert labels(config([new, old])) == [(1, 1), (2, 1), (3, 1), (3, 1), (4, 2)]
    assert labels(config([old, new]), "eval") == [(8, 1), (9, 2)]
    (note,) = open_view(config([old, new]), "train").notes
    assert note == f"a later set has the labels for 1 of the 4 images of {old}/train."


def test_a_correction_stays_on_its_side_of_the_holdout(tmp_path):
    old, new = instances(tmp_path / "old", train=range(30)), instances(tmp_path / "new", 2, train=range(15))
    held = levels(config(old, holdout=0.3), "eval")
    assert labels(config([old, new], holdout=0.3), "eval") == [(n, 1 + (n < 15)) for n in held]


def test_roboflow_copies_correct_nothing(tmp_path):
    old = instances(tmp_path / "old", train={"p_jpg.rf.1a.png": 1})
    assert levels(config([old, instances(tmp_path / "new", train={"p_jpg.rf.2a.png": 2})])) == [1, 2]


def test_a_video_is_corrected_whole(tmp_path):
    old = videos(tmp_path / "old", bear=[1, 2], boat=[0, 3])
    assert levels(config([old, videos(tmp_path / "new", bear=[1, 2], kite=[0, 4])])) == [0, 0, 1, 2, 3, 4]
    half = videos(tmp_path / "half", bear=[1])
    with pytest.raises(ConfigError, match=r"1 of the 2 frames of the video 'bear'.*exclude"):
        levels(config([old, half]))
    assert levels(config([old, half], exclude=["old/bear"])) == [0, 1, 3]


def test_images_without_labels_are_not_taught_as_background_and_correct_nothing(tmp_path, caplog):
    labelled = instances(tmp_path / "a", train=[1, 2])
    bare = instances(tmp_path / "b", label=None, classes=["cat"], train=[2, 3, 4])
    assert labels(config([labelled, bare])) == [(1, 1), (2, 1)]
    assert f"training leaves out 3 of the 3 images of {bare}/train, which have no labels" in caplog.text
    with pytest.raises(DataError, match="has no labels to train on"):
        levels(config(bare))


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_a_set_that_lacks_a_class_must_be_called_complete(tmp_path, mode):
    both = instances(tmp_path / "both", label=2, train=[1], val=[2])
    cats = instances(tmp_path / "cats", classes=["cat"], train=[3], val=[4])
    with pytest.raises(ConfigError, match=r"cats/\w+ does not label 'dog'.*complete: true"):
        levels(config([both, cats]), mode)
    for going_on in (
        config([both, {"path": cats, "complete": True}]),
        config([both, cats], classes={"cat": "cat"}),
        config([both, cats], classes={"pet": ["cat", "dog"]}),
    ):
        assert levels(going_on, mode) == ([1, 3] if mode == "train" else [2, 4])


def test_a_later_set_that_labels_other_classes_of_the_same_images_is_no_correction(tmp_path):
    sets = [instances(tmp_path / name, classes=[name], train=[1, 2]) for name in ("cat", "dog")]
    with pytest.raises(ConfigError, match="dog/train does not label 'cat'"):
        levels(config(sets))


@pytest.mark.parametrize(
    ("classes", "names", "row"),
    [
        ({"cat": "cat"}, ("background", "cat"), [1, 0]),
        ({"dog": "dog"}, ("background", "dog"), [255, 0]),
        ({"cat": "cat", "rest": ["dog", "background"]}, ("cat", "rest"), [0, 1]),
        ({"dog": "dog", "background": "cat"}, ("dog", "background"), [1, 1]),
        ({"cat": "cat", "__ignore__": "background"}, ("cat",), [0, 255]),
    ],
)
def test_the_background_of_a_label_map_stays_unless_it_is_dropped_by_name(tmp_path, classes, names, row):
    settings = config(label_maps(tmp_path / "a", train=[1]), classes=classes)
    (batch,) = segrecord.create_loader(settings)
    assert (open_view(settings, "train").labels.names, batch["label_map"][0, 0, [0, -1]].tolist()) == (
        names,
        row,
    )


def test_skip_empty_leaves_out_label_maps_and_tiles_of_mere_background(tmp_path):
    sets = [label_maps(tmp_path / "a", train=[1, 2]), label_maps(tmp_path / "b", label=0, train=[3])]
    assert levels(config(sets, "train.skip_empty=true")) == [1, 2]
    tiles = config(sets, "train.skip_empty=true", "train.tiles={width: 4, height: 4}")
    assert [batch["label_map"].min() for batch in segrecord.create_loader(tiles)] == [1] * 4


@pytest.mark.parametrize(
    ("make", "tiles", "overlap"),
    [
        (instances, "", 3),
        (instances, ", overlap: 0", 0),
        (label_maps, "", 0),
        (label_maps, ", overlap: 2", 2),
    ],
)
def test_the_tiles_of_objects_overlap_in_evaluation(tmp_path, make, tiles, overlap):
    settings = config(make(tmp_path / "a", val=[1]), f"eval.tiles={{width: 6, height: 6{tiles}}}")
    assert open_view(settings, "eval").tiles.options.overlap == overlap
