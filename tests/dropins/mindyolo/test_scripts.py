"""MindYOLO's own train.py and test.py, changed as the guide says."""

import shutil

import pytest

import segrecord
from tests.dropins.clients import average_precisions, totals
from tests.dropins.mindyolo.yolo_sets import CONFIG, changed_client, write_list

pytestmark = pytest.mark.slow


def prepare(folder, train_set, val_set):
    client = changed_client(folder, train_set, val_set)
    stand_ins = "from tests.dropins.stand_ins.mindyolo import"
    client.append("mindyolo/models/model_factory.py", f"{stand_ins} Network as create_model")
    client.append("mindyolo/models/losses/loss_factory.py", f"{stand_ins} Loss as create_loss")
    return client


def test_train_py_runs_both_stages_from_records_and_scores_them(coco, records, tmp_path):
    shutil.copytree(records, tmp_path / "records")
    client = prepare(tmp_path, tmp_path / "records/train", tmp_path / "records/val")
    environment = {"STAND_IN_COCO": str(coco.root), "SEGRECORD_CACHE_MB": "50"}
    flags = {"device_target": "CPU", "per_batch_size": 2, "epochs": 2, "ema": False, "summary": False}
    output = client.run("train.py", environment, config=CONFIG, run_eval=True, run_eval_interval=2, **flags)
    assert "auto modified it to [1, 1]" in output
    samples, objects, covered, strays = totals(client.folder / "runs")
    assert (samples, strays) == (12, 0)
    assert objects > samples and covered > 100 * samples
    boxes, masks = average_precisions(output)[-2:]
    assert boxes >= 0.9 and masks >= 0.9


@pytest.mark.parametrize("kind", ["list", "records"])
def test_test_py_scores_the_ground_truth(coco, tmp_path, kind):
    if kind == "list":
        val_set = write_list(coco.root, tmp_path / "coco", "val2017")
        shutil.copytree(coco.root / "annotations", tmp_path / "coco/annotations")
    else:
        # Only the config's names tell the script's process how the model numbers these classes.
        segrecord.convert(coco.root, tmp_path / "records", classes=coco.classes[:0:-1], workers=1)
        val_set = f"{tmp_path}/records/val/"  # as a shell completes it
    flags = {"device_target": "CPU", "per_batch_size": 2, "weight": ""}
    client = prepare(tmp_path, val_set, val_set)
    boxes, masks = average_precisions(
        client.run("test.py", {"STAND_IN_COCO": str(coco.root)}, config=CONFIG, **flags)
    )
    assert boxes >= 0.9 and masks >= 0.9
