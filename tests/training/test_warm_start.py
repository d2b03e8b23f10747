import dataclasses

import numpy as np
import pytest
from mindspore import Tensor

import segrecord
from segrecord.core.bands import RGB
from segrecord.core.errors import ConfigError
from segrecord.core.labels import LabelSpace
from segrecord.core.tasks import Task
from segrecord.inference import checkpoint
from segrecord.models.factory import create_model
from segrecord.training.warm_start import load_weights
from tests.training.runs import metrics, tiny, weights

OLD, SIZE = ["background", "cat", "dog", "owl"], (64, 64)
SMALL = {"depth": 10, "width": 16, "channels": 8, "mask_convs": 1}
HEADS = {  # name: the axis of classes, and how many rows each has
    Task.INSTANCE: {
        **dict.fromkeys(("box_head.classify.weight", "box_head.classify.bias"), (0, 1)),
        **dict.fromkeys(("box_head.regress.weight", "box_head.regress.bias"), (0, 4)),
        **dict.fromkeys(("mask_head.out.weight", "mask_head.out.bias"), (0, 1)),
    },
    Task.SEMANTIC: {"out.weight": (1, 1), "out.bias": (0, 1)},
}


def arrays(model):
    return {name: parameter.asnumpy().copy() for name, parameter in model.parameters_dict().items()}


def fine_tuned(folder, task, classes, options, **changed):
    """The weights of a checkpoint of the OLD classes, and of a model before and after it starts from that."""
    file, rng = folder / "old.safetensors", np.random.default_rng(0)
    old = create_model(segrecord.load_config({"model": options}), LabelSpace.of_names(task, OLD), SIZE)
    for parameter in old.get_parameters():
        parameter.set_data(Tensor(rng.random(parameter.shape, np.float32)))
    header = checkpoint.CheckpointHeader(
        progress=checkpoint.RunProgress(), loss_scale=(1, 0), classes=OLD, epoch_length=1, config={}
    )
    checkpoint.save_checkpoint(file, header, old.parameters_dict())
    config = segrecord.load_config({"model": {**options, **changed, "weights": str(file)}})
    config = dataclasses.replace(config, output=config.output.settled(RGB, ()))
    model = create_model(config, LabelSpace.of_names(task, classes), SIZE)
    fresh = arrays(model)
    load_weights(model, config, LabelSpace.of_names(task, classes), SIZE)
    return arrays(old), fresh, arrays(model)


@pytest.mark.slow
@pytest.mark.parametrize("task", HEADS)
@pytest.mark.parametrize("classes", [["background", "owl", "fox", "cat"], ["background", "fox", "dog"]])
def test_heads_keep_the_rows_of_classes_of_the_same_name(tmp_path, caplog, task, classes):
    old, fresh, new = fine_tuned(tmp_path, task, classes, SMALL)
    for name in set(old) - set(HEADS[task]):
        np.testing.assert_array_equal(new[name], old[name], name)
    for name, (axis, rows) in HEADS[task].items():
        for label, title in enumerate(classes):
            source, place = (old, OLD.index(title)) if title in OLD else (fresh, label)
            expected = source[name].take(range(place * rows, (place + 1) * rows), axis)
            np.testing.assert_array_equal(
                new[name].take(range(label * rows, (label + 1) * rows), axis), expected
            )
    assert "start at random: 'fox'." in caplog.text


def test_the_heads_of_a_users_model_are_found_too(tmp_path, caplog):
    options = {"name": "tests.training.own_models:Heads"}
    old, fresh, new = fine_tuned(tmp_path, Task.INSTANCE, ["background", "owl", "dog", "cat"], options)
    assert new["every.bias"].tolist() == old["every.bias"][[0, 1, 6, 7, 4, 5, 2, 3]].tolist()
    assert new["objects.weight"].tolist() == old["objects.weight"][::-1].tolist()
    assert new["body.weight"].tolist() == old["body.weight"].tolist()
    assert new["mixed.weight"].tolist() == fresh["mixed.weight"].tolist() and "mixed.weight" in caplog.text


def test_the_weights_of_another_model_are_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"of another model: box_head\.classify\.weight is \(4, 32\) there"):
        fine_tuned(tmp_path, Task.INSTANCE, OLD[:3], {**SMALL, "mask_convs": 0}, channels=16)


def test_a_new_run_starts_from_the_weights_and_then_resumes_without_them(run, shapes, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert run("train", *tiny(shapes, first)).status == 0
    file = first / "checkpoint.safetensors"
    arguments = tiny(shapes, second, f"model.weights={file}", "training.lr=1.0e-9", "training.optimizer=sgd")
    result = run("train", *arguments, "--set=training.epochs=1")
    assert result.status == 0 and "warning" not in result.err, result.err
    assert [line["step"] for line in metrics(second)] == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(
        weights(second)["classify.weight"], weights(first)["classify.weight"], atol=1e-6
    )
    file.unlink()
    assert "Took 6 steps" in run("train", *arguments).out
    result = run("train", *arguments, f"--set=training.folder={tmp_path / 'third'}")
    assert result.status == 2 and f"model.weights: there is no checkpoint {file}" in result.err
