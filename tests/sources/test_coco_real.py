"""Real datasets and tools' exports, held against pycocotools."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import segrecord
from tests.coco_sets import converted, encoded, kinds, problems, put


def assert_equals_pycocotools(split, annotation_file, folder=None, crowds=True):
    coco, records = COCO(annotation_file), segrecord.open(split)
    clipped = [problem["item"] for problem in problems(split) if problem["kind"] == "clipped"]
    stray = [problem["item"] for problem in problems(split) if problem["kind"] == "stray-box"]
    assert [sample.key for sample in records] == [str(image["id"]) for image in coco.dataset["images"]]
    for sample, image in zip(records, coco.dataset["images"]):
        expected = coco.imgToAnns[image["id"]]
        names = [coco.cats[each["category_id"]]["name"] for each in expected]
        assert [records.classes[label] for label in sample.labels] == names
        assert sample.crowd.tolist() == [crowds and bool(each.get("iscrowd")) for each in expected]
        for mask, box, each in zip(sample.masks, sample.boxes, expected):
            item = f"image {image['id']}, annotation {each['id']}"
            x, y, width, height = coco_mask.toBbox(coco.annToRLE(each)) if item in stray else each["bbox"]
            corners = np.float32([x, y, x + width, y + height])
            if item in clipped:
                corners = corners.clip(0, [image["width"], image["height"]] * 2)
            assert np.array_equal(box, corners), each["id"]
            assert np.array_equal(mask, coco.annToMask(each)), each["id"]
        if folder:
            rgb = Image.open(folder / image["file_name"].replace("\\", "/")).convert("RGB")
            assert np.array_equal(sample.image, rgb), image["file_name"]


def test_coco128(shared, coco128):
    source = shared / "data/coco128"
    assert_equals_pycocotools(
        coco128 / "train", source / "annotations/instances_train2017.json", source / "train2017"
    )
    assert kinds(coco128 / "train") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "splits"),
    [
        ("coco-val50", {"val": ("annotations/instances_val2017.json", "val2017")}),
        ("exports/cvat", {"train": ("annotations/instances_default.json", "images")}),
        ("exports/labelstudio", {"train": ("result.json", ".")}),
        (
            "exports/roboflow",
            {
                "val": ("valid/_annotations.coco.json", "valid"),
                "test": ("test/_annotations.coco.json", "test"),
            },
        ),
    ],
)
def test_sets_with_their_images_convert_with_no_flags(shared, tmp_path, dataset, splits):
    source = shared / "data" / dataset
    converted(source, tmp_path)
    assert {path.parent.name for path in tmp_path.glob("*/manifest.json")} == set(splits)
    for name, (file, folder) in splits.items():
        assert_equals_pycocotools(tmp_path / name, source / file, source / folder)
        expected = {"coco-val50": set(), "exports/cvat": {"clipped", "stray-box"}}
        assert set(kinds(tmp_path / name)) <= expected.get(dataset, {"clipped"})
        assert kinds(tmp_path / name).count("stray-box") == (29 if dataset == "exports/cvat" else 0)


def with_blank_images(file, copy, place, format):
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, copy)
    for image in json.loads(file.read_text())["images"]:
        put(place(image), encoded(Image.new("L", (image["width"], image["height"])), format))
    return copy


@pytest.mark.slow
def test_lvis_finds_its_images_by_their_urls(shared, tmp_path):
    file = with_blank_images(
        shared / "data/exports/lvis/lvis_val_100.json",
        tmp_path / "lvis/lvis_val_100.json",
        lambda image: tmp_path.joinpath("lvis", *image["coco_url"].split("/")[-2:]),
        "JPEG",
    )
    converted(tmp_path / "lvis", tmp_path / "out")
    assert_equals_pycocotools(tmp_path / "out/val", file)


def test_cvat_brush_masks(shared, tmp_path, run):
    files = {
        split: with_blank_images(
            shared / f"data/exports/cvat-rle/annotations/instances_{name}.json",
            tmp_path / f"cvat/annotations/instances_{name}.json",
            lambda image: tmp_path / "cvat/images" / image["file_name"],
            "TIFF",
        )
        for split, name in {"train": "default", "extra": "extra"}.items()
    }
    result = run("convert", tmp_path / "cvat", tmp_path / "out", "--workers", 1)
    assert result.status == 0
    for split, file in files.items():
        assert_equals_pycocotools(tmp_path / "out" / split, file, crowds=False)


def test_a_dry_run_without_the_images_lists_them_all(shared, tmp_path, run):
    result = run("convert", shared / "data/exports/cvat-rle", tmp_path / "out", "--dry-run", "--workers", 1)
    assert result.status == 1
    assert "missing-file (error): 90" in result.out


def test_compressed_rle_with_its_images_elsewhere(shared, tmp_path):
    folder = shared / "data/coco-panoptic/sample_data"
    file = folder / "panoptic_coco_detection_format.json"
    assert_equals_pycocotools(converted(file, tmp_path, images=folder / "input_images"), file)
