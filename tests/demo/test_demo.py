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
from segrecord.demo.drawing import draw_predictions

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


def test_a_second_demo_keeps_an_edited_config_learns_and_reports_true_scores(run, tmp_path, monkeypatch):
    monkeypatch.setitem(project.SPLITS, "train", 200)
    monkeypatch.setitem(project.SPLITS, "val", 12)
    project.create(tmp_path, {"train": 1, "val": 1})
    config = tmp_path / "config.yaml"
    edited = config.read_text().replace("128", "96").replace("0.0015", "0.003").replace(": 30", ": 10")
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
    assert Image.open(tmp_path / "predictions.png").size == (1200, 810)


def test_the_sheet_draws_each_confident_detection_on_its_own_image(tmp_path):
    project.create(tmp_path, {"train": 1, "val": 3})
    records, truth = (
        segrecord.open(tmp_path / "records/val"),
        COCO(tmp_path / "source/annotations/instances_val.json"),
    )

    def sheet(*detections):
        (tmp_path / "results.json").write_text(json.dumps(detections))
        draw_predictions(records, tmp_path / "results.json", tmp_path / "sheet.png")
        return np.asarray(Image.open(tmp_path / "sheet.png").convert("RGB"))

    entry, plain = truth.imgToAnns[3][0], sheet()
    assert (plain[300:] == 255).all()  # No empty axes stand where there are no more images.
    assert (sheet({**entry, "score": 0.3}) == plain).all()
    drawn = sheet({**entry, "score": 0.9})
    ys, xs = np.nonzero((drawn != plain).any(2))
    rows, columns = (np.flatnonzero((plain[:, 300:600] < 200).any((axis, 2))) for axis in (1, 0))
    scale = len(columns) / truth.imgs[3]["width"]
    x, y, _, height = np.multiply(entry["bbox"], scale)
    expected = 300 + columns[0] + x, rows[0] + y, rows[0] + y + height
    assert (xs.min(), ys.min(), ys.max()) == pytest.approx(expected, abs=4)
    assert (drawn[ys, xs] == 255).all(1).sum() > height  # the mask's white outline


def test_a_users_own_files_are_not_overwritten(run, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    result = run("demo", tmp_path)
    assert result.status == 2 and "already holds config.yaml" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]
