"""What `predict` writes, with a model that finds what is red, and then the command with a trained one."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import segrecord
from segrecord.config.conversion import ConvertOptions
from segrecord.core.errors import ConfigError, DataError, UsageError
from segrecord.core.labels import LabelSpace
from segrecord.core.tasks import Task
from segrecord.inference.image_folder import ImageFolder, find_images
from segrecord.inference.predict import check_destination, label_images
from tests import coco_sets
from tests.conftest import unavailable
from tests.evaluation.runs import as_model, scored
from tests.sources import label_sets
from tests.training.runs import tiny

CLASSES = ["background", "red 猫", "unused"]
RED = np.zeros((48, 64), bool)
RED[8:24, 16:56] = True
STEMS = ["a", "a-2", "sub folder/a", "turned", "_1 图"]


def find_red(sample):
    red = sample["image"][0] > 128
    ys, xs = np.nonzero(red) if red.any() else ([0], [0])
    box = [min(xs), min(ys), max(xs) + 1, max(ys) + 1]
    return {
        "label_map": red.astype(np.int32),
        "box": np.array([box, box], np.float32),
        "label": np.array([1, 2]),
        "score": np.array([0.9, 0.1]) if red.any() else np.array([-1.0, -1.0]),
        "mask": np.ones((2, 28, 28), np.float32),
    }


def labelled(source, out, task, min_score=0.3, overwrite=False, classes=CLASSES, model=find_red, **keys):
    keys = {"steps": [{"pad": {"width": 64, "height": 48}}], **keys}
    config = segrecord.load_config({"eval": keys, "output": {"dtype": "uint8"}, "holdout": 0.5, "workers": 1})
    labels = LabelSpace(
        task=Task(task),
        names=tuple(classes),
        source_ids=(None,) * len(classes),
        things=tuple(label > 0 for label in range(len(classes))),
        ignore=255 if len(classes) < 256 else 65535,
        divisor=1000 if task == "panoptic" else None,
    )
    check_destination(source, out, overwrite)
    images = ImageFolder(
        source, find_images(source, config.convert, out, skip_bad=True), labels, config.convert
    )
    return label_images(images, config, as_model(model, Task(task)), out, min_score, overwrite)


@pytest.fixture
def photos(tmp_path):
    pixels, turned = RED[..., None] * np.array([255, 0, 0], np.uint8), Image.Exif()
    turned[0x0112] = 6
    files = {
        "a.jpg": coco_sets.encoded(pixels, subsampling=0),
        "a.png": pixels,
        "sub folder/a.JPG": coco_sets.encoded(pixels, subsampling=0),
        "turned.jpg": coco_sets.encoded(np.rot90(pixels).copy(), subsampling=0, exif=turned),
        "#1 图.tif": pixels,
        "cut.jpg": coco_sets.encoded(coco_sets.pixels())[:700],
        "notes.txt": "",
        "._a.jpg": b"litter",
    }
    return label_sets.write(tmp_path / "photos", files)


@pytest.mark.parametrize("task", ["instance", "semantic"])
@pytest.mark.parametrize("keys", [{}, {"tiles": {"width": 32, "height": 32, "overlap": 8}}])
def test_predictions_convert_and_sit_on_their_images(run, photos, tmp_path, caplog, task, keys):
    done = labelled(photos, tmp_path / "out", task, **keys)
    assert done == (5, 5 if task == "instance" else None)
    for said in ("cut.jpg: it is damaged", "2 images of"):
        assert said in caplog.text
    overlays = tmp_path / "out/overlays"
    assert {each.relative_to(overlays) for each in overlays.rglob("*.*")} == {Path(f"{s}.jpg") for s in STEMS}
    (records,) = label_sets.convert(tmp_path / "out", tmp_path).values()
    assert (records.labels.task, records.classes, len(records)) == (task, CLASSES, 5)
    assert not records.manifest.problems
    for sample in records:
        assert np.array_equal(sample.image[..., 0] > 128, RED)
        assert np.array_equal(sample.masks if task == "instance" else [sample.label_map], [RED])
    scores, _ = scored(run, records.path, tmp_path / "out")
    assert scores["mask_ap" if task == "instance" else "miou"] == pytest.approx(1)


def test_label_maps_are_scored_by_the_names_of_their_classes(run, photos, tmp_path):
    def saying(label):
        return lambda sample: {"label_map": np.where(find_red(sample)["label_map"], label, 0)}

    labelled(photos / "a.png", tmp_path / "truth", "semantic")
    (records,) = label_sets.convert(tmp_path / "truth", tmp_path).values()
    for label in (2, 299):  # Past 255 classes the masks have no palette.
        classes = ["background", *(f"other {n}" for n in range(1, label)), CLASSES[1]]
        labelled(photos / "a.png", tmp_path / str(label), "semantic", classes=classes, model=saying(label))
        for folder in (tmp_path / str(label), tmp_path / f"{label}/SegmentationClass"):
            assert scored(run, records.path, folder)[0]["miou"] == 1
    labelled(photos / "a.png", tmp_path / "renamed", "semantic", classes=["background", "thing"])
    result = run("score", records.path, tmp_path / "renamed")
    assert result.status == 1 and "the category 'thing', which is not a class" in result.err


@pytest.mark.slow
def test_datumaro_opens_them(photos, tmp_path):
    python = os.environ.get("SEGRECORD_DATUMARO_PYTHON")
    if not python:
        unavailable("SEGRECORD_DATUMARO_PYTHON, the python of an environment that has datumaro")
    formats = {"instance": "coco_instances", "semantic": "voc_segmentation"}
    for task in formats:
        labelled(photos, tmp_path / task, task)
    folders = [f"{tmp_path / task}:{format}" for task, format in formats.items()]
    subprocess.run([python, "-I", Path(__file__).with_name("datumaro_reader.py"), *folders], check=True)
    for task in formats:
        images = json.loads((tmp_path / f"{task}.json").read_text())
        assert sorted(images) == sorted(STEMS)
        for image in images.values():
            assert image["size"] == [48, 64] and image["pixels"][CLASSES[1]] == np.flatnonzero(RED).tolist()


def test_panoptic_predictions_convert(run, photos, tmp_path):
    def model(sample):
        return {"label_map": find_red(sample)["label_map"] * 1007}

    labelled(photos, tmp_path / "out", "panoptic", model=model)
    (records,) = label_sets.convert(tmp_path / "out", tmp_path).values()
    assert records.classes == CLASSES and all(np.array_equal(each.label_map, RED * 1001) for each in records)
    assert scored(run, records.path, tmp_path / "out")[0]["pq"] == 1


@pytest.mark.parametrize("count", [3, 300])
def test_what_a_crop_cuts_off_is_ignore(photos, tmp_path, caplog, count):
    def model(sample):
        return {"label_map": find_red(sample)["label_map"] * (count - 1)}

    names, steps = [f"class {n}" for n in range(count)], [{"center_crop": {"width": 64, "height": 40}}]
    labelled(photos / "a.png", tmp_path / "out", "semantic", classes=names, model=model, steps=steps)
    (records,) = label_sets.convert(tmp_path / "out", tmp_path).values()
    expected = RED * (count - 1)
    expected[:4] = expected[-4:] = records.manifest.ignore
    assert records.classes == names and np.array_equal(records[0].label_map, expected)
    assert "marked as ignore" in caplog.text


def test_a_crop_that_would_lose_objects_stops_and_names_steps_that_go_on(photos, tmp_path):
    with pytest.raises(ConfigError, match="cut off a part of") as raised:
        labelled(photos, tmp_path / "out", "instance", steps=[{"center_crop": {"width": 64, "height": 47}}])
    assert not (tmp_path / "out").exists()
    steps = yaml.safe_load(raised.value.remedy.split("'")[1].removeprefix("eval.steps="))
    assert labelled(photos, tmp_path / "out", "instance", steps=steps).objects == 5


def test_every_image_that_cannot_be_read_is_named(photos, tmp_path):
    label_sets.write(photos, {"phone.HEIC": b"\0\0\0\x18ftypheic", "sub folder/empty.png": b""})
    with pytest.raises(DataError, match=r"3 of the 8 images .* --on-error skip") as raised:
        find_images(photos, ConvertOptions(), tmp_path / "out")
    assert all(
        str(photos / name) in str(raised.value) for name in ("cut.jpg", "phone.HEIC", "sub folder/empty")
    )


def test_the_score_threshold(photos, tmp_path, caplog):
    assert labelled(photos, tmp_path / "all", "instance", min_score=0.1).objects == 10
    assert labelled(photos, tmp_path / "none", "instance", min_score=0.95).objects == 0
    assert "the best scores 0.90" in caplog.text


def test_corrections_are_not_overwritten_unasked_and_predictions_are_not_predicted(photos):
    out = photos / "out"
    labelled(photos, out, "instance")
    with pytest.raises(UsageError, match="is not empty"):
        labelled(photos, out, "instance")
    assert labelled(photos, out, "instance", overwrite=True).images == 5
    with pytest.raises(UsageError, match="the images are inside"):
        labelled(out / "images", out, "instance", overwrite=True)


def test_overwriting_removes_earlier_predictions_but_no_correction_that_has_no_successor(photos, tmp_path):
    out = tmp_path / "out"
    labelled(photos, out, "semantic")
    corrected = out / "SegmentationClass/turned.png"
    corrected.write_bytes(b"corrected")
    with pytest.raises(UsageError, match=r"were changed since.*SegmentationClass/turned.png"):
        labelled(photos / "a.png", out, "semantic", overwrite=True)
    corrected.rename(out / "mine.png")
    labelled(photos / "a.png", out, "semantic", overwrite=True)
    left = sorted(str(path.relative_to(out)) for path in out.rglob("*.[jp][pn]g"))
    assert left == ["JPEGImages/a.png", "SegmentationClass/a.png", "mine.png", "overlays/a.jpg"]


def test_a_folder_without_images_leaves_nothing(tmp_path):
    with pytest.raises(DataError, match="holds no image that can be read"):
        labelled(label_sets.write(tmp_path / "photos", {"a.jpg": b""}), tmp_path / "out", "semantic")
    assert not (tmp_path / "out").exists()


def test_predictions_score_as_the_checkpoint_does_and_need_no_records(run, shapes, tmp_path):
    records = shutil.copytree(shapes / "semantic/records", tmp_path / "records")
    config, *settings = tiny(shapes, tmp_path / "run", f"records={records}")
    assert run("train", config, *settings).status == 0
    expected = json.loads(run("eval", config, *settings, "--json").out)
    shutil.rmtree(records)

    photos = shutil.copytree(shapes / "semantic/source/images/val", tmp_path / "photos")
    (photos / "cut.jpg").write_bytes(coco_sets.encoded(coco_sets.pixels())[:700])
    arguments = ["predict", config, photos, tmp_path / "out", *settings]
    result = run(*arguments)
    assert result.status == 1 and "cut.jpg: it is damaged" in result.err and "predicting" not in result.err
    result = run(*arguments, "--on-error", "skip")
    assert result.status == 0 and "Labelled 7 images, with step 12" in result.out
    assert len(list((tmp_path / "out/overlays").iterdir())) == 7
    scores = json.loads(run("score", shapes / "semantic/records/val", tmp_path / "out", "--json").out)
    assert 0 < scores["miou"] < 1 and {**scores, "step": 12} == expected
    assert "is not empty" in run(*arguments).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--min-score", "30"], "from 0 to 1"), (["--checkpoint", "nowhere"], "there is no checkpoint nowhere")],
)
def test_bad_arguments(run, shapes, tmp_path, flags, message):
    result = run("predict", shapes / "config.yaml", shapes / "source", tmp_path / "out", *flags)
    assert result.status == 2 and message in result.err and not (tmp_path / "out").exists()


def test_an_image_of_12_bits_needs_the_white_level(tmp_path):
    Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64)).save(tmp_path / "a.png")
    with pytest.raises(segrecord.Error, match=r"convert\.white_level"):
        find_images(tmp_path, ConvertOptions(), tmp_path / "out", False)
    assert len(find_images(tmp_path, ConvertOptions(white_level=4095), tmp_path / "out", False)) == 1


@pytest.mark.parametrize(("task", "no_data"), [("semantic", 255), ("instance", 0)])
def test_only_a_geotiff_gets_a_prediction_that_lies_where_it_does(tmp_path, task, no_data):
    rasterio = pytest.importorskip("rasterio")
    pixels = RED[..., None] * np.array([255, 0, 0], np.uint8)
    coco_sets.put(tmp_path / "in/plain.png", coco_sets.encoded(pixels, "PNG"))
    place = {"crs": rasterio.CRS.from_epsg(32633), "transform": rasterio.Affine(3, 1, 500, 1, -3, 900)}
    with rasterio.open(tmp_path / "in/map.tif", "w", "GTiff", 64, 48, 3, dtype="uint8", **place) as file:
        file.write(pixels.transpose(2, 0, 1))
    labelled(tmp_path / "in", tmp_path / "out", task)
    assert os.listdir(tmp_path / "out/georeferenced") == ["map.tif"]
    with rasterio.open(tmp_path / "out/georeferenced/map.tif") as file:
        assert (file.crs, file.transform, file.nodata) == (*place.values(), no_data)
        assert np.array_equal(file.read(1), RED)
