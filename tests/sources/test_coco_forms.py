"""COCO files whose numbers mean something else throughout."""

import json

import numpy as np
import pytest

import segrecord
from tests.coco_sets import HEIGHT, WIDTH, converted, document, kinds, write_set
from tests.sources.instance_sets import block, coco_rle, corners, description, readings

BOXES = [(10, 8, 24, 20), (20, 14, 30, 24), (0, 0, 7, 5), (31, 22, 39, 29), (28, 2, 38, 28)]
SIDES = np.array([WIDTH, HEIGHT] * 2)
FORMS = {
    "x, y, width": lambda x0, y0, x1, y1: [x0, y0, x1 - x0, y1 - y0],
    "corners": lambda *box: list(box),
    "centers": lambda x0, y0, x1, y1: [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0],
}
MASKS = {
    "polygons": lambda box: [np.ravel(corners(*box)).tolist()],
    "fractions": lambda box: [(np.array(corners(*box)) / SIDES[:2]).round(6).ravel().tolist()],
    "rle": lambda box: coco_rle(block(*box)),
    "none": lambda box: [],
}


@pytest.fixture
def convert(tmp_path):
    def convert(annotations, data=None, **options):
        entries = [{"image_id": 1, "category_id": 1, **each} for each in annotations]
        data = {**(data or document(1)), "annotations": entries}
        return converted(write_set(tmp_path / "source", data, 1), tmp_path / "out", **options)

    return convert


@pytest.mark.parametrize("masks", MASKS)
@pytest.mark.parametrize("fractions", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_right_objects_and_is_described(convert, caplog, form, fractions, masks):
    boxes = [(np.array(FORMS[form](*box)) / (SIDES if fractions else 1)).round(6).tolist() for box in BOXES]
    annotations = [{"bbox": bbox, "segmentation": MASKS[masks](box)} for bbox, box in zip(boxes, BOXES)]
    split = convert(annotations, boxes_as_masks=masks == "none")
    sample = segrecord.open(split)[0]
    assert np.allclose(sample.boxes, BOXES, atol=0.01)
    assert np.array_equal(sample.masks, [block(*box) for box in BOXES])
    assert set(kinds(split)) == ({"box-as-mask"} if masks == "none" else set())
    assert f"boxes: {form}" in description(split)
    assert description(split).count("fractions") == fractions + (masks == "fractions")
    assert masks == "none" or not caplog.messages


def test_bare_boxes_offer_each_form_that_keeps_them_in_the_image(tmp_path):
    data = {**document(1), "annotations": [{"image_id": 1, "category_id": 1, "bbox": [6, 4, 10, 8]}]}
    splits = readings(write_set(tmp_path / "source", data, 1), "dataset of boxes")
    assert {flags: segrecord.open(split)[0].boxes.tolist() for flags, split in splits.items()} == {
        "--boxes-as-masks --box-form xywh": [[6, 4, 16, 12]],
        "--boxes-as-masks --box-form corners": [[6, 4, 10, 8]],
        "--boxes-as-masks --box-form centers": [[1, 0, 11, 8]],
    }


def test_the_form_is_found_where_sizes_are_not_stated(convert):
    data = {**document(1), "images": [{"id": 1, "file_name": "1.jpg"}]}
    split = convert([{"segmentation": MASKS["fractions"](BOXES[0]), "area": 0.14}], data)
    assert segrecord.open(split).record(0).objects.areas.tolist() == [168]


@pytest.mark.parametrize(
    ("more", "options", "box"),
    [
        ({}, {}, [4, 2, 14, 10]),
        ({"area": 36}, {}, [4, 2, 10, 8]),
        ({}, {"box_form": "corners"}, [4, 2, 10, 8]),
    ],
)
def test_a_bare_box_is_cocos_unless_its_area_or_the_option_says_otherwise(convert, more, options, box):
    split = convert([{"bbox": [4, 2, 10, 8], **more}], boxes_as_masks=True, **options)
    assert segrecord.open(split)[0].boxes.tolist() == [box]


@pytest.mark.parametrize(
    ("others", "last"), [([8, 6, 18, 16], [0, 0, 40, 30]), ([1, 20, 5, 5], [10, 8, 24, 20])]
)
def test_a_loose_box_stays_unless_most_others_are_wrong(convert, others, last):
    polygon = MASKS["polygons"](BOXES[0])
    split = convert({"bbox": box, "segmentation": polygon} for box in (others, others, [0, 0, 40, 30]))
    assert segrecord.open(split)[0].boxes[-1].tolist() == last


@pytest.mark.parametrize("on_error", ["fail", "skip"])
def test_repairs_that_drop_most_objects_are_an_error(convert, tmp_path, on_error):
    outside = {"segmentation": MASKS["polygons"]((50, 40, 70, 60))}
    with pytest.raises(segrecord.Error, match=r"instances_train.json: 2 of its 3 objects cover no pixel"):
        convert([outside, outside, {"segmentation": MASKS["polygons"](BOXES[0])}], on_error=on_error)
    assert not (tmp_path / "out/train/manifest.json").exists()


def test_lvis_keeps_its_lists_of_classes(convert):
    data = document(1)
    data["images"][0].update(neg_category_ids=[2, 99], not_exhaustive_category_ids=["1"])
    split = convert([{"segmentation": MASKS["polygons"](BOXES[0])}], data, classes=["dog", "cat"])
    record = segrecord.open(split).record(0)
    assert (record.negative_labels, record.non_exhaustive_labels) == ((1,), (2,))
    assert json.loads((split / "manifest.json").read_text())["federated"]


def test_lvis_keeps_the_frequency_of_its_classes(convert):
    data = document(1)
    data["categories"][0]["frequency"], data["categories"][1]["frequency"] = (
        "r",
        17,
    )  # a count is another tool's
    split = convert([{"segmentation": MASKS["polygons"](BOXES[0])}], data, classes=["dog", "cat"])
    assert segrecord.open(split).labels.frequencies == (None, None, "r")
