"""The VGG Image Annotator's exports and projects."""

import json

import numpy as np
import pytest

import segrecord
from tests.coco_sets import HEIGHT, WIDTH, coco_masks, converted, kinds
from tests.sources.instance_sets import (
    PHOTO,
    block,
    corners,
    description,
    expected,
    objects,
    readings,
    via_file,
    via_region,
    write,
)

FIRST, SECOND = (2, 3, 12, 9), (20, 10, 32, 22)


def regions(first, second):
    return [via_region(corners(*FIRST), **first), via_region(corners(*SECOND), **second)]


def project(content, options=None):
    attributes = {"region": {"kind": {"type": "dropdown", "options": options or {}}}, "file": {}}
    return {"_via_settings": {}, "_via_img_metadata": content, "_via_attributes": attributes}


@pytest.fixture
def convert(tmp_path):
    def convert(content, **options):
        source = write(tmp_path / "source", {"labels_v2.json": content, "a.jpg": PHOTO, "b.jpg": PHOTO})
        return converted(source, tmp_path / "out", **options)

    return convert


PLAIN = regions({"kind": "dog"}, {"kind": "cat\n", "note": ""})
FORMS = {
    "version 2": via_file(a=PLAIN, b=[]),
    "version 1": via_file(a=dict(enumerate(PLAIN)), b={}),
    "a list": list(via_file(a=PLAIN, b=[None]).values()),
    "checkboxes": via_file(a=regions({"kind": {"dog": True}}, {"kind": {"cat": True, "dog": False}}), b=[]),
    "project": project(via_file(a=PLAIN, b=[])),
    "numbered choices": project(
        via_file(a=regions({"kind": "2"}, {"kind": "1"}), b=[]), {"1": "cat", "2": "dog"}
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_file(convert, name):
    split = convert(FORMS[name])
    records = segrecord.open(split)
    assert (records.classes, records.column("key")) == (["background", "cat", "dog"], ["a", "b"])
    assert objects(split) == expected(("dog", block(*FIRST)), ("cat", block(*SECOND)))


def test_the_file_itself_as_the_source(tmp_path):
    source = write(tmp_path / "source", {"export.json": FORMS["project"], "a.jpg": PHOTO, "b.jpg": PHOTO})
    assert len(objects(converted(source / "export.json", tmp_path / "out"))) == 2


def test_the_option_names_the_class_of_regions_that_have_none(convert):
    assert [name for name, _ in objects(convert(via_file(a=regions({}, {})), classes=["drop"]))] == [
        "drop"
    ] * 2


def test_rectangles_circles_and_turned_ellipses(convert):
    shapes = [
        {"name": "rect", "x": 2, "y": 3, "width": 10, "height": 6},
        {"name": "circle", "cx": 20, "cy": 15, "r": 10},
        {"name": "ellipse", "cx": 20, "cy": 15, "rx": 14, "ry": 5, "theta": 0.6},
        {"name": "point", "cx": 1, "cy": 1},
    ]
    split = convert(via_file(a=[{"shape_attributes": each, "region_attributes": {}} for each in shapes]))
    rectangle, circle, ellipse = segrecord.open(split)[0].masks
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5 - np.reshape([15, 20], (2, 1, 1))
    along, across = x * np.cos(0.6) + y * np.sin(0.6), y * np.cos(0.6) - x * np.sin(0.6)
    assert np.array_equal(rectangle, block(*FIRST))
    for mask, distance in ((circle, np.hypot(x, y) / 10), (ellipse, np.hypot(along / 14, across / 5))):
        assert mask[distance < 0.95].all() and not mask[distance > 1.05].any()
    assert kinds(split) == ["not-an-area"]


def test_several_attributes_are_a_stop(tmp_path):
    content = via_file(a=regions({"name": "Rex", "the pose": "sits"}, {"name": "Tom", "the pose": "lies"}))
    source = write(tmp_path / "source", {"via.json": content, "a.jpg": PHOTO})
    splits = readings(source, "attributes name, the pose")
    assert {flags: [name for name, _ in objects(split)] for flags, split in splits.items()} == {
        "--class-attribute name": ["Rex", "Tom"],
        "--class-attribute 'the pose'": ["sits", "lies"],
    }
    with pytest.raises(segrecord.Error, match="Did you mean 'name'"):
        converted(source, tmp_path / "out", class_attribute="names")


def test_an_attribute_that_is_called_class_holds_it(convert):
    split = convert(via_file(a=regions({"class": "dog", "pose": "sits"}, {"class": "cat"})))
    assert [name for name, _ in objects(split)] == ["dog", "cat"]
    assert "(--class-attribute class)" in description(split)


def test_a_closed_polyline_is_filled_and_an_open_one_is_a_line(convert):
    lines = [[*corners(*FIRST), FIRST[:2]], [*corners(*SECOND), [20, 11]], [[5, 20], [15, 20]]]
    drawn = [via_region(points) for points in lines]
    for region in drawn:
        region["shape_attributes"]["name"] = "polyline"
    masks = segrecord.open(convert(via_file(a=drawn)))[0].masks
    assert np.array_equal(masks, [block(*FIRST), block(*SECOND), block(5, 19, 16, 22)])


def sized(root, size):
    return write(root, {"via.json": [{"filename": "a.jpg", "size": size, "regions": PLAIN}], "a.jpg": PHOTO})


@pytest.mark.parametrize("size", [len(PHOTO), str(len(PHOTO)), HEIGHT * WIDTH, 0, -1, "", None])
def test_sizes_that_fit(tmp_path, size):
    assert len(objects(converted(sized(tmp_path / "source", size), tmp_path / "out"))) == 2


def test_another_size_is_a_stop(tmp_path):
    (split,) = readings(sized(tmp_path / "source", 123), r"a.jpg: .*recorded 123.*resized").values()
    assert objects(split) == expected(("dog", block(*FIRST)), ("cat", block(*SECOND)))


@pytest.mark.parametrize(("value", "cause"), [("", "no class"), ({"a": True, "b": True}, "several classes")])
def test_a_region_needs_one_class(convert, value, cause):
    with pytest.raises(segrecord.Error, match=rf"labels_v2.json: image a, region 2: it has {cause}"):
        convert(via_file(a=regions({"kind": "dog"}, {"kind": value})))


def test_a_real_export(shared, tmp_path):
    converted(shared / "data/formats/via", tmp_path)
    records = segrecord.open(tmp_path / "val")
    content = json.loads((shared / "data/formats/via/val/via_region_data.json").read_text())
    assert records.classes == ["background", "object"]
    for sample, image in zip(records, content.values()):
        shapes = [region["shape_attributes"] for region in image["regions"].values()]
        assert len(sample.masks) == len(shapes)
        for mask, shape in zip(sample.masks, shapes):
            polygon = np.column_stack((shape["all_points_x"], shape["all_points_y"])).ravel().tolist()
            assert np.array_equal(mask, coco_masks([polygon], *mask.shape))
