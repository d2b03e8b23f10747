"""A run on records that lack the labels for its score stops before it trains."""

import pytest

import segrecord
from tests.sources import cityscapes_set
from tests.store.test_manifest import as_released
from tests.training.runs import metrics, tiny


@pytest.mark.slow
def test_a_run_that_cannot_validate_stops_before_its_first_step(run, shapes, tmp_path):
    source = cityscapes_set.build(tmp_path / "set", splits={"train": 4, "val": 1})
    segrecord.convert(source, tmp_path / "records", workers=1, task="panoptic")
    for split in ("train", "val"):
        as_released(tmp_path / "records" / split)
    folder = tmp_path / "run"
    model = "model.name=tests.training.test_evaluate:Echo"
    arguments = tiny(shapes, folder, f"records={tmp_path / 'records'}", model, "training.epochs=1")
    result = run("train", *arguments, "--set=training.eval_epochs=1")
    assert result.status == 1 and "Convert them again with --overwrite" in result.err
    assert "remove training.eval_epochs" in result.err and not list(folder.glob("*.safetensors"))
    result = run("train", *arguments)
    assert result.status == 0 and metrics(folder), result.err
