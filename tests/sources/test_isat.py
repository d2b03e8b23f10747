"""ISAT's JSON files."""

import json

import numpy as np
import pytest
from PIL import Image

import segrecord
from tests.coco_sets import HEIGHT, WIDTH, coco_masks, converted, encoded, problems
from tests.sources.instance_sets import (
    PHOTO,
    block,
    corners,
    expected,
    isat_file,
    isat_object,
    objects,
    write,
)

SCENE = [
    isat_object("dog", corners(0, 0, 10, 10), 1, 4),
    isat_object("cat", corners(5, 5, 25, 25), 2, 1),
    isat_object("__background__", corners(8, 8, 14, 14), 0, 2),
    isat_object("dog", corners(20, 20, 30, 30), 1, 3),
    isat_object("dog", corners(32, 0, 40, 8), 1, 5, iscrowd=True),
]
CAT, DOG = block(5, 5, 25, 25) & ~block(8, 8, 14, 14), block(0, 0, 10, 10) | block(20, 20, 30, 30)


@pytest.fixture
def convert(tmp_path):
    def convert(drawn, more=(), **options):
        files = {"a.jpg": PHOTO, "a.json": isat_file(drawn), **dict(more)}
        return converted(write(tmp_path / "source", files), tmp_path / "out", **options)

    return convert


def test_groups_holes_and_crowds(convert):
    split = convert(SCENE)
    assert segrecord.open(split).classes == ["background", "cat", "dog"]
    assert objects(split) == expected(("dog", DOG), ("cat", CAT), ("dog", block(32, 0, 40, 8)))
    assert segrecord.open(split)[0].crowd.tolist() == [False, False, True]


def test_layers_decide_a_label_map(convert):
    painted = np.where(DOG, 2, CAT) + 255 * block(32, 0, 40, 8)
    assert np.array_equal(segrecord.open(convert(SCENE, task="semantic"))[0].label_map, painted)


def test_isat_yaml_orders_the_classes(convert):
    table = "label:\n" + "".join(
        f"- color: '#000000'\n  name: {it}\n" for it in ("__background__", "no", "dog")
    )
    assert segrecord.open(convert(SCENE, {"isat.yaml": table})).classes == ["background", "no", "dog", "cat"]


@pytest.mark.parametrize(
    "table", ["", "label: 3", "label: [", "label: [{name: [a]}]", "[" * 5000], ids=range(5)
)
def test_a_wrong_isat_yaml_is_named(convert, table):
    with pytest.raises(segrecord.Error, match=r"isat\.yaml: "):
        convert(SCENE, {"isat.yaml": table})


def test_the_stated_folder_tells_namesakes_apart(tmp_path):
    files = {"json/a.json": isat_file(SCENE, folder="D:\\work\\day2"), "day1/a.jpg": b"", "day2/a.jpg": PHOTO}
    record = segrecord.open(converted(write(tmp_path / "source", files), tmp_path / "out")).record(0)
    assert (record.key, bytes(record.image.data)) == ("a", PHOTO)


def test_a_rotated_photo_was_labelled_as_it_is_stored(convert):
    tags = Image.Exif()
    tags[274] = 3
    photo = encoded(255 * block(0, 0, 16, 16).astype(np.uint8), exif=tags)
    sample = segrecord.open(convert([isat_object("cat", corners(0, 0, 16, 16))], {"a.jpg": photo}))[0]
    assert sample.image.shape[:2] == (HEIGHT, WIDTH)
    assert sample.image[sample.masks[0]].min() > 200


def test_bad_objects_are_listed(convert):
    bad = [
        isat_object("", corners(1, 1, 5, 5)),
        isat_object("cat", [[1, 1], [5]]),
        {**SCENE[0], "layer": "top"},
    ]
    listed = problems(convert([*bad, SCENE[0]], on_error="skip"))
    assert [(each["item"], each["kind"]) for each in listed] == [
        ("image a, object 1", "unknown-class"),
        ("image a, object 2", "bad-polygon"),
        ("image a, object 3", "bad-entry"),
    ]


def test_real_files(shared, tmp_path):
    source = shared / "data/layouts/isat"
    records = segrecord.open(converted(source, tmp_path))
    assert records.classes[:4] == ["background", "person", "knife", "fork"]
    assert [[records.classes[label] for label in sample.labels] for sample in records] == [
        ["fence", "giraffe", "giraffe", "giraffe"],
        ["person", "person"],
        ["table", "cup", "knife"],
    ]
    parts = json.loads((source / f"{records[2].key}.json").read_text())["objects"]
    _, cup, handle, knife = (coco_masks([np.ravel(it["segmentation"]).tolist()], 366, 640) for it in parts)
    assert (cup & handle).any()
    assert np.array_equal(records[2].masks[1:], [cup & ~handle, knife])
