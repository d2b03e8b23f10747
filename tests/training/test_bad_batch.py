import pytest

import segrecord
from tests.training.runs import metrics, shown, tiny

IN_ORDER = ("train.shuffle=false", "training.checkpoint_steps=1")


@pytest.mark.parametrize(("gradient", "what"), [("false", "the loss is"), ("true", "the loss's gradient is")])
def test_the_error_names_the_step_and_the_samples_and_its_command_shows_them(
    run, shapes, tmp_path, gradient, what
):
    folder, keys = tmp_path / "it's $(a) run", segrecord.open(shapes / "semantic/records/train").column("key")
    arguments = tiny(shapes, folder, *IN_ORDER, "model.options={row: -1}", model="Poisoned")
    assert run("train", *arguments, "--set=training.epochs=1").status == 0
    result = run("train", *arguments, f"--set=model.options={{row: 9, gradient: {gradient}}}")
    assert result.status == 1 and f"at step 9, on rank 0, {what} not finite" in result.err
    assert f"are {', '.join(map(repr, keys[8:12]))}." in result.err and "--step 9" in result.err
    assert shown(run, result.err) == keys[8:12]
    assert metrics(folder)[-1]["step"] == 8


def test_the_command_shows_the_samples_after_resuming_with_another_batch_size(run, shapes, tmp_path):
    keys = segrecord.open(shapes / "semantic/records/train").column("key")
    assert (
        run("train", *tiny(shapes, tmp_path, *IN_ORDER, "model.options={row: 9}", model="Poisoned")).status
        == 1
    )
    result = run("train", tmp_path / "config.yaml", "--set=batch_size=2")
    assert "at step 3" in result.err and shown(run, result.err) == keys[8:10]
    result = run("train", tmp_path / "config.yaml", "--set=batch_size=3")
    assert shown(run, result.err) == keys[8:11]
