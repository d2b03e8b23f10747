import collections
import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import segrecord
from tests import coco_sets
from tests.conftest import unavailable
from tests.sources import label_sets


def round_trip(run, tmp_path):
    """The JSON that comes of tmp_path/source, and what the export said."""
    segrecord.convert(tmp_path / "source", tmp_path / "records", workers=1)
    result = run("export", tmp_path / "records", tmp_path / "out", "--to", "coco")
    assert result.status == 0, result.err
    return json.loads((tmp_path / "out/annotations/instances_train.json").read_bytes()), result.err


@pytest.mark.slow
def test_real_coco_comes_back_with_an_ap_of_one(run, shared, coco128, tmp_path):
    assert run("export", coco128, tmp_path, "--to", "coco").status == 0
    source = COCO(shared / "data/coco128/annotations/instances_train2017.json")
    exported = COCO(tmp_path / "annotations/instances_train.json")

    assert list(exported.imgs) == list(source.imgs)
    assert {n: each["name"] for n, each in exported.cats.items()} == {
        n: each["name"] for n, each in source.cats.items()
    }
    fields = ("category_id", "bbox", "area", "iscrowd")
    for number, image in source.imgs.items():
        assert exported.imgs[number] == {key: image[key] for key in ("id", "file_name", "height", "width")}
        name = image["file_name"]
        assert (tmp_path / "train" / name).read_bytes() == (
            shared / "data/coco128/train2017" / name
        ).read_bytes()
        assert len(exported.imgToAnns[number]) == len(source.imgToAnns[number])
        for ours, theirs in zip(exported.imgToAnns[number], source.imgToAnns[number]):
            assert [ours[key] for key in fields] == [theirs[key] for key in fields]
            assert ours["segmentation"]["counts"].encode() == source.annToRLE(theirs)["counts"]

    for kind in ("bbox", "segm"):
        results = [{**each, "score": 1.0} for each in exported.anns.values() if not each["iscrowd"]]
        scoring = COCOeval(source, source.loadRes(results), kind)
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
        assert scoring.stats[0] == pytest.approx(1.0, abs=1e-9)


def test_every_split_is_exported_and_converts_again(run, small, tmp_path):
    assert run("export", small, tmp_path / "out", "--to", "coco").status == 0
    segrecord.convert(tmp_path / "out", tmp_path / "again", workers=1)
    for split in ("train", "val"):
        assert coco_sets.contents(tmp_path / "again" / split) == coco_sets.contents(small / split)


def test_ids_and_names_are_the_sources(run, tmp_path):
    data = coco_sets.document()
    ids, categories = {1: "007", 2: 2**40, 3: "图"}, {1: 0, 2: 900}
    for image in data["images"]:
        image["id"] = ids[image["id"]]
    for each in data["annotations"]:
        each.update(image_id=ids[each["image_id"]], category_id=categories[each["category_id"]])
    data["categories"] = [{"id": 0, "name": '猫 "cat"'}, {"id": 900, "name": "dog"}]
    coco_sets.write_set(tmp_path / "source", data)
    exported, _ = round_trip(run, tmp_path)
    assert exported["images"] == data["images"] and exported["categories"] == data["categories"]
    pairs = [
        [(each["image_id"], each["category_id"]) for each in it["annotations"]] for it in (exported, data)
    ]
    assert pairs[0] == pairs[1]
    assert [each["id"] for each in exported["annotations"]] == [1, 2, 3, 4, 5, 6]


def test_a_split_without_labels_has_no_annotations(run, tmp_path):
    data = coco_sets.document()
    del data["annotations"]
    coco_sets.write_set(tmp_path / "source", data)
    exported, _ = round_trip(run, tmp_path)
    assert "annotations" not in exported and exported["images"] == data["images"]


def test_file_names_stay_inside_the_folder_and_apart(run, tmp_path):
    stated = ["../../a/x.jpg", "C:\\photos\\b\\x.jpg", ".\\c\\y.jpg", "c/y.jpg"]
    real = ["a/x.jpg", "b/x.jpg", "c/y.jpg", "c/y.jpg"]
    data = coco_sets.document(4)
    for image, name in zip(data["images"], stated):
        image["file_name"] = name
    coco_sets.write_set(tmp_path / "source", data, count=0)
    for seed, name in enumerate(real[:3]):
        coco_sets.put(tmp_path / "source/train" / name, coco_sets.encoded(coco_sets.pixels(seed)))
    exported, said = round_trip(run, tmp_path)
    names = [image["file_name"] for image in exported["images"]]
    assert names == ["x.jpg", "x-2.jpg", "c/y.jpg", "c/y.jpg"]
    for name, source in zip(names, real):
        assert (tmp_path / "out/train" / name).read_bytes() == (
            tmp_path / "source/train" / source
        ).read_bytes()
    assert "2 images of train have new file names" in said
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "records", "source"]


def test_lossless_images_keep_their_pixels_and_format(run, tmp_path):
    data = coco_sets.document()
    kinds = {"1.png": "PNG", "2.bmp": "BMP", "3.tif": "TIFF"}
    pixels = np.cumsum(coco_sets.pixels() % 3, axis=0, dtype=np.uint8)
    for image, (name, kind) in zip(data["images"], kinds.items()):
        image["file_name"] = name
        coco_sets.put(tmp_path / "source/train" / name, coco_sets.encoded(pixels, kind))
    coco_sets.write_set(tmp_path / "source", data, count=0)
    assert "PNG data" not in round_trip(run, tmp_path)[1]
    for name, kind in kinds.items():
        with Image.open(tmp_path / "out/train" / name) as opened:
            assert opened.format == kind and np.array_equal(opened, pixels)


def test_a_jpeg_that_comes_out_as_png_is_reported(run, tmp_path, monkeypatch):
    monkeypatch.setattr("segrecord.conversion.images.HUGE_PIXELS", 1)
    coco_sets.write_set(tmp_path / "source", coco_sets.document())
    exported, said = round_trip(run, tmp_path)
    name = exported["images"][0]["file_name"]
    with Image.open(tmp_path / "out/train" / name) as opened:
        assert name.endswith(".jpg") and opened.format == "PNG"
    assert f"3 images of train, such as '{name}', are written as PNG data" in said


def labelme_set(root, names):
    shapes = [{"label": "cat", "shape_type": "polygon", "points": [[2, 2], [20, 2], [20, 12]]}]
    files = {f"{name}.png": coco_sets.pixels(seed) for seed, name in enumerate(names)}
    for name in names:
        files[f"{name}.json"] = json.dumps({"imagePath": f"{name}.png", "imageData": None, "shapes": shapes})
    return label_sets.write(root, files)


def test_images_of_other_formats_get_ids_that_pycocotools_finds_and_score_reads(run, tmp_path):
    labelme_set(tmp_path / "source", ["cat", "猫", "7", "007", "1"])
    exported, _ = round_trip(run, tmp_path)
    file = tmp_path / "out/annotations/instances_train.json"
    coco = COCO(file)
    assert len(coco.imgs) == 5 and all(len(coco.getAnnIds(imgIds=id)) == 1 for id in coco.getImgIds())
    assert all(type(id) is int and float(id) == id for id in coco.imgs)
    assert coco.imgs[7]["file_name"] == "7.png"

    (tmp_path / "results.json").write_text(json.dumps([{**e, "score": 1} for e in exported["annotations"]]))
    again = coco_sets.converted(tmp_path / "out", tmp_path / "again")
    for records in (tmp_path / "records", again):
        for predictions in (file, tmp_path / "results.json"):
            result = run("score", records, predictions, "--json")
            assert json.loads(result.out)["mask_ap"] == pytest.approx(1), result.err


def test_images_that_share_a_file_name_are_not_read_back(run, tmp_path, monkeypatch):
    """Comparing each with the earlier ones of its name takes quadratic time."""
    data, reads = coco_sets.document(12), collections.Counter()
    for seed, image in enumerate(data["images"]):
        image["file_name"] = f"C:\\{seed}\\x.jpg"
        coco_sets.put(tmp_path / f"source/train/{seed}/x.jpg", coco_sets.encoded(coco_sets.pixels(seed % 10)))
    coco_sets.write_set(tmp_path / "source", data, count=0)
    segrecord.convert(tmp_path / "source", tmp_path / "records", workers=1)
    opened = Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *a, **k: reads.update([path.name]) or opened(path, *a, **k)
    )
    assert run("export", tmp_path / "records", tmp_path / "out", "--to", "coco").status == 0
    exported = json.loads((tmp_path / "out/annotations/instances_train.json").read_bytes())
    expected = ["x.jpg", *(f"x-{n}.jpg" for n in range(2, 11)), "x.jpg", "x-2.jpg"]
    assert [image["file_name"] for image in exported["images"]] == expected and reads["x.jpg"] <= 1


def test_lvis_api_evaluates_the_export(run, tmp_path, monkeypatch):
    if not importlib.util.find_spec("lvis"):
        unavailable("the package lvis")
    from lvis import LVIS, LVISEval

    monkeypatch.setattr(np, "float", float, raising=False)  # lvis 0.5.3 uses it.
    data = coco_sets.document()
    for category, frequency in zip(data["categories"], "rf"):
        category["frequency"] = frequency
    for image in data["images"]:
        image.update(neg_category_ids=[], not_exhaustive_category_ids=[])
    coco_sets.write_set(tmp_path / "source", data)
    exported, said = round_trip(run, tmp_path)
    rare = [{**each, "score": 1.0} for each in exported["annotations"] if each["category_id"] == 1]
    scoring = LVISEval(LVIS(tmp_path / "out/annotations/instances_train.json"), rare, "segm")
    scoring.run()
    assert (scoring.results["APr"], scoring.results["APf"]) == pytest.approx(
        (1, 0)
    ) and "lvis-api" not in said


def test_the_lists_of_lvis_are_kept(run, tmp_path):
    data = coco_sets.document()
    data["categories"].append({"id": 9, "name": "bird"})
    for image, (absent, partial) in zip(data["images"], [([9], [2]), ([], [1, 2]), ([], [])]):
        image.update(neg_category_ids=absent, not_exhaustive_category_ids=partial)
    coco_sets.write_set(tmp_path / "source", data)
    assert round_trip(run, tmp_path)[0]["images"] == data["images"]
