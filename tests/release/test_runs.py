"""Runs that the first release began get the same scores now, and go on to the same weights."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

MODELS = {"maskrcnn": "config.yaml", "enet": "semantic/config.yaml"}
MAKE = """import pathlib, sys
from segrecord.demo import project
project.create(pathlib.Path(sys.argv[1]), {"train": 8, "val": 3})"""
QUICK = [
    "training.compile=false",
    "training.schedule=constant",
    "training.warmup_steps=1",
    "model.min_score=0",
]


@pytest.fixture(scope="module")
def shapes(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released-shapes")
    release.run("-c", MAKE, folder)
    return folder


@pytest.mark.parametrize("model", MODELS)
def test_a_released_run_scores_the_same_and_resumes(release, current, shapes, tmp_path, model):
    def job(version, command, folder, epochs, *flags):
        settings = [*QUICK, f"training.folder={folder}", f"training.epochs={epochs}"]
        return version.segrecord(command, shapes / MODELS[model], *(f"--set={s}" for s in settings), *flags)

    then, now = tmp_path / "then", tmp_path / "now"
    job(release, "train", then, 1)
    shutil.copytree(then, now)

    expected = json.loads(job(release, "eval", then, 1, "--json"))
    scores = json.loads(job(current, "eval", now, 1, "--json"))
    if "results" in expected:
        old, new = (json.loads((folder / "results-val.json").read_text()) for folder in (then, now))
        assert old and new == old and scores["results"] == str(now / "results-val.json")
        del expected["results"]
    assert {key: scores[key] for key in expected} == expected

    job(release, "train", then, 2)
    job(current, "train", now, 2)
    old, new = (load_file(folder / "checkpoint.safetensors") for folder in (then, now))
    assert set(new) == set(old)
    for name, weights in old.items():
        np.testing.assert_allclose(new[name], weights, rtol=1e-4, atol=1e-6, err_msg=name)
