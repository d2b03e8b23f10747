"""Weights are not scored on the images that they were trained on, wherever those have moved."""

import json
import shutil
from unittest import mock

import pytest

import segrecord
from segrecord.models.factory import ModelInputs
from tests.golden import cases
from tests.training.runs import flags, metrics
from tests.views.converted import STEPS, config, label_maps, levels

TRAIN, VAL = range(0, 200, 10), range(5, 65, 10)


@pytest.fixture
def command(run, tmp_path, monkeypatch):
    """Runs `train` or `eval` on the config of a small run. `eval` gives its scores, or its error."""
    monkeypatch.chdir(tmp_path)
    keys = {"records": "a", "batch_size": 2, "workers": 1, "train": STEPS, "eval": STEPS}
    training = {"folder": "run", "epochs": 1, "compile": False, "warmup_steps": 0}
    model = {"name": "tests.training.own_models:Tiny"}
    (tmp_path / "c.yaml").write_text(json.dumps({**keys, "model": model, "training": training}))
    label_maps(tmp_path / "a", train=TRAIN, val=VAL)

    def command(name, *settings, file="c.yaml"):
        result = run(name, file, *flags(*settings), *(["--json"] if name == "eval" else []))
        if name == "eval" and not result.status:
            return json.loads(result.out)
        return result.err if result.status else None

    return command


def counts(scores):
    return {key: count for key, count in scores.items() if key.endswith("images")}


def test_scoring_trained_images_stops_and_the_keys_offered_go_on(command, tmp_path):
    assert command("train") is None
    assert counts(command("eval")) == {"images": 6}
    shutil.move("a", "moved")
    assert "trained on 20 of the 20 images of moved/train" in command("eval", "records=moved/train")
    assert "holdout of moved/train" in command("eval", "records=moved", "holdout=0.3")
    label_maps(tmp_path / "b", val=[0, 10, 7])
    assert "2 of the 3 images of b/val, such as '000'" in (error := command("eval", "records=b"))
    assert "eval.trained_images: skip" in error
    label_maps(tmp_path / "rest", val=[7])
    skipping = command("eval", "records=b", "eval.trained_images=skip")
    assert skipping == {**command("eval", "records=rest"), "skipped_images": 2}
    on_purpose = command("eval", "records=b", "eval.trained_images=score")
    assert counts(on_purpose) == {"images": 3, "trained_images": 2}
    on_purpose = command("eval", "records=moved", "eval.split=train")
    assert counts(on_purpose) == {"images": 20, "trained_images": 20}


def test_a_split_that_the_run_named_is_scored_on_purpose_but_not_by_a_run_that_starts_from_it(
    command, tmp_path
):
    assert command("train", "records=a/val", "training.eval_epochs=1") is None
    assert counts(metrics(tmp_path / "run", "validation.jsonl")[0]) == {"images": 6, "trained_images": 6}
    shutil.move("a", "moved")
    assert counts(command("eval", "records=moved")) == {"images": 6, "trained_images": 6}
    tuning = "records=moved", "model.weights=run", "training.folder=tuned"
    assert "weights are trained on 6 of the 6" in command("train", *tuning, "training.eval_epochs=1")
    assert command("train", *tuning) is None
    shutil.rmtree("run")
    assert command("train", *tuning, "training.epochs=2") is None
    assert "trained on 6 of the 6" in command("eval", *tuning)


def test_a_larger_holdout_is_scored_without_what_the_smaller_one_trained_on(command):
    assert command("train", "holdout=0.2") is None
    small, large = (len(levels(config("a", holdout=share), "eval")) for share in (0.2, 0.6))
    assert f"trained on {large - small} of the {large} images" in command("eval", "holdout=0.6")
    skipping = command("eval", "holdout=0.6", "eval.trained_images=skip")
    assert skipping == {**command("eval", "holdout=0.2"), "skipped_images": large - small}


def test_a_run_resumes_on_moved_records_and_not_on_others_of_their_length(command, tmp_path):
    assert command("train") is None
    label_maps(tmp_path / "b", train=[1, *TRAIN[1:]])
    assert "hold other images" in command("train", "records=b", "training.epochs=2")
    shutil.move("a", "moved")
    assert command("train", "records=moved", "training.epochs=2") is None
    assert len(metrics(tmp_path / "run")) == 20


def test_the_checkpoint_has_its_own_mean_std_and_channels(command):
    own = "output.mean=[10, 100, 200]", "output.std=[20, 40, 80]", "output.channels=bgr"
    assert command("train", *own) is None
    with mock.patch.object(
        ModelInputs, "__call__", autospec=True, side_effect=ModelInputs.__call__
    ) as inputs:
        assert counts(command("eval")) == {"images": 6}
    first_pixel = inputs.call_args_list[0].args[1]["image"][0, :, 0, 0]
    assert first_pixel == pytest.approx([(5 - 10) / 20, (5 - 100) / 40, (5 - 200) / 80], abs=0.01)
    assert "output.mean was [10.0, 100.0, 200.0]" in command("train", "training.epochs=4")
    assert "output.channels was bgr" in command("train", "model.weights=run", "training.folder=tuned")


def test_converting_format_version_1_again_hides_no_trained_image(command, tmp_path):
    cases.unpack("version-1", tmp_path)
    settings = "records=records/street", "holdout=0.4"
    assert command("train", *settings) is None
    held = counts(command("eval", *settings))["images"]
    segrecord.convert("sources/street", "records/street", workers=1, overwrite=True)
    assert "trained on" in command("eval", *settings)
    whole = command("eval", "records=records/street/train", "eval.trained_images=skip")
    assert counts(whole) == {"images": held, "skipped_images": 12 - held}


@pytest.mark.slow
def test_a_released_run_keeps_its_samples_and_its_score_leaves_out_the_overlap(command, tmp_path):
    """The run was trained on the 12 images of `street`. Its records get a split that repeats two of them."""
    expected = cases.unpack("version-1", tmp_path)["enet"]
    for kind in ("images", "masks"):
        (tmp_path / f"more/{kind}/val").mkdir(parents=True)
        for number in (0, 1):
            shutil.copy(f"sources/street/{kind}/{number}.png", f"more/{kind}/val")
        shutil.copy(f"a-source/{kind}/val/005.png", f"more/{kind}/val")
    shutil.copy("sources/street/classes.txt", "more")
    segrecord.convert("more", "records/street", workers=1)
    settings = "records=records/street", "training.eval_epochs=3"
    for _ in range(2):
        assert counts(command("eval", *settings, file="enet.yaml")) == {"images": 1, "skipped_images": 2}
        assert command("train", *settings, file="enet.yaml") is None
    assert [step["consumed"] for step in cases.steps_taken("enet")] == [
        s["consumed"] for s in expected["steps"]
    ]


@pytest.mark.slow
def test_a_released_checkpoint_is_not_scored_on_a_holdout_that_cannot_be_checked(command, tmp_path):
    cases.unpack("version-2", tmp_path)
    same = command("eval", file="enet.yaml")
    (tmp_path / "sources/street/images/11.png").unlink()
    (tmp_path / "sources/street/masks/11.png").unlink()
    (tmp_path / "sources/street/images/0.png").rename("sources/street/images/zero.png")
    (tmp_path / "sources/street/masks/0.png").rename("sources/street/masks/zero.png")
    segrecord.convert("sources/street", "records/street", workers=1, overwrite=True)
    assert "does not list its images" in command("eval", file="enet.yaml")
    assert command("eval", "eval.trained_images=score", file="enet.yaml").keys() == same.keys()
