import json
import math
from unittest.mock import Mock

import numpy as np
import pytest
from mindspore import Tensor
from PIL import Image

import segrecord
from segrecord.config.experiment import TrainingOptions
from segrecord.core.errors import RunError
from segrecord.models import device
from segrecord.training.cluster import Cluster
from segrecord.training.folder import MetricsLog, claimed
from segrecord.training.step import LossScale, TrainStep, learning_rate
from segrecord.training.stopping import StopRequest
from tests.training.own_models import Linear
from tests.training.runs import PLAIN_SGD, metrics, seen, tiny, watched, weights


def test_a_run_leaves_its_config_metrics_and_plot(run, shapes, tmp_path, plots):
    result = run("train", *tiny(shapes, tmp_path))
    assert result.status == 0, result.err
    assert "Took 12 steps on 1 x CPU" in result.out and "waiting for data" in result.err
    assert "12/12 steps" in result.err and "\r" not in result.err  # A log gets whole lines.
    lines = metrics(tmp_path)
    assert [(line["step"], line["epoch"], line["consumed"]) for line in lines[4:8]] == [
        *[(5, 0, 20), (6, 0, 24), (7, 1, 4), (8, 1, 8)]
    ]
    assert lines[-1]["loss"] < lines[0]["loss"] and all(0 < line["data_wait"] < 1 for line in lines)
    assert Image.open(tmp_path / "loss.png").width > 400
    assert segrecord.load_config(tmp_path / "config.yaml").training.epochs == 2

    before = weights(tmp_path)
    assert "is finished" in run("train", tmp_path / "config.yaml").out
    assert weights(tmp_path) == before
    scores = json.loads(run("eval", tmp_path / "config.yaml", "--json").out)
    assert (scores["step"], scores["images"]) == (12, 7) and 0 < scores["miou"] < 1
    assert "triangle" in run("eval", tmp_path / "config.yaml").out


@pytest.mark.parametrize(
    "extra", ["training.clip_norm=null", "training.clip_norm=5", "training.precision=float16"]
)
def test_updates_are_momentum_sgd_with_clipping_whatever_the_loss_scale(run, shapes, tmp_path, extra):
    settings = (*PLAIN_SGD, "train.shuffle=false", "training.epochs=1", extra)
    assert run("train", *tiny(shapes, tmp_path, *settings, model="Linear")).status == 0
    weight, velocity = 1.0, 0.0
    for line, gradient in zip(metrics(tmp_path), np.arange(24).reshape(6, 4).mean(1)):
        assert line["loss"] == pytest.approx(weight * gradient, rel=1e-4)
        assert line["loss_first"] == pytest.approx(line["loss"] / 2)
        velocity = 0.9 * velocity + (min(gradient, 5) if extra.endswith("=5") else gradient)
        weight -= 0.01 * velocity
    assert weights(tmp_path)["weight"] == pytest.approx([weight], rel=1e-4)


def test_steps_that_overflow_are_skipped_until_the_scale_fits(run, shapes, tmp_path):
    # The scaled gradient is 11.5 x 4e15 x 1024. Its square is finite in float32 after two halvings.
    settings = (*PLAIN_SGD, "batch_size=24", "training.epochs=3", "training.precision=float16")
    arguments = tiny(shapes, tmp_path, *settings, "model.options={gain: 4.0e+15}", model="Linear")
    assert run("train", *arguments).status == 0
    assert weights(tmp_path)["weight"] == pytest.approx([1 - 0.01 * 35])


def test_the_loss_scale_doubles_after_a_long_calm():
    scale = LossScale(8)
    for overflowed in [False] * 1999 + [True] + [False] * 1999:
        scale.update(overflowed)
    assert scale.value == 4
    scale.update(False)
    assert scale.value == 8


@pytest.mark.parametrize(
    ("schedule", "step", "done", "expected"),
    [
        ("step", 49, 0.0, 0.004),
        ("step", 600, 0.6, 0.04),
        ("step", 600, 0.7, 0.004),
        ("step", 600, 0.95, 0.0004),
        ("cosine", 600, 1 / 3, 0.03),
        ("poly", 600, 0.5, 0.04 * math.exp(-0.9 * math.log(2))),
    ],
)
def test_the_rate_warms_up_decays_and_follows_the_batch(schedule, step, done, expected):
    assert learning_rate(TrainingOptions(schedule=schedule), step, 999, done, 32) == pytest.approx(expected)


@pytest.mark.parametrize(("epochs", "rates"), [(1, [1, 1, 1, 1]), (5, [1 / 3, 2 / 3, 1, 1])])
def test_an_automatic_warm_up_takes_a_tenth_of_the_run(run, shapes, tmp_path, epochs, rates):
    settings = (*PLAIN_SGD, "training.warmup_steps=auto", f"training.epochs={epochs}")
    assert run("train", *tiny(shapes, tmp_path, *settings, model="Linear")).status == 0
    assert [100 * line["lr"] for line in metrics(tmp_path)[:4]] == pytest.approx(rates)


def test_another_batch_size_goes_on_at_the_next_unseen_sample(run, shapes, tmp_path, monkeypatch):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert run("train", *watched(shapes, whole)).status == 0
    arguments = watched(shapes, broken)
    with monkeypatch.context() as patch:  # The run fails just after its first checkpoint.
        patch.setattr(MetricsLog, "plot", Mock(side_effect=RunError("stopped")))
        assert run("train", *arguments).status == 1
    (broken / "rank-0").unlink()
    result = run("train", *arguments, "--set=batch_size=2")
    assert "batch_size was 4 and is 2" in result.err
    assert np.ravel(seen(broken)[0]).tolist() == np.ravel(seen(whole)[0])[16:].tolist()
    assert [line["step"] for line in metrics(broken)] == list(range(1, 21))


@pytest.fixture(scope="module")
def saved(shapes, tmp_path_factory):
    from segrecord.cli.main import main

    folder = tmp_path_factory.mktemp("saved")
    assert main(["train", *tiny(shapes, folder, "training.epochs=1")]) == 0
    return (folder / "checkpoint.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("setting", "status", "message"),
    [
        ("seed=1", 2, "seed was 0 and is 1"),
        ("train.split=val", 2, "samples in an epoch was 24 and is 7"),
        ("training.optimizer=sgd", 2, "another model or optimizer"),
        ("model.name=tests.training.own_models:Linear", 2, "another model or optimizer"),
        ("model.name=tests.training.own_models:not_a_model", 2, "must return a mindspore.nn.Cell"),
        ("model.name=tests.training.own_models:Tinny", 2, "Did you mean 'Tiny'?"),
        ("model.options={depth: 3}", 2, "unexpected keyword argument 'depth'"),
        ("model.name=maskrcnn", 2, "maskrcnn cannot learn from semantic records"),
        ("model.pretrained=somewhere", 2, "is for maskrcnn and unet"),
        ("model.weights=other.safetensors", 2, "model.weights starts a new run"),
        ("training.lr=0", 2, "lr must be above 0"),
        ("training.epochs=10000000000", 2, "epochs must be at most"),
        ("model.width=1600000", 2, "width must be at most 1,024"),
        ("model.roi_samples=1000", 2, "roi_samples must be at most 32"),
        ("device=Ascend", 1, "finds none here"),
        ("device=GPU", 1, "finds none here"),
    ],
)
def test_mistakes_get_a_message_and_leave_the_checkpoint(
    run, shapes, tmp_path, saved, monkeypatch, setting, status, message
):
    if setting.startswith("device") and device.is_present(setting.partition("=")[2]):
        monkeypatch.setattr(device, "is_present", lambda target: target == "CPU")
    (tmp_path / "checkpoint.safetensors").write_bytes(saved)
    result = run("train", *tiny(shapes, tmp_path, setting))
    assert (result.status, message in result.err) == (status, True), result.err
    assert (tmp_path / "checkpoint.safetensors").read_bytes() == saved


@pytest.mark.parametrize("command", ["train", "eval"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_a_damaged_checkpoint_is_refused(run, shapes, tmp_path, saved, command, damage):
    (tmp_path / "checkpoint.safetensors").write_bytes(damage(saved))
    result = run(command, *tiny(shapes, tmp_path))
    assert result.status == 1 and "checkpoint.safetensors is damaged" in result.err


@pytest.mark.parametrize("precision", ["float16", "float32"])
def test_the_host_waits_for_the_device_once_a_step(precision, monkeypatch):
    config = segrecord.load_config({"training": {"compile": False}})
    step = TrainStep(config, Linear([], ()), Cluster(), precision == "float16", StopRequest())
    batch, waits = {"index": Tensor([1, 2])}, []
    step.step(batch, 0.1)
    for name in ("asnumpy", "numpy", "item", "tolist", "__bool__", "__float__", "__int__"):
        method = getattr(Tensor, name)
        monkeypatch.setattr(Tensor, name, lambda self, method=method: waits.append(method) or method(self))
    assert step.step(batch, 0.1)["loss"] == pytest.approx(0.85 * 1.5)
    assert len(waits) == 1


def test_two_runs_cannot_share_a_folder(run, shapes, tmp_path):
    with claimed(tmp_path):
        result = run("train", *tiny(shapes, tmp_path))
    assert result.status == 1 and "another run is using" in result.err
