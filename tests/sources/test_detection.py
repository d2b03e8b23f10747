"""Choosing among the formats, and naming those that are not read."""

import json
import os

import pytest

import segrecord
from segrecord import sources
from segrecord.config.conversion import ConvertOptions
from segrecord.conversion.listing import list_splits
from segrecord.core.tasks import Task
from segrecord.sources.base import Source
from segrecord.sources.detection import choose
from tests.coco_sets import converted, document, encoded, pixels
from tests.sources.instance_sets import PHOTO, corners, labelme_file, via_file, via_region, write, yolo_line
from tests.sources.label_sets import convert, described, readings

YOLO = {"images/1.jpg": PHOTO, "labels/1.txt": yolo_line(0, 1, 1, 9, 9)}


@pytest.mark.parametrize("name", sources.FORMATS)
def test_every_format_is_a_source_and_is_in_the_help(run, name):
    source = sources.load(name)
    assert isinstance(source, Source)
    assert {*getattr(source, "OUTRANKS", ()), *getattr(source, "YIELDS_TO", ())} <= set(sources.FORMATS)
    assert name in "".join(run("convert", "--help").out.split())


@pytest.mark.parametrize("folder", ["", "export/"])
def test_coco_is_read_unless_other_labels_there_cover_more_images(tmp_path, folder):
    write(tmp_path, {**YOLO, f"{folder}annotations.json": document(1), f"{folder}images/1.jpg": PHOTO})
    records = convert(tmp_path, tmp_path)["train"]
    assert records.manifest.source_format == "coco" and "(--format yolo)" in described(records)
    write(tmp_path, {"images/2.jpg": PHOTO, "labels/2.txt": YOLO["labels/1.txt"]})
    counts = {
        flag: sum(len(sample.labels) > 0 for sample in found["train"])
        for flag, found in readings(tmp_path, tmp_path).items()
    }
    assert counts == {"--format yolo": 2, "--format coco": 1}


def test_a_dataset_of_other_images_beside_coco_is_no_rendering_of_it(tmp_path):
    write(tmp_path / "a", {"annotations.json": document(1), "images/1.jpg": PHOTO})
    write(tmp_path / "b", {"images/7.jpg": PHOTO, "labels/7.txt": YOLO["labels/1.txt"]})
    assert [found["train"][0].key for found in readings(tmp_path, tmp_path).values()] == ["7", "1"]


def test_exports_in_parts_are_joined_and_their_classes_matched_by_name(tmp_path):
    for part, names in (("batch 1", "cat\ndog"), ("batch 2", "dog\nbird"), ("batch_val", "bird")):
        files = {"images/1.jpg": encoded(pixels(len(names))), "labels/1.txt": YOLO["labels/1.txt"]}
        write(tmp_path / part, {**files, "classes.txt": names})
    found = convert(tmp_path, tmp_path)
    seen = {sample.key: records.classes[sample.labels[0]] for records in found.values() for sample in records}
    assert (list(found), seen) == (["train", "val"], {"batch 1/1": "cat", "batch 2/1": "dog", "1": "bird"})


def test_masks_beside_yolo_labels_are_read_unless_objects_are_asked_for(tmp_path):
    write(tmp_path, {**YOLO, "masks/1.png": encoded(pixels()[..., 0] % 2, "PNG")})
    tasks = (None, Task.SEMANTIC, Task.INSTANCE)
    assert [choose(tmp_path, ConvertOptions(task=task)).format for task in tasks] == [
        "folders",
        "folders",
        "yolo",
    ]


def test_two_formats_that_fit_equally_are_an_error(tmp_path):
    write(
        tmp_path,
        {**YOLO, "1.json": labelme_file([]), "via.json": via_file(a=[via_region(corners(1, 1, 5, 5))])},
    )
    with pytest.raises(
        segrecord.Error, match=r"(?s)more than one dataset.*--format yolo.*--format labelme.*--format via"
    ):
        choose(tmp_path, ConvertOptions())


@pytest.mark.parametrize("content", [{"shapes": [[1, 3, 640, 640]]}, [{"version": 0, "shapes": []}]])
def test_another_programs_shapes_are_not_labelmes(tmp_path, content):
    write(tmp_path, {**YOLO, "model.json": json.dumps(content)})
    assert choose(tmp_path, ConvertOptions()).format == "yolo"


def test_shapes_with_a_type_are_labelmes_without_its_other_keys(tmp_path):
    shape = {"label": "cat", "shape_type": "polygon", "points": corners(1, 1, 5, 5)}
    write(tmp_path, {"1.jpg": PHOTO, "1.json": {"shapes": [shape]}})
    assert choose(tmp_path, ConvertOptions()).format == "labelme"


def test_a_json_file_is_cocos_unless_another_format_knows_it(tmp_path):
    panoptic = {**document(1), "annotations": [{"segments_info": []}]}
    files = {
        "coco": document(1),
        "coco-panoptic": panoptic,
        "labelme": labelme_file([]),
        "via": via_file(a=[]),
    }
    write(tmp_path, {f"{name}.json": content for name, content in files.items()})
    assert [choose(tmp_path / f"{name}.json", ConvertOptions()).format for name in files] == list(files)


def test_each_folder_is_listed_once(tmp_path, monkeypatch):
    write(tmp_path, YOLO)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    list_splits(tmp_path, [], [], ConvertOptions())
    assert len(listed) == len(set(listed)) >= 3


UNREAD = {
    "Supervisely": {
        "ds/ann/a.jpg.json": {"size": {}, "objects": [{"classTitle": "cat"}]},
        "ds/img/a.jpg": PHOTO,
    },
    "Labelbox": {"export.ndjson": {"data_row": {"id": "x"}, "projects": {}}},
    "Label Studio's own JSON": {"project-1.json": [{"annotations": [{"result": [{"from_name": "label"}]}]}]},
    "Label Studio": {"result.json": [{"annotations": [{"result": [{"from_name": "label"}]}]}]},
    "Pascal VOC's XML, which has only boxes": {
        "Annotations/a.xml": "<annotation><object><bndbox></bndbox></object></annotation>",
        "JPEGImages/a.jpg": PHOTO,
    },
    "TFRecord": {"train.tfrecord-00000-of-00002": b"\0"},
    "still packed": {"train2017.zip": b"PK"},
    "NIfTI": {"imagesTr/a.nii.gz": b"\0"},
    "DICOM": {"patient/series/1.DCM": b"\0"},
    "VIA 3": {"p.json": {"project": {}, "metadata": {"a": {"vid": "1", "xy": [7]}}}},
    "VIA's CSV": {"via.csv": "filename,region_shape_attributes"},
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_format_that_is_not_read_is_named(tmp_path, name):
    source = write(tmp_path / "source", UNREAD[name])
    for path in (source, source / next(iter(UNREAD[name]))):
        with pytest.raises(segrecord.Error, match=rf"looks like .*{name}"):
            converted(path, tmp_path / "out")


def test_an_option_of_another_format_is_not_ignored_in_silence(tmp_path, caplog):
    converted(write(tmp_path / "source", YOLO), tmp_path / "out", class_attribute="kind", dry_run=True)
    assert "--class-attribute is only for via" in caplog.text
