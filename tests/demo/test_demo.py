import json
import re

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import segrecord
from segrecord.cli import process
from segrecord.demo import project
from segrecord.inspection.preview.pictures import color_of

process.set_environment()

QUICKER = {
    "width: 128, height: 128": "width: 64, height: 64",
    "anchor_size: 16": "anchor_size: 12",
    "rois: 32": "rois: 16",
    "mask_convs: 2": "mask_convs: 1",
    "lr: 0.0015": "lr: 0.003",
    "warmup_steps: 30": "warmup_steps: 10",
}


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


@pytest.mark.slow
def test_a_second_demo_keeps_an_edited_config_learns_and_reports_true_scores(run, tmp_path, monkeypatch):
    monkeypatch.setitem(project.SPLITS, "train", 200)
    monkeypatch.setitem(project.SPLITS, "val", 12)
    project.create(tmp_path, {"train": 1, "val": 1})
    config = tmp_path / "config.yaml"
    edited = config.read_text()
    for old, new in QUICKER.items():
        assert old in edited
        edited = edited.replace(old, new)
    config.write_text(edited)
    result = run("demo", tmp_path)
    assert result.status == 0 and "Took 100 steps" in result.out, result.err
    assert config.read_text() == edited and not (tmp_path / "run").exists()
    assert segrecord.load_config(tmp_path / "brief-run/config.yaml").training.lr == 0.003
    for name in ("config.yaml", "semantic/config.yaml"):
        assert f"segrecord train {tmp_path / name} && segrecord eval {tmp_path / name}" in result.out

    truth = COCO(tmp_path / "source/annotations/instances_val.json")
    scoring = COCOeval(truth, truth.loadRes(str(tmp_path / "brief-run/results-val.json")), "segm")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert re.search(rf"mask AP50 +{scoring.stats[1]:.3f}", result.out) and scoring.stats[1] > 0.3
    sheet = np.array(Image.open(tmp_path / "predictions.png"))[:-50]  # without its legend
    assert sum((sheet == color_of(label)).all(axis=2).sum() for label in range(1, 5)) > 10_000


def test_the_sheet_draws_each_confident_detection_on_its_own_image(tmp_path, monkeypatch):
    project.create(tmp_path, {"train": 1, "val": 3})
    truth, cards = COCO(tmp_path / "source/annotations/instances_val.json"), []
    sure, unsure = truth.imgToAnns[3][:2]
    (tmp_path / "results.json").write_text(json.dumps([{**unsure, "score": 0.3}, {**sure, "score": 0.9}]))
    monkeypatch.setattr(project, "contact_sheet", lambda drawn, heading: cards.extend(drawn) or b"")
    records = segrecord.open(tmp_path / "records/val")
    project.draw_predictions(records, tmp_path / "results.json", tmp_path / "sheet.png")

    texts = {card.title: [region.text for region in card.frames[0].regions] for card in cards}
    assert texts == {"2": [], "3": [f"{truth.cats[sure['category_id']]['name']} 0.90"], "4": []}
    (frame,), mask = cards[1].frames, Image.fromarray(truth.annToMask(sure))
    expected = np.array(mask.resize(frame.image.size, Image.Resampling.NEAREST)) == 1
    assert (expected != (frame.owners == 0)).sum() < 0.01 * expected.sum()
    x, y, width, height = sure["bbox"]
    assert np.multiply(frame.regions[0].box, mask.size * 2) == pytest.approx([x, y, x + width, y + height])


def test_a_users_own_files_are_not_overwritten(run, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    result = run("demo", tmp_path)
    assert result.status == 2 and "already holds config.yaml" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]
    result = run("demo", tmp_path / "config.yaml")
    assert result.status == 2 and "config.yaml is a file" in result.err


@pytest.mark.parametrize(
    "name", ["source/annotations/instances_val.json", "semantic/records/val/manifest.json"]
)
def test_a_second_demo_does_not_undo_the_users_changes_unasked(run, tmp_path, name):
    assert run("demo", tmp_path, "--no-train").status == 0
    edited = (tmp_path / name).read_text().replace("circle", "disc")
    (tmp_path / name).write_text(edited)
    result = run("demo", tmp_path, "--no-train")
    assert result.status == 2 and f"{name} exists" in result.err and (tmp_path / name).read_text() == edited
    assert run("demo", tmp_path, "--no-train", "--overwrite").status == 0
    assert "circle" in (tmp_path / name).read_text()
