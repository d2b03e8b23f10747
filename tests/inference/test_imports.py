"""The commands that run no model import nothing of the `mindspore` extra, which a plain install lacks."""

import subprocess
import sys

import pytest

COMMANDS = """
import sys
from segrecord.cli.main import main
from segrecord.demo import project

project.SPLITS.update(train=4, val=2)
for command, status in {
    "demo . --no-train": 0,
    "info records --config config.yaml": 0,
    "preview step.png --config config.yaml --step 1": 0,
    "score records/val source/annotations/instances_val.json": 0,
    "score semantic/records/val semantic/source/masks/val": 0,
    "predict config.yaml source/val records": 2,  # The destination is not empty.
}.items():
    assert main(command.split()) == status, command
    imported = {"mindspore", "mmcv", "safetensors", "huggingface_hub"} & set(sys.modules)
    assert not imported, (command, imported)
"""


@pytest.mark.slow
def test_commands_without_a_model_and_a_refused_predict_load_no_framework(tmp_path):
    result = subprocess.run([sys.executable, "-c", COMMANDS], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "records is not empty" in result.stderr
