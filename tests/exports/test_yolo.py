import importlib.util
import os
import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

import segrecord
from segrecord.cli.main import main
from segrecord.core import rle
from segrecord.exports.yolo import single_polygon
from tests import coco_sets
from tests.conftest import unavailable
from tests.inspection import band_sets

BANDS = {"two": 2, "four": 4, "thirteen": 13}


def filled(mask):
    polygon = single_polygon(rle.from_mask(mask), mask.shape[1])
    assert len(polygon) >= 3
    return cv2.fillPoly(np.zeros(mask.shape, np.uint8), [polygon.astype(np.int32)], 1).astype(bool)


def test_holes_are_kept_and_parts_cost_only_their_seams():
    ring = np.zeros((40, 60), bool)
    ring[:30, :30], ring[5:12, 5:25], ring[18:25, 8:20] = True, False, False
    assert np.array_equal(filled(ring), ring)
    ring[10:20, 40:] = True
    assert (filled(ring) >= ring).all() and (filled(ring) != ring).sum() == 10


@pytest.mark.parametrize("seed", range(30))
def test_random_masks_lose_no_pixel_and_gain_few(seed):
    rng = np.random.default_rng(seed)
    noise = cv2.GaussianBlur(rng.random(rng.integers(1, 70, 2)), (0, 0), rng.uniform(0.5, 4))
    mask = noise >= np.quantile(noise, rng.choice([0, 0.2, 0.5, 1]))
    parts = cv2.connectedComponents(mask.astype(np.uint8))[0] - 1
    gained = filled(mask) & ~mask
    assert (filled(mask) >= mask).all() and gained.sum() <= (parts - 1) * sum(mask.shape) // 2
    assert not cv2.erode(gained.astype(np.uint8), np.ones((3, 3)), borderValue=0).any()


@pytest.fixture(scope="module")
def exported(coco128, tmp_path_factory):
    out = tmp_path_factory.mktemp("yolo") / "out"
    assert main(["export", str(coco128), str(out), "--to", "yolo"]) == 0
    return out


def mean_iou(coco128, read):
    """`read` gives an image's class names and masks."""
    records, ious = segrecord.open(coco128), []
    for sample in records:
        names, masks = read(f"{int(sample.key):012d}")
        assert names == [records.classes[label] for label in sample.labels[~sample.crowd]]
        ious += [(a & b).sum() / (a | b).sum() for a, b in zip(sample.masks[~sample.crowd], masks)]
    assert len(ious) == 929
    return np.mean(ious)


@pytest.mark.slow
def test_real_coco_converts_back(coco128, exported, tmp_path):
    segrecord.convert(exported, tmp_path, workers=1)
    again = segrecord.open(tmp_path / "train")
    rows = {key: row for row, key in enumerate(again.column("key"))}
    assert again.classes == segrecord.open(coco128).classes

    def read(key):
        sample = again[rows[key]]
        return [again.classes[label] for label in sample.labels], sample.masks

    assert mean_iou(coco128, read) >= 0.97


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """Records with odd names, a crowd and a rotated image."""
    tmp_path = tmp_path_factory.mktemp("odd")
    document, turned = coco_sets.document(), Image.Exif()
    turned[0x0112] = 6
    document["categories"] = [{"id": 1, "name": "no"}, {"id": 2, "name": "猫: #1"}]
    document["annotations"][-1]["iscrowd"] = 1
    files = {
        "images/a.jpg": coco_sets.encoded(coco_sets.pixels()),
        "a.png": coco_sets.encoded(coco_sets.pixels(), "PNG"),
        "b.jpg": coco_sets.encoded(coco_sets.pixels(0, coco_sets.WIDTH, coco_sets.HEIGHT), exif=turned),
    }
    for image, (name, data) in zip(document["images"], files.items()):
        image["file_name"] = name
        coco_sets.put(tmp_path / "source/train" / name, data)
    return coco_sets.converted(coco_sets.write_set(tmp_path / "source", document, 0), tmp_path / "records")


@pytest.fixture(scope="module")
def by_ultralytics(exported, odd, coco128, tmp_path_factory):
    """What its loader makes of the exports. It takes seconds to start, so one process reads them."""
    if not importlib.util.find_spec("ultralytics"):
        unavailable("the package ultralytics")
    folder = tmp_path_factory.mktemp("ultralytics")
    assert main(["export", str(odd), str(folder / "odd"), "--to", "yolo"]) == 0
    assert main(["export", str(coco128), str(folder / "held"), "--to", "yolo", "--holdout", "0.2"]) == 0
    for name, count in BANDS.items():
        records = band_sets.written(folder / f"{name} records", band_sets.images(count, "uint8"), "instance")
        assert main(["export", str(records), str(folder / name), "--to", "yolo"]) == 0
    files = {
        "real": exported / "data.yaml",
        **{name: folder / name / "data.yaml" for name in ("odd", "held", *BANDS)},
    }
    own = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(folder)}
    reader = Path(__file__).with_name("ultralytics_reader.py")
    subprocess.run([sys.executable, reader, *files.values()], env={**os.environ, **own}, check=True)
    return {name: pickle.loads(file.with_suffix(".pickle").read_bytes()) for name, file in files.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", BANDS)
def test_ultralytics_loads_every_band_in_its_order(by_ultralytics, name):
    assert np.array_equal(by_ultralytics[name]["pixels"], band_sets.images(BANDS[name], "uint8"))


@pytest.mark.slow
def test_ultralytics_loads_real_coco(coco128, by_ultralytics):
    seen = by_ultralytics["real"]

    def read(key):
        labels, masks = seen["images"][f"{key}.jpg"]
        return [seen["names"][label] for label in labels], [mask > 0 for mask in masks]

    assert mean_iou(coco128, read) >= 0.97 and "masks" in seen["columns"]


def test_what_changes_is_reported(run, odd, tmp_path):
    said = run("export", odd, tmp_path, "--to", "yolo").err
    assert "no crowds, so 1 are left out" in said and "'a' to 'a-2'" in said and "--holdout 0.2" in said


@pytest.mark.slow
def test_ultralytics_validates_on_the_configs_holdout_or_not_at_all(coco128, by_ultralytics):
    assert by_ultralytics["real"]["val"] == []
    steps = {"steps": [{"resize": {"width": 8, "height": 8}}]}
    config = segrecord.load_config({"records": str(coco128), "holdout": 0.2, "eval": steps, "workers": 1})
    held = sorted(segrecord.create_loader(config, "eval").records.column("file_name"))
    seen = by_ultralytics["held"]
    assert seen["val"] == held and len({*held, *seen["images"]}) == len(held) + len(seen["images"]) == 128


def split_set(root, **splits):
    """Each split has the images of these file names, by their seeds."""
    for split, seeds in splits.items():
        document = coco_sets.document(len(seeds))
        for image, (name, seed) in zip(document["images"], seeds.items()):
            image["file_name"] = name
            coco_sets.put(root / "source" / split / name, coco_sets.encoded(coco_sets.pixels(seed)))
        coco_sets.write_set(root / "source", document, 0, split=split)
    segrecord.convert(root / "source", root / "records", workers=1)
    return root / "records"


@pytest.mark.parametrize(
    ("splits", "roles"),
    [
        (["train"], ("images/train", None)),
        (["val"], (None, "images/val")),
        (["photos"], ("images/photos", None)),
        (["train", "test"], ("images/train", "images/test")),
        (["train", "eval", "test"], ("images/train", "images/eval")),
    ],
)
def test_no_split_is_both_trained_and_validated_on(run, tmp_path, splits, roles):
    records = split_set(tmp_path, **{split: {"a.jpg": seed} for seed, split in enumerate(splits)})
    assert run("export", records, tmp_path / "out", "--to", "yolo").status == 0
    description = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert (description["train"], description["val"]) == roles


def test_copies_of_validation_images_are_not_trained_on(run, small, tmp_path):
    train = {"own.jpg": 0, "copy.jpg": 1, "a_jpg.rf.0a1b.jpg": 2}
    records = split_set(tmp_path, train=train, val={"b.jpg": 1, "a_jpg.rf.2c3d.jpg": 3})
    assert "2 images are left out" in run("export", records, tmp_path / "out", "--to", "yolo").err
    assert os.listdir(tmp_path / "out/images/train") == ["own.jpg"]
    assert len(os.listdir(tmp_path / "out/images/val")) == 2
    result = run("export", small, tmp_path / "same", "--to", "yolo")
    assert result.status == 1 and "is also in val" in result.err


@pytest.mark.slow
def test_ultralytics_loads_odd_names_and_rotated_images(by_ultralytics):
    seen = by_ultralytics["odd"]
    assert seen["names"] == ["no", "猫: #1"]
    labels = {name: labels for name, (labels, _) in seen["images"].items()}
    assert labels == {"a.jpg": [0, 1], "a-2.png": [0, 1], "b.png": [0]}
    for _, masks in seen["images"].values():
        assert np.array_equal(masks[0], coco_sets.coco_masks([coco_sets.TRIANGLE]))
