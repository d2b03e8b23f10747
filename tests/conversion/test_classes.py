import json

import pytest

import segrecord
from tests.coco_sets import converted, document, put, write_set
from tests.sources.label_sets import stripes, write
from tests.store import golden_sources


def renumbered(**ids):
    """A document with only these classes, under these ids."""
    data = document()
    new = {each["id"]: ids.get(each["name"]) for each in data["categories"]}
    objects = [{**each, "category_id": new[each["category_id"]]} for each in data["annotations"]]
    return {
        **data,
        "annotations": [each for each in objects if each["category_id"] is not None],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
    }


def source_ids(split):
    return json.loads((split / "manifest.json").read_text())["source_ids"]


@pytest.mark.parametrize("together", [True, False])
def test_splits_share_one_table_by_name_and_keep_their_own_ids(tmp_path, together):
    source = write_set(tmp_path / "source")
    write_set(source, renumbered(dog=1, cat=7), split="val")
    write_set(source, renumbered(dog=0), split="test")
    for splits in [[]] if together else [["train"], ["val"], ["test"]]:
        converted(source, tmp_path / "out", splits=splits)
    expected = {
        "train": ([1, 2], [None, 1, 2]),
        "val": ([1, 2], [None, 7, 1]),
        "test": ([2], [None, None, 0]),
    }
    for name, (labels, ids) in expected.items():
        records = segrecord.open(tmp_path / "out" / name)
        assert records.classes == ["background", "cat", "dog"]
        assert (records[0].labels.tolist(), source_ids(tmp_path / "out" / name)) == (labels, ids)


def test_a_later_split_cannot_add_a_class(tmp_path):
    source = write_set(write_set(tmp_path / "source", renumbered(dog=1)), split="val")
    converted(source, tmp_path / "out", splits=["train"])
    with pytest.raises(segrecord.Error, match=r"class 'cat' is not in the table.*all splits together"):
        converted(source, tmp_path / "out", splits=["val"])
    converted(source, tmp_path / "out", overwrite=True)
    for name in ("train", "val"):
        assert segrecord.open(tmp_path / "out" / name).classes == ["background", "dog", "cat"]


@pytest.mark.parametrize(
    ("chosen", "classes", "labels", "warning"),
    [
        ("dog", ["dog"], [1], "3 objects were left out because their class was not chosen"),
        ("dog, cat", ["dog", "cat"], [2, 1], ""),
        ("background,cat,dog", ["cat", "dog"], [1, 2], ""),
        ("_background_,cat,dog,", ["cat", "dog"], [1, 2], ""),
        ("__ignore__,_background_,dog,cat", ["dog", "cat"], [2, 1], ""),
        ("cat,dog,dogs", ["cat", "dog", "dogs"], [1, 2], "no class 'dogs'"),
        ("horse,cat", ["horse", "cat"], [2], "no class 'horse'"),
    ],
)
def test_a_subset_is_numbered_in_the_order_given(tmp_path, run, chosen, classes, labels, warning):
    result = run("convert", write_set(tmp_path / "source"), tmp_path / "out", "--classes", chosen)
    records = segrecord.open(tmp_path / "out")
    assert (records.classes, records[2].labels.tolist()) == (["background", *classes], labels)
    assert warning in result.err if warning else "warning" not in result.err


@pytest.mark.parametrize("task", ["instance", "semantic"])
@pytest.mark.parametrize("typo", ["dogg", "Dog", "dgo", "dig", "do", "d_o_g"])
def test_a_name_near_a_class_that_would_be_dropped_is_an_error(tmp_path, run, typo, task):
    source = write_set(tmp_path / "source")
    result = run("convert", source, tmp_path / "out", "--classes", f"cat,{typo}", "--task", task)
    assert result.status == 2
    assert f"no class '{typo}'. Did you mean 'dog'?" in result.err
    assert not (tmp_path / "out").exists()


def test_a_subset_from_a_config_gives_way_to_the_flag(tmp_path):
    source, config = write_set(tmp_path / "source"), put(tmp_path / "c.yaml", b"convert: {classes: [dog]}")
    assert segrecord.open(converted(source, tmp_path / "a", config=config)).classes[1:] == ["dog"]
    assert segrecord.open(converted(source, tmp_path / "b", config=config, classes=["cat"])).classes[1:] == [
        "cat"
    ]


def test_a_subset_that_matches_nothing_or_differs_between_splits_is_refused(tmp_path):
    source = write_set(write_set(tmp_path / "source"), split="val")
    with pytest.raises(segrecord.Error, match=r"no class 'cats'. Did you mean 'cat'"):
        converted(source, tmp_path / "out", classes=["cats"])
    converted(source, tmp_path / "out", splits=["train"], classes=["cat"])
    with pytest.raises(segrecord.Error, match=r"not those of the splits converted before"):
        converted(source, tmp_path / "out", splits=["val"], classes=["dog"])


def test_two_used_categories_with_one_name_are_merged_aloud(tmp_path, caplog):
    data = document()
    data["categories"][1]["name"] = "cat"
    records = segrecord.open(converted(write_set(tmp_path / "source", data), tmp_path / "out"))
    assert records[0].labels.tolist() == [1, 1]
    assert "the categories 1 and 2 are both named 'cat'" in caplog.text


@pytest.mark.parametrize(("number", "classes"), [(0, ["dog"]), (1, ["_background_", "dog"])])
def test_a_word_for_the_background_is_a_class_only_where_objects_have_it(tmp_path, number, classes):
    data = document()
    data["categories"] = [
        {"id": 1 - number, "name": "cat"},
        {"id": number, "name": "_background_"},
        {"id": 2, "name": "dog"},
    ]
    split = converted(write_set(tmp_path / "source", data), tmp_path / "out", classes=["_background_", "dog"])
    assert segrecord.open(split).classes == ["background", *classes]


def test_panoptic_categories_of_one_name_keep_their_objects_apart(tmp_path):
    golden_sources.panoptic(tmp_path / "source")
    path = tmp_path / "source/annotations/panoptic_train.json"
    data = json.loads(path.read_bytes())
    data["categories"].append({"id": 3, "name": "cat", "isthing": 1})
    data["annotations"][0]["segments_info"][1]["category_id"] = 3
    put(path, data)
    records = segrecord.open(converted(tmp_path / "source", tmp_path / "out"))
    assert records.classes == ["cat", "grass"]
    assert records[0].label_map[0, ::10].tolist() == [255_000, 1, 2, 1000]


@pytest.mark.parametrize(
    ("stored", "chosen", "classes", "values"),
    [
        ("background cat dog", "dog", "background dog", [0, 255, 1]),
        ("cat _background_ dog", "dog cat", "_background_ dog cat", [2, 0, 1]),
        ("background cat dog", "dog background", "dog background", [1, 255, 0]),
        ("_background_ cat dog", "background dog", "background dog", [0, 255, 1]),
        ("BG cat dog", "bag cat", "BG bag cat", [0, 2, 255]),
        ("road cat dog", "dog", "dog", [255, 255, 0]),
    ],
)
def test_the_background_of_label_maps_stays(tmp_path, stored, chosen, classes, values):
    files = {"images/a.png": 0, "masks/a.png": stripes(0, 1, 2), "classes.txt": stored.replace(" ", "\n")}
    records = segrecord.open(
        converted(write(tmp_path / "source", files), tmp_path / "out", classes=chosen.split())
    )
    assert (records.classes, records[0].label_map[0, :3].tolist()) == (classes.split(), values)
    assert not any("no class 'background'" in warning for warning in records.manifest.warnings)


def test_a_background_alone_does_not_make_up_for_classes_that_match_nothing(tmp_path):
    files = {"images/a.png": 0, "masks/a.png": stripes(0, 1), "classes.txt": "background\ncat"}
    with pytest.raises(segrecord.Error, match="no class 'horse'"):
        converted(write(tmp_path / "source", files), tmp_path / "out", classes=["horse"])
