"""Each built-in model learns the demo's shapes, and its MindIR file predicts what its checkpoint does."""

import numpy as np
import pytest
from mindspore import Tensor

import segrecord
from segrecord.demo import project
from tests.training.deployed import run_mindir
from tests.training.runs import flags, metrics

STEPS = "[resize: {width: 96, height: 80}]"
QUICK = (f"train.steps={STEPS}", f"eval.steps={STEPS}", "training.warmup_steps=10", "training.eval_epochs=9")
MODELS = {  # the config, the score and its floor, and the settings
    "maskrcnn": ("config.yaml", "mask_ap50", 0.3, ["training.epochs=3", "training.lr=0.003"]),
    "enet": (
        "semantic/config.yaml",
        "miou",
        0.4,
        ["training.epochs=2", "training.lr=0.02", "model.width=16"],
    ),
}


@pytest.mark.parametrize("model", MODELS)
def test_a_built_in_model_learns_and_its_mindir_file_predicts_the_same(run, tmp_path, model):
    name, metric, least, settings = MODELS[model]
    project.create(tmp_path, {"train": 160, "val": 20})
    folder = (tmp_path / name).parent / "run"
    result = run("train", tmp_path / name, *flags(*QUICK, *settings, "output.channels=bgr"))
    assert result.status == 0, result.err
    assert metrics(folder, "validation.jsonl")[-1][metric] > least

    config, file = segrecord.load_config(folder / "config.yaml"), tmp_path / "new folder/shapes.v2.mindir"
    result = run("export-model", folder / "config.yaml", file, "--batch-size=4", "--set=records=nowhere")
    assert result.status == 0 and "warning" not in result.err, result.err
    assert sorted(path.name for path in file.parent.iterdir()) == [file.name, f"{file.name}.json"]
    raw = segrecord.load_config(folder / "config.yaml", ["output.dtype=uint8", "output.channels=rgb"])
    pixels, image = (next(iter(segrecord.create_loader(each, "eval")))["image"] for each in (raw, config))
    outputs, description = run_mindir(file, pixels.transpose(0, 2, 3, 1))
    assert description["classes"] == ["background", "circle", "square", "triangle", "star"]

    expected = segrecord.load_model(config).predict({"image": Tensor(image)})
    expected = {name: tensor.asnumpy() for name, tensor in expected.items()}
    assert list(outputs) == list(expected)
    if model == "enet":
        assert len(np.unique(expected["label_map"])) > 2
        assert (outputs["label_map"] == expected["label_map"]).mean() > 0.9999
    else:
        used = expected["score"] >= 0
        assert used.sum() >= 4 and ((outputs["score"] >= 0) == used).all()
        for name in expected:
            np.testing.assert_allclose(outputs[name][used], expected[name][used], atol=1e-3, err_msg=name)
