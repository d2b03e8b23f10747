"""Real exports go through convert, init, train, predict and export-model, with no file edited."""

import json

import pytest
from PIL import Image

import segrecord
from tests.training.runs import flags, metrics

STEPS = "[rescale: {width: 96, height: 96}, pad: {width: 96, height: 96}]"
SHORT = ["training.epochs=1", "training.compile=false", f"train.steps={STEPS}", f"eval.steps={STEPS}"]
SETS = {
    "exports/roboflow": [
        "model.pretrained=null",
        "model.width=16",
        "model.detections=5",
        "model.min_score=0",
    ],
    "formats/roboflow-masks": ["model.width=16"],
}


@pytest.mark.parametrize("name", SETS)
def test_an_export_becomes_a_deployed_model(run, shared, tmp_path, monkeypatch, name):
    def succeeds(*arguments):
        result = run(*arguments)
        assert result.status == 0, result.err

    monkeypatch.chdir(tmp_path)
    source, settings = shared / "data" / name, flags(*SHORT, *SETS[name])
    (tmp_path / "photos").mkdir()
    photos = sorted(source.rglob("*.jpg"))[:2]
    for photo in photos:
        (tmp_path / "photos" / photo.name).symlink_to(photo)

    succeeds("convert", source, "records", "--workers=1")
    succeeds("init", "records", "mine.yaml")
    succeeds("train", "mine.yaml", *settings)
    succeeds("predict", "mine.yaml", "photos", "predicted", "--min-score=0", *settings)
    succeeds("export-model", "mine.yaml", "mine.mindir", *settings)
    succeeds("convert", "predicted", "again", "--workers=1")

    assert len(metrics(tmp_path / "runs/mine", "validation.jsonl")) == 1
    assert (tmp_path / "runs/mine/best.safetensors").exists()
    classes = json.loads(next(tmp_path.glob("records/*/manifest.json")).read_bytes())["classes"]
    again = segrecord.open("again")
    assert (len(again), again.classes) == (2, classes)
    assert len(list(tmp_path.glob("predicted/overlays/*"))) == 2
    assert [sample.image.shape[1::-1] for sample in again] == [Image.open(photo).size for photo in photos]

    description = json.loads((tmp_path / "mine.mindir.json").read_bytes())
    assert description["classes"] == classes and description["input"]["shape"] == [1, 3, 96, 96]
    assert (tmp_path / "mine.mindir").stat().st_size > 10_000  # The tests of learning run such files.
