"""`segrecord eval` with a model of one's own, on the tasks that have no built-in one."""

import json

import numpy as np
import pytest
from mindspore import Parameter, Tensor, nn

import segrecord
from tests.conftest import ROOT
from tests.sources import cityscapes_set


class Echo(nn.Cell):
    """Predicts the labels that it is given."""

    def __init__(self, classes, size):
        super().__init__()
        self.weight = Parameter(Tensor(np.ones(1, np.float32)))

    def construct(self, batch):
        return self.weight.sum()

    def predict(self, batch):
        return {"label_map": batch["label_map"]}


def trained(run, folder, evaluation):
    """The config of a finished run on folder/records."""
    config = {
        "records": str(folder / "records"),
        "batch_size": 1,
        "clip": {"frames": 2},
        "train": {"steps": [{"resize": {"width": 16, "height": 16}}]},
        "eval": {"split": "train", **evaluation},
        "model": {"name": f"{__name__}:Echo"},
        "training": {"folder": str(folder / "run"), "epochs": 1, "compile": False, "warmup_steps": 0},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    assert run("train", folder / "config.yaml").status == 0
    return folder / "config.yaml"


def test_a_video_model_is_scored_and_does_not_predict_on_images(run, shared, tmp_path):
    segrecord.convert(shared / "data/davis2016", tmp_path / "records", workers=1)
    config = trained(run, tmp_path, {"steps": [{"pad": {"width": 864, "height": 480}}]})
    assert json.loads(run("eval", config, "--json").out) == {
        "j_and_f": 0,  # It is given no label of the frames that are scored.
        "j": 0,
        "f": 0,
        "images": 5,
        "trained_images": 5,
        "step": 4,
    }
    refused = run("predict", config, shared / "data/davis2016/JPEGImages", tmp_path / "out")
    assert refused.status == 2 and "predict labels single images" in refused.err


@pytest.mark.slow
def test_two_ranks_share_the_tiles_of_panoptic_images(run, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)  # The ranks look for the model there.
    source = cityscapes_set.build(tmp_path / "set", splits={"train": 2}, panoptic=True)
    segrecord.convert(source, tmp_path / "records", workers=1, task="panoptic")
    size = {"width": 128, "height": 64}
    config = trained(run, tmp_path, {"tiles": {**size, "overlap": 32}, "steps": [{"pad": size}]})
    alone, together = (json.loads(run("eval", config, "--json", "--devices", n).out) for n in (1, 2))
    assert together == alone and alone["pq"] == pytest.approx(1) and alone["images"] == 2


def test_a_checkpoint_is_not_scored_on_another_task_with_the_same_classes(run, tmp_path):
    source = cityscapes_set.build(tmp_path / "set", splits={"train": 1}, panoptic=True)
    segrecord.convert(source, tmp_path / "records", workers=1)
    segrecord.convert(source, tmp_path / "panoptic", workers=1, task="panoptic")
    config = trained(run, tmp_path, {"steps": [{"resize": {"width": 16, "height": 16}}]})
    result = run("eval", config, f"--set=records={tmp_path / 'panoptic'}")
    assert result.status == 2 and "was trained on semantic records, not panoptic" in result.err
