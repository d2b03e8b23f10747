import json

import pytest
from PIL import Image

import segrecord
from tests.evaluation.runs import write_video
from tests.sources import label_sets
from tests.training.runs import metrics, tiny, weights

BEST, SCORES = "best.safetensors", "validation.jsonl"
OWN = "tests.evaluation.own_models"


def staged(shapes, folder, good, *settings):
    usual = (f"model.options={{good: {good}}}", "training.epochs=4", "training.eval_epochs=1")
    return tiny(shapes, folder, *usual, *settings, model="Staged")


@pytest.mark.slow
def test_validation_scores_as_eval_does_and_leaves_training_as_it_was(run, shapes, tmp_path, plots):
    settings = ("training.epochs=3", "training.compile=true", "eval.steps=[resize: {width: 32, height: 40}]")
    settings += ("training.checkpoint_steps=99",)
    assert run("train", *tiny(shapes, tmp_path / "plain", *settings)).status == 0
    arguments = tiny(shapes, tmp_path, *settings, "training.eval_epochs=2")
    result = run("train", *arguments)
    assert result.status == 0 and "after epoch 2, miou is 0." in result.err, result.err
    assert weights(tmp_path) == weights(tmp_path / "plain")
    assert result.err.count("compiling the model") == 2  # to train, and to predict
    first, last = metrics(tmp_path, SCORES)
    assert (first["step"], first["epoch"]) == (12, 1) and first["miou"] != last["miou"]
    assert last == {**json.loads(run("eval", *arguments, "--json", "--checkpoint=latest").out), "epoch": 2}
    assert Image.open(tmp_path / "validation.png").width > 400


@pytest.mark.slow
@pytest.mark.parametrize("stop", [12, 18, 24])
def test_the_best_checkpoint_and_the_scores_are_right_across_a_resume(
    run, shapes, tmp_path, monkeypatch, stop
):
    arguments = staged(shapes, tmp_path, [12])
    with monkeypatch.context() as patch:
        patch.setenv("STOP_VALIDATING_AT", str(stop))
        assert "stopped while validating" in run("train", *arguments).err
    result = run("train", *arguments)
    assert result.status == 0 and "at step 12." in result.out, result.err
    scores = metrics(tmp_path, SCORES)
    assert [(line["step"], line["miou"] > 0.1) for line in scores] == [(n, n == 12) for n in (6, 12, 18, 24)]
    assert weights(tmp_path, BEST)["steps"] == [12]
    assert "after epoch" not in run("train", *arguments).err and metrics(tmp_path, SCORES) == scores

    config = segrecord.load_config(tmp_path / "config.yaml")
    choices = {None: 12, "best": 12, "latest": 24, tmp_path / BEST: 12, tmp_path: 12}
    assert {each: int(segrecord.load_model(config, each).steps) for each in choices} == choices


@pytest.mark.slow
@pytest.mark.parametrize("change", ["a new run", "another split"])
def test_a_best_checkpoint_that_does_not_compare_is_kept_aside(run, shapes, tmp_path, change):
    assert run("train", *staged(shapes, tmp_path, [6], "training.epochs=1")).status == 0
    if change == "a new run":
        (tmp_path / "checkpoint.safetensors").unlink()
    split = "eval.split=" + ("val" if change == "a new run" else "train")
    result = run("train", *staged(shapes, tmp_path, [], "training.epochs=2", split))
    assert result.status == 0 and "earlier-1-best.safetensors" in result.err
    assert weights(tmp_path, BEST)["steps"] == [12] and weights(tmp_path, f"earlier-1-{BEST}")["steps"] == [6]


def test_eval_scores_the_best_checkpoint_unless_the_latest_is_named(run, shapes, tmp_path):
    arguments = staged(shapes, tmp_path, [6], "training.epochs=2")
    assert run("train", *arguments).status == 0
    assert json.loads(run("eval", *arguments, "--json").out)["step"] == 6
    assert json.loads(run("eval", *arguments, "--json", "--checkpoint=latest").out)["step"] == 12
    (tmp_path / BEST).unlink()
    result = run("eval", *arguments, "--json")
    assert json.loads(result.out)["step"] == 12 and "no best checkpoint" not in result.err


def test_a_scorer_warns_once_in_a_run_and_again_in_eval(run, shapes, tmp_path):
    for number in range(4):  # Videos of two frames, which J&F cannot score.
        write_video(tmp_path / "set", str(number), [label_sets.stripes(0, 1)] * 2)
    segrecord.convert(tmp_path / "set", tmp_path / "records", workers=1)
    settings = (
        "training.eval_epochs=1",
        f"records={tmp_path / 'records'}",
        "eval.split=train",
        "clip.frames=2",
    )
    arguments = tiny(shapes, tmp_path / "run", *settings, f"model.name={OWN}:FirstFrame")
    result = run("train", *arguments)
    assert len(metrics(tmp_path / "run", SCORES)) == 2 and result.err.count("are not scored") == 1
    assert run("eval", *arguments).err.count("are not scored") == 1


def test_info_refuses_a_crop_only_where_the_run_validates(run, shapes, tmp_path):
    arguments = "--config", *tiny(shapes, tmp_path, "eval.steps=[center_crop: {width: 24, height: 16}]")
    assert run("info", *arguments, "--set", "training.eval_epochs=0").status == 0
    result = run("info", *arguments, "--set", "training.eval_epochs=1")
    assert result.status == 2 and "eval.cropped" in result.err


def test_a_model_that_overflows_trains_on_without_a_score(run, shapes, tmp_path):
    settings = "training.eval_epochs=1", f"records={shapes / 'records'}"
    arguments = tiny(shapes, tmp_path, *settings, f"model.name={OWN}:Overflowing")
    result = run("train", *arguments)
    assert result.status == 0 and [line["mask_ap"] for line in metrics(tmp_path, SCORES)] == [None, None]
    result = run("eval", *arguments)
    assert result.status == 1 and "not a finite number" in result.err


@pytest.mark.parametrize(
    ("model", "setting", "message"),
    [
        ("Tiny", "eval.split=test", "test"),
        ("Linear", "seed=0", "predict(batch)"),
        ("Tiny", "eval.steps=[center_crop: {width: 24, height: 16}]", "eval.cropped"),
    ],
)
def test_a_run_that_could_not_validate_does_not_start(run, shapes, tmp_path, model, setting, message):
    result = run("train", *tiny(shapes, tmp_path, "training.eval_epochs=2", setting, model=model))
    assert result.status in (1, 2) and message in result.err
    assert not (tmp_path / "metrics.jsonl").exists()
