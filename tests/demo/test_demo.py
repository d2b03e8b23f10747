import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import segrecord
from segrecord.cli import process
from segrecord.demo import project

process.set_environment()


@pytest.fixture(autouse=True)
def few_images(monkeypatch):
    monkeypatch.setitem(project.SPLITS, "train", 4)
    monkeypatch.setitem(project.SPLITS, "val", 3)


def test_the_demo_is_an_ordinary_dataset_with_configs_that_work_from_anywhere(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "my démo: #1"
    assert run("demo", folder.name, "--no-train").status == 0
    monkeypatch.chdir(folder / "source")
    assert run("convert", folder / "source", tmp_path / "again", "--workers=1").status == 0
    coco = COCO(folder / "source/annotations/instances_val.json")
    instances = segrecord.open(segrecord.load_config(folder / "config.yaml").records + "/val")
    semantic = segrecord.open(segrecord.load_config(folder / "semantic/config.yaml").records + "/val")
    assert instances.classes == semantic.classes == ["background", "circle", "square", "triangle", "star"]
    assert len(instances) == len(semantic) == 3
    for one, other in zip(instances, semantic):
        painted = sum(coco.annToMask(entry) * entry["category_id"] for entry in coco.imgToAnns[int(one.key)])
        assert (one.image == other.image).all() and (painted == other.label_map).all()
        assert one.image.max(2)[painted > 0].mean() > one.image.max(2)[painted == 0].mean() + 50


def test_a_second_demo_keeps_an_edited_config_trains_and_draws(run, tmp_path):
    assert run("demo", tmp_path, "--no-train").status == 0
    with (tmp_path / "config.yaml").open("a") as file:
        file.write("  clip_norm: 7\n")
    result = run("demo", tmp_path)
    assert result.status == 0 and "mask AP50" in result.out, result.err
    assert segrecord.load_config(tmp_path / "brief-run/config.yaml").training.clip_norm == 7
    assert {
        entry["image_id"] for entry in json.loads((tmp_path / "brief-run/results-val.json").read_text())
    } == {5, 6, 7}
    assert np.asarray(Image.open(tmp_path / "predictions.png")).std() > 20
    assert not (tmp_path / "run").exists()


def test_a_users_own_files_are_not_overwritten(run, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    result = run("demo", tmp_path)
    assert result.status == 2 and "already holds config.yaml" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]
