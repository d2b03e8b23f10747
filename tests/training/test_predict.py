import json
import shutil

import pytest

from tests.training.runs import tiny


def test_predictions_score_as_the_checkpoint_does_and_need_no_records(run, shapes, tmp_path):
    records = shutil.copytree(shapes / "semantic/records", tmp_path / "records")
    config, *settings = tiny(shapes, tmp_path / "run", f"records={records}")
    assert run("train", config, *settings).status == 0
    expected = json.loads(run("eval", config, *settings, "--json").out)
    shutil.rmtree(records)

    arguments = ["predict", config, shapes / "semantic/source/images/val", tmp_path / "out", *settings]
    result = run(*arguments)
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
