"""The files in a run's folder: which are ours to replace, and the plots."""

import json
import shutil

import pytest
from matplotlib.figure import Figure

import segrecord
from segrecord.evaluation.coco_results import write_results
from segrecord.evaluation.predictions import Detection
from segrecord.training.folder import MetricsLog
from segrecord.views.opening import open_view
from tests.training.runs import metrics, tiny, weights

ONE_EPOCH = ("training.epochs=1", "training.eval_epochs=1")


@pytest.fixture(scope="module")
def trained(shapes, tmp_path_factory):
    from segrecord.cli.main import main

    folder = tmp_path_factory.mktemp("trained")
    assert main(["train", *tiny(shapes, folder, *ONE_EPOCH)]) == 0
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def users_plot(path):
    Figure().savefig(path)


USERS_FILES = [
    ("config.yaml", "batch_size: 4\n"),
    ("config.yaml", "\x00: ["),
    ("failed-config.yaml", "# what went wrong\n"),
    ("metrics.jsonl", '{"step": 0, "epoch": 0, "loss": 0.5}\n'),
    ("metrics.jsonl", '{"step": 1}'),
    ("metrics.jsonl", "notes"),
    ("validation.jsonl", "[1, 2]\n"),
    ("loss.png", "not even an image"),
    ("loss.png", users_plot),
    ("validation.png", users_plot),
]


@pytest.mark.parametrize("beside_a_run", [False, True])
@pytest.mark.parametrize(("name", "content"), USERS_FILES)
def test_a_users_file_is_kept(run, shapes, tmp_path, trained, beside_a_run, name, content):
    if beside_a_run:
        shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    content(tmp_path / name) if callable(content) else (tmp_path / name).write_text(content)
    before = contents(tmp_path)
    for devices in ("--devices=1", "--devices=2"):
        result = run("train", *tiny(shapes, tmp_path, "training.eval_epochs=1"), devices)
        assert result.status == 2 and f"would replace '{name}'," in result.err and "--overwrite" in result.err
    assert contents(tmp_path) == before


def test_overwrite_replaces_them_and_is_needed_only_once(run, shapes, tmp_path, trained, plots):
    for name in ("config.yaml", "metrics.jsonl", "validation.jsonl", "loss.png", "validation.png", "notes"):
        (tmp_path / name).write_text('{"step": 0}\n')
    assert run("train", *tiny(shapes, tmp_path, *ONE_EPOCH), "--overwrite").status == 0
    assert weights(tmp_path) == weights(trained) and (tmp_path / "notes").exists()
    assert [line["step"] for line in metrics(tmp_path)] == [1, 2, 3, 4, 5, 6]
    assert run("train", *tiny(shapes, tmp_path, *ONE_EPOCH)).status == 0


@pytest.mark.parametrize("end", [b'{"step": 7, "epo', bytes(40)])
def test_a_moved_run_whose_log_was_cut_short_goes_on(run, shapes, tmp_path, trained, end):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    with (tmp_path / "metrics.jsonl").open("ab") as file:
        file.write(end)
    assert run("train", *tiny(shapes, tmp_path)).status == 0
    assert [line["step"] for line in metrics(tmp_path)] == list(range(1, 13))


def test_an_edited_config_is_kept_and_can_be_run(run, shapes, tmp_path, trained):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    config = tmp_path / "config.yaml"
    text = config.read_text().replace("  epochs: 1\n", "  epochs: 2\n").replace(str(trained), str(tmp_path))
    config.write_text(text)
    assert "'config.yaml'" in run("train", *tiny(shapes, tmp_path)).err
    assert "Took 6 steps" in run("train", config).out and config.read_text() == text


def test_eval_replaces_only_its_own_results(run, shapes, tmp_path):
    """A run without a checkpoint is enough: `eval` misses that only after it has looked at the folder."""
    arguments = ("eval", shapes / "config.yaml", f"--set=training.folder={tmp_path}")
    results, theirs = tmp_path / "results-val.json", [{"image_id": 1, "category_id": 1, "score": 0.5}]
    (tmp_path / "results-other.json").write_text(json.dumps(theirs))
    view = open_view(segrecord.load_config(shapes / "config.yaml"), "eval")
    for detections in ([], [Detection(1, 0.5, (0, 0, 1, 1), "01")]):
        write_results(results, view, {0: detections})
        assert "no checkpoint" in run(*arguments).err
    for text in (results.read_text().replace("0.5", "0.6"), json.dumps(theirs)):
        results.write_text(text)
        assert "would replace 'results-val.json'," in run(*arguments).err
    assert "no checkpoint" in run(*arguments, "--overwrite").err


def test_a_url_is_no_folder(run, shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("train", *tiny(shapes, "obs://bucket/run"))
    assert result.status == 2 and "is a URL" in result.err and not list(tmp_path.iterdir())
    for key in ("training.folder", "model.pretrained", "model.weights"):
        assert "is a URL" in run("info", "--config", shapes / "config.yaml", f"--set={key}=obs://b/x").err


@pytest.mark.parametrize(
    ("losses", "drawn"),
    [({"loss_all": 3.0}, ["loss"]), ({"loss_box": 1.0, "loss_mask": 2.0}, ["loss", "loss_box", "loss_mask"])],
)
def test_each_loss_is_drawn_once(tmp_path, monkeypatch, plots, losses, drawn):
    lines = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, file, format: lines.extend(figure.axes[0].lines))
    log = MetricsLog(tmp_path / "metrics.jsonl", 0, lambda name: name.startswith("loss"))
    log.add({"step": 1, "loss": 3.0, **losses})
    log.plot(tmp_path / "loss.png", "loss", "loss", smoothed=True)
    assert [line.get_label() for line in lines] == drawn
    assert lines[0].get_marker() == "."  # A line of one point shows nothing.
